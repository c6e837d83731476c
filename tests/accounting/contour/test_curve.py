"""The curve of many kinds of step, against composing them on grids."""

import random

import numpy as np
import pytest

import dpcalc
from dpcalc.accounting import bounds, tradeoff
from dpcalc.accounting.contour import curve
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld import search
from dpcalc.options.reading import read_run


@pytest.mark.parametrize(
    ("q", "sigma", "count", "mu"), [(0.01, 1.2, 1000, 0), (0.05, 1.5, 6000, 0), (1e-3, 3, 10**4, 0.05)]
)
def test_the_knots_are_tight_bounds(q, sigma, count, mu):
    steps = [(Sampled(q=q, shift=1 / sigma), count), (Sampled(q=2 * q, shift=0.5 / sigma), count)]
    run = SampledRun.of(steps, mu)
    if mu:
        steps.append((Sampled(q=1 - 1e-12, shift=mu), 1))
    with np.errstate(all="ignore"):
        epsilons, deltas = curve.knots(run, 1e-10, 5e-4)
        advantage = curve.total_variation(run, 5e-4)
    assert deltas[-1] < 1e-10
    assert advantage == pytest.approx(deltas[0], rel=2e-4)
    for knot in (0, 150, 500, 850):
        true = search.delta(steps, epsilons[knot], 1e-4)
        assert true.lower <= deltas[knot] <= true.upper * 1.002


def test_a_schedule_of_rates_and_sigmas_has_the_figures_of_the_grids(monkeypatch):
    rng = random.Random(0)
    stages = [{"q": rng.uniform(0.005, 0.02), "sigma": rng.uniform(1, 3), "steps": 50} for _ in range(100)]
    with monkeypatch.context() as patch:
        patch.delattr(search, "compose")
        found = dpcalc.gdp(stages)
    monkeypatch.setattr(curve, "of_many_kinds", lambda *_: None)
    true = dpcalc.gdp(stages, tolerance=5e-5)
    for figure in (lambda each: each.mu, lambda each: each.advantage):
        assert figure(true) * (1 - 1e-4) <= figure(found) <= figure(true) * (1 + 2e-4)
    assert [row.tpr for row in found.rows] == pytest.approx([row.tpr for row in true.rows], rel=1e-3)
    assert found.regret == pytest.approx(true.regret, abs=1e-4)


@pytest.mark.parametrize(("steps", "others"), [(4000, []), (20, [{"mechanism": "laplace", "scale": 3}])])
def test_joined_steps_bound_a_large_mu_and_a_run_with_other_stages(steps, others, monkeypatch):
    # The kinds differ by a hair, so one of them, repeated, costs the same.
    stages = [{"q": 0.01 + 1e-10 * kind, "sigma": 1.5, "steps": steps} for kind in range(300)]
    monkeypatch.setattr(curve, "_JOINED_KINDS", 300)
    composed, compose = [], search.compose
    monkeypatch.setattr(search, "compose", lambda *given: composed.append(given[0]) or compose(*given))
    run = read_run(stages + others, {})
    mu, advantage = tradeoff.mu(run, 1e-10, 5e-4), bounds.advantage(run, 5e-4)
    assert 0 < max(map(len, composed)) < 5
    true = dpcalc.gdp([stages[0] | {"steps": 300 * steps}, *others], tolerance=2e-5)
    assert true.mu * (1 - 1e-4) <= mu <= true.mu * 1.002
    assert true.advantage * (1 - 1e-4) <= advantage <= true.advantage * 1.005
