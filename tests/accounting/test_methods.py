"""What holds for every method of dpcalc's own."""

import itertools
import math
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from dpcalc.accounting import gaussian
from dpcalc.accounting.methods import METHODS
from dpcalc.errors import InputError
from dpcalc.runs.releases import Laplace
from dpcalc.runs.run import Run
from tests.builders import changed, dp_sgd

pytestmark = pytest.mark.filterwarnings("error")

CLASSICAL = [name for name, method in METHODS.items() if name != "pld" and not method.peer]
BOUNDS = [name for name in CLASSICAL if METHODS[name].kind == "bound"]
STAGE = dp_sgd(q=0.01, sigma=4, steps=10_000, passes=100)


def run_of(q, sigma, steps):
    return Run(stages=(dp_sgd(q=q, sigma=sigma, steps=steps, passes=1),))


def epsilon(name, run, delta=1e-5):
    return METHODS[name].epsilon(run, delta, 5e-4).upper


def draws(seed, count, *, q=1e-9, sigma=(0.05, 1e6), steps=1e9, delta=1e-30):
    rng = random.Random(seed)

    def log_uniform(least, most):
        return math.exp(rng.uniform(math.log(least), math.log(most)))

    for _ in range(count):
        yield log_uniform(q, 1), log_uniform(*sigma), round(log_uniform(1, steps)), log_uniform(delta, 0.1)


@pytest.mark.parametrize(
    ("name", "kind", "figures"),
    [
        ("strong", "bound", ("17.162", "52.207")),
        ("strong-optimal", "bound", ("12.553", "35.220")),
        ("strong-simplified", "estimate", ("9.339", "24.205")),
        ("moments", "bound", ("1.2586", "2.5759")),
        ("rdp", "bound", ("1.0354", "2.2097")),
        ("gdp-clt", "estimate", ("0.9424", "2.0284")),
    ],
)
def test_the_setting_of_abadi_et_al(name, kind, figures):
    assert METHODS[name].kind == kind
    for steps, figure in zip((10_000, 40_000), figures, strict=True):
        assert f"{epsilon(name, run_of(0.01, 4, steps)):.{len(figure.partition('.')[2])}f}" == figure


@pytest.mark.parametrize(("steps", "truth"), [(10_000, 0.94687), (40_000, 2.03307)])
def test_the_default_accountant_encloses_the_truth_in_that_setting(steps, truth):
    interval = METHODS["pld"].epsilon(run_of(0.01, 4, steps), 1e-5, 5e-4)
    assert interval.lower - 5e-6 <= truth <= interval.upper + 5e-6


def test_the_central_limit_can_be_far_too_low():
    run = run_of(32 / 570_000, 0.4, 53_438)
    assert epsilon("gdp-clt", run, 1 / 570_000) == pytest.approx(1.23, abs=0.005)
    assert epsilon("pld", run, 1 / 570_000) == pytest.approx(5.107, rel=1e-3)


@pytest.mark.parametrize(
    ("q", "sigma", "steps", "delta"),
    [*draws(1, 15), *draws(2, 25, q=1e-5, sigma=(0.4, 20), steps=1e6, delta=1e-12)],
)
def test_no_bound_is_below_the_default_accountant(q, sigma, steps, delta):
    run = run_of(q, sigma, steps)
    tight = METHODS["pld"].epsilon(run, delta, 5e-4)
    bounds = {name: epsilon(name, run, delta) for name in BOUNDS}
    assert tight.lower <= min(bounds.values())
    assert tight.upper <= bounds["rdp"] <= bounds["moments"]
    assert bounds["strong-optimal"] <= bounds["strong"]


@pytest.mark.parametrize("name", BOUNDS)
def test_no_bound_is_below_the_gaussian_closed_form(name):
    for _, sigma, steps, delta in draws(3, 20):
        run, mu = run_of(1, sigma, steps), math.sqrt(steps) / sigma
        exact = gaussian.epsilon(mu, delta)
        assert epsilon(name, run, delta) >= exact.lower
        if steps < 1e6:
            assert METHODS[name].delta(run, exact.upper, 5e-4).upper >= gaussian.delta(mu, exact.upper).lower


@pytest.mark.parametrize("name", CLASSICAL)
def test_epsilon_is_monotone(name):
    for q, sigma, steps, delta in draws(4, 20, sigma=(0.05, 100), steps=1e7):
        base = epsilon(name, run_of(q, sigma, steps), delta) * (1 - 1e-5)
        assert epsilon(name, run_of(min(1.2 * q, (1 + q) / 2), sigma, steps), delta) >= base
        assert epsilon(name, run_of(q, sigma / 1.2, steps), delta) >= base
        assert epsilon(name, run_of(q, sigma, 2 * steps), delta) >= base
        assert epsilon(name, run_of(q, sigma, steps), delta / 2) >= base


@pytest.mark.parametrize("name", CLASSICAL)
def test_delta_inverts_epsilon(name):
    for q, sigma, steps, delta in draws(5, 20, q=1e-3, sigma=(0.7, 50), steps=1e5, delta=1e-20):
        run, delta = run_of(q, sigma, steps + 100), delta / 1e4
        back = METHODS[name].delta(run, epsilon(name, run, delta), 1e-4).upper
        assert back == pytest.approx(delta, rel=1e-3, abs=0)


@pytest.mark.parametrize("name", CLASSICAL)
def test_every_corner_of_the_limits_has_an_answer(name):
    for q, sigma, steps in itertools.product((1e-9, 1 - 1e-15, 1), (0.05, 1e6), (1, 10**9)):
        run = run_of(q, sigma, steps)
        assert 0 <= epsilon(name, run, 0.999) <= epsilon(name, run, 1e-30)
        assert 0 < METHODS[name].delta(run, 1e20, 0.5).upper <= METHODS[name].delta(run, 0, 0.5).upper <= 1


@pytest.mark.parametrize("name", CLASSICAL)
def test_no_noise_is_no_privacy(name):
    assert epsilon(name, run_of(1e-9, 0, 1)) == math.inf
    assert METHODS[name].delta(run_of(0.5, 0, 100), 5, 5e-4).upper == 1


@pytest.mark.parametrize("name", CLASSICAL)
def test_repeats_and_like_stages_compose(name):
    quarter = changed(STAGE, steps=2500)
    split = Run(stages=(replace(quarter, repeat=3), quarter))
    assert epsilon(name, split) == pytest.approx(epsilon(name, Run(stages=(STAGE,))))


@pytest.mark.parametrize("name", CLASSICAL)
def test_shuffling_gets_no_amplification(name):
    shuffled = Run(stages=(changed(STAGE, sampling="shuffle", sigma=60),), adjacency="replace", group_size=3)
    assert epsilon(name, shuffled) == pytest.approx(epsilon(name, run_of(1, 10, 100)))


@pytest.mark.parametrize(
    ("name", "run", "reason"),
    [
        ("rdp", Run(stages=(changed(STAGE, sampling="truncated"),)), "truncated sampling"),
        ("moments", Run(stages=(changed(STAGE, sampling="shuffle"),)), "under add-remove"),
        ("strong", Run(stages=(STAGE, changed(STAGE, sigma=3))), "same sampling and noise"),
        ("strong-optimal", Run(stages=(STAGE,), group_size=2), "a group"),
        ("strong-simplified", Run(stages=(STAGE,), adjacency="replace"), "a replaced record"),
        ("gdp-clt", Run(stages=(STAGE, Laplace(scale=1))), "only DP-SGD and Gaussian"),
    ],
)
def test_a_run_without_an_analysis_is_refused_with_the_reason(name, run, reason):
    with pytest.raises(InputError, match=f"{name} .*{reason}"):
        epsilon(name, run)


def test_a_comparison_imports_no_slow_library():
    script = """
import sys, dpcalc
dpcalc.compare(q=0.01, sigma=4, epochs=1)
print({"scipy", "dp_accounting", "prv_accountant", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
