import math
import random

import pytest
from scipy.stats import norm

from dpcalc.accounting import bounds, gaussian, tradeoff
from dpcalc.runs.releases import EpsilonDelta
from dpcalc.runs.run import Run
from tests.builders import dp_sgd


def run_of(q, sigma, steps):
    return Run(stages=(dp_sgd(q=q, sigma=sigma, steps=steps, passes=1),))


@pytest.mark.parametrize("seed", range(30))
def test_mu_is_above_the_whole_curve_and_touches_it(seed):
    rng = random.Random(seed)
    q, sigma, steps = 10 ** rng.uniform(-6, -0.1), 10 ** rng.uniform(-0.7, 2), round(10 ** rng.uniform(0, 6))
    run, floor = run_of(q, sigma, steps), rng.choice([1e-10, 1e-10, 1e-25])
    mu = tradeoff.mu(run, floor, 5e-4)
    needed = [0.0]
    for delta in (floor, 1e-7, 1e-3, 0.1, 0.9):
        if epsilon := bounds.epsilon(run, delta, 5e-4).lower:
            needed.append(gaussian.mu(epsilon, delta).lower)
    assert max(needed) <= mu <= max(needed) * (1.001 if mu < 9 else 1.25)


@pytest.mark.parametrize("mu", [0.01, 1, 8, 30, 1000])
def test_a_nearly_unsampled_run_has_the_gaussian_curve(mu):
    curve = tradeoff.curve(run_of(1 - 1e-9, 100 / mu, 10_000), 1e-10, 5e-4)
    assert mu * (1 - 1e-6) <= curve.mu <= mu * (1.001 if mu < 9 else 1.25)
    fprs = [1e-3, 0.1, 0.5, 0.9]
    for fpr, tpr in zip(fprs, curve.tpr(fprs), strict=True):
        exact = norm.cdf(norm.ppf(fpr) + mu)
        assert exact * (1 - 1e-7) <= tpr <= exact * 1.002
    assert curve.regret < 1e-3


def test_randomised_response():
    run = Run(stages=(EpsilonDelta(epsilon=1.0, delta=0),))
    curve, lie = tradeoff.curve(run, 1e-10, 5e-4), 1 / (1 + math.e)
    assert -2 * norm.ppf(lie) <= curve.mu <= -2 * norm.ppf(lie) * 1.001
    assert curve.tpr([0.1, 0.5]) == pytest.approx([0.1 * math.e, 1 - 0.5 / math.e], rel=1e-3)
    assert bounds.advantage(run, 5e-4) == pytest.approx(1 - 2 * lie, rel=5e-4)


def test_a_stated_delta_above_the_floor_has_no_mu():
    assert tradeoff.mu(Run(stages=(EpsilonDelta(epsilon=1.0, delta=1e-6),)), 1e-10, 5e-4) == math.inf


@pytest.mark.parametrize(("delta", "fpr"), [(1e-12, 1e-9), (1e-30, 1e-20)])
def test_tiny_rates_do_not_cancel(delta, fpr):
    curve = tradeoff.curve(Run(stages=(EpsilonDelta(epsilon=0, delta=delta),)), 1e-10, 5e-4)
    assert curve.tpr([fpr])[0] >= fpr + delta


def test_no_attack_is_said_to_do_worse_than_guessing():
    fprs = [5e-324, 1e-312, 1e-300, 0.5]
    assert all(tpr > fpr for tpr, fpr in zip(tradeoff.Curve(mu=0.001).tpr(fprs), fprs, strict=True))
