"""Figures from papers and other libraries; tests/data/published.json gives each one's source.

`recomputed` is what the source's own method gives today, at full precision. Some sources take
epochs / q steps without rounding, which moves a figure by up to 1e-4.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from dpcalc.accounting.classical import gdp_clt
from dpcalc.accounting.methods import METHODS
from dpcalc.accounting.renyi import one_step, queries
from dpcalc.accounting.renyi.curve import curve
from dpcalc.runs.run import Run
from tests.builders import dp_sgd

ROWS = json.loads((Path(__file__).parents[1] / "data" / "published.json").read_text())


def rows(*methods):
    chosen = [row for row in ROWS if row["method"] in methods]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: f"{row['method']}={row['published']}")


def run_of(row):
    return Run(stages=(dp_sgd(q=row["q"], sigma=row["sigma"], steps=math.floor(row["steps"]), passes=1),))


def epsilon(method, row):
    return METHODS[method].epsilon(run_of(row), row["delta"], 5e-4)


@rows("moments", "strong-simplified")
def test_the_figures_of_abadi_et_al(row):
    assert epsilon(row["method"], row).upper == pytest.approx(row["recomputed"], rel=1e-8)


@rows("rdp")
def test_the_best_order_lies_between_the_truth_and_a_list_of_orders(row):
    assert epsilon("pld", row).lower <= epsilon("rdp", row).upper <= row["recomputed"] * (1 + 1e-8)


@rows("rdp-classic")
def test_the_classic_conversion_at_the_best_order_is_just_below_a_list_of_orders(row):
    classic = queries.epsilon(curve(run_of(row), "rdp"), row["delta"], lambda _: 0.0).upper
    assert row["recomputed"] * 0.97 <= classic <= row["recomputed"] * (1 + 1e-8)
    assert epsilon("pld", row).lower <= epsilon("rdp", row).upper < classic <= epsilon("moments", row).upper


@rows("rdp-order")
def test_the_divergence_at_one_order(row):
    lam = row["order"] - 1
    moment = one_step.sampled_gaussian(*np.array([[row["q"]], [1 / row["sigma"]], [lam]]))[0]
    # dp-accounting overstates at a fractional order; test_one_step.py holds this one against mpmath.
    least = row["recomputed"] * (1 - (1e-4 if lam % 1 else 1e-9))
    assert least <= row["steps"] * moment / lam <= row["recomputed"] * (1 + 1e-7)


@rows("gdp-clt")
def test_the_central_limit(row):
    ours = gdp_clt.mu(run_of(row)) if row["quantity"] == "mu" else epsilon("gdp-clt", row).upper
    assert ours == pytest.approx(row["recomputed"], rel=1e-8 if row["steps"] % 1 == 0 else 2e-4)


@rows("gdp-clt-uniform")
def test_the_central_limit_for_batches_of_fixed_size(row):
    # The source measures noise against the sensitivity to a replacement, which is twice the clip norm.
    stage = dp_sgd(q=row["q"], sigma=2 * row["sigma"], steps=round(row["steps"]), sampling="fixed", passes=1)
    ours = METHODS["gdp-clt"].epsilon(Run(stages=(stage,), adjacency="replace"), row["delta"], 5e-4)
    assert ours.upper == pytest.approx(row["recomputed"], rel=2e-4)


@rows("pld")
@pytest.mark.usefixtures("either_engine")
def test_the_default_accountant(row):
    if row["quantity"] == "delta":
        ours = METHODS["pld"].delta(run_of(row), row["epsilon"], 5e-4)
    else:
        ours = epsilon("pld", row)
    # The source's figure is itself an upper bound, from a grid of 1e-4.
    assert ours.lower <= row["recomputed"] * (1 + 1e-9)
    assert row["recomputed"] * (1 - 2e-5) <= ours.upper <= row["recomputed"] * (1 + 1e-3)


@rows("prv-accountant")
def test_the_prv_accountant_as_opacus_runs_it(row):
    assert epsilon("prv-accountant", row).upper == pytest.approx(row["recomputed"], rel=1e-5)
    assert epsilon("pld", row).upper == pytest.approx(row["recomputed"] - 0.01, abs=0.005)
