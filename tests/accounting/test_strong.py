"""The composition theorems, against the same definitions in mpmath."""

import mpmath as mp
import pytest

from dpcalc.accounting.classical import strong, strong_optimal
from dpcalc.runs.run import Run
from tests.builders import dp_sgd

RUNS = [
    (0.01, 4, 2000, 1e-5),
    (1, 1, 1, 1e-5),
    (1e-9, 1e6, 1000, 1e-30),
    (0.5, 0.05, 30, 1e-30),
    (1e-9, 0.5, 3, 1e-12),
    (0.2, 30, 501, 0.01),
]


@pytest.fixture(autouse=True)
def _precision():
    with mp.workdps(60):
        yield


def run_of(q, sigma, steps):
    return Run(stages=(dp_sgd(q=q, sigma=sigma, steps=steps, passes=1),))


def step_epsilon(q, sigma, steps, delta):
    mu, low, high = 1 / mp.mpf(sigma), mp.mpf(0), mp.mpf(1000)
    for _ in range(100):
        middle = (low + high) / 2
        spent = mp.ncdf(mu / 2 - middle / mu) - mp.exp(middle) * mp.ncdf(-mu / 2 - middle / mu)
        low, high = (middle, high) if 2 * spent * q * steps > delta else (low, middle)
    return mp.log1p(q * mp.expm1(high))


@pytest.mark.parametrize(("q", "sigma", "steps", "delta"), [*RUNS, (1e-5, 100, 10**9, 1e-20)])
def test_strong_composition_is_its_formula_rounded_up(q, sigma, steps, delta):
    step = step_epsilon(q, sigma, steps, delta)
    exact = step * mp.sqrt(2 * steps * mp.log(2 / mp.mpf(delta))) + steps * step * mp.expm1(step)
    assert exact <= strong.epsilon(run_of(q, sigma, steps), delta, 5e-4).upper <= exact * (1 + 1e-8)


@pytest.mark.parametrize(("q", "sigma", "steps", "delta"), RUNS)
def test_optimal_composition_is_the_least_epsilon_that_meets_half_of_delta(q, sigma, steps, delta):
    step = step_epsilon(q, sigma, steps, delta)

    def spent(epsilon):
        excesses = (
            mp.binomial(steps, k) * max(mp.exp(k * step) - mp.exp(epsilon + (steps - k) * step), 0)
            for k in range(steps // 2, steps + 1)
        )
        return mp.fsum(excesses) / (1 + mp.exp(step)) ** steps

    ours = strong_optimal.epsilon(run_of(q, sigma, steps), delta, 5e-4).upper
    assert spent(ours) <= delta / 2 < spent(ours * (1 - 1e-6))


def test_optimal_composition_of_a_billion_steps_is_the_gaussian_limit():
    q, sigma, steps, delta = 1e-4, 30, 10**9, 1e-10
    mu = step_epsilon(q, sigma, steps, delta) * mp.sqrt(steps)
    ours = strong_optimal.epsilon(run_of(q, sigma, steps), delta, 5e-4).upper
    limit = mp.ncdf(mu / 2 - ours / mu) - mp.exp(ours) * mp.ncdf(-mu / 2 - ours / mu)
    assert float(limit) == pytest.approx(delta / 2, rel=1e-5, abs=0)
