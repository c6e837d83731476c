"""The core against exact answers, on each engine and on grids from crude to fine."""

import math
import random
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from dpcalc.accounting.pairs import guarantees, sgd
from dpcalc.accounting.pld import query, search
from dpcalc.accounting.pld.blueprint import design
from dpcalc.accounting.pld.compose import compose
from dpcalc.accounting.pld.questions import Epsilon
from dpcalc.accounting.pld.sketch import Sketch

mp = mpmath.mp.clone()
mp.dps = 80


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def gaussian_delta(mu, epsilon):
    mu, epsilon = mp.mpf(mu), mp.mpf(epsilon)
    return mp.ncdf(mu / 2 - epsilon / mu) - mp.exp(epsilon) * mp.ncdf(-mu / 2 - epsilon / mu)


def sampled_delta(q, mu, epsilon):
    """Of one sampled step, with the record present against absent; `epsilon` may be negative."""
    ratio = 1 + mp.expm1(epsilon) / q
    return q * gaussian_delta(mu, mp.log(ratio)) if ratio > 0 else -mp.expm1(epsilon)


def response_delta(step_epsilon, step_delta, count, epsilon):
    truthful = 1 / (1 + mp.exp(-mp.mpf(step_epsilon)))
    finite = mp.fsum(
        mp.binomial(count, k) * truthful**k * (1 - truthful) ** (count - k) * -mp.expm1(gap)
        for k in range(count + 1)
        if (gap := epsilon - (2 * k - count) * mp.mpf(step_epsilon)) < 0
    )
    safe = (1 - mp.mpf(step_delta)) ** count
    return 1 - safe + safe * finite


def assert_encloses(found, true_delta, delta):
    assert true_delta(found.upper) <= delta
    assert found.lower == 0 or true_delta(found.lower) > delta


def one_pass(steps, delta, tolerance, **changes):
    with np.errstate(all="ignore"):
        sketch = Sketch(steps)
        aim = replace(Epsilon(delta=delta).aim(sketch, tolerance), **changes)
        return compose(steps, design(sketch, aim)), aim


@pytest.mark.parametrize("seed", range(40))
def test_composed_gaussians_enclose_the_closed_form(seed):
    rng = random.Random(seed)
    count, delta = round(log_uniform(rng, 2, 1e9)), log_uniform(rng, 1e-30, 1e-2)
    shift = log_uniform(rng, 1e-6, 20)
    found = search.epsilon([(sgd.sampled(1, shift), count)], delta, 5e-4)
    assert found.converged
    assert_encloses(found, lambda epsilon: gaussian_delta(shift * mp.sqrt(count), epsilon), delta)


@pytest.mark.parametrize("seed", range(10))
def test_unlike_gaussians_enclose_the_closed_form(seed):
    rng = random.Random(seed)
    stages = [
        (log_uniform(rng, 1e-4, 2), round(log_uniform(rng, 1, 1e5))) for _ in range(rng.choice([2, 5, 60]))
    ]
    mu = mp.sqrt(mp.fsum(count * mp.mpf(shift) ** 2 for shift, count in stages))
    delta = log_uniform(rng, 1e-30, 1e-3)
    found = search.epsilon([(sgd.sampled(1, shift), count) for shift, count in stages], delta, 5e-4)
    assert found.converged
    assert_encloses(found, lambda epsilon: gaussian_delta(mu, epsilon), delta)


@pytest.mark.parametrize("seed", range(60))
def test_one_sampled_step_encloses_the_closed_form(seed):
    rng = random.Random(seed)
    q, shift, delta = log_uniform(rng, 1e-9, 1), log_uniform(rng, 1e-6, 20), log_uniform(rng, 1e-30, 1e-2)
    found = search.epsilon([(sgd.sampled(q, shift), 1)], delta, 5e-4)
    assert found.converged
    assert_encloses(found, lambda epsilon: sampled_delta(q, shift, epsilon), delta)


@pytest.mark.parametrize(("q", "shift", "delta"), [(0.3, 1, 1e-6), (1e-4, 2, 1e-20), (0.01, 10, 1e-7)])
def test_two_sampled_steps_enclose_an_integral(q, shift, delta):
    def true_delta(epsilon):
        def given(z):
            ratio = 1 - q + q * mp.exp(shift * z - shift**2 / 2)
            return mp.npdf(z) * ratio * sampled_delta(q, shift, epsilon - mp.log(ratio))

        with mp.workdps(30):
            return mp.quad(given, mp.linspace(-12, 14 + shift, 30), method="gauss-legendre", maxdegree=3)

    assert_encloses(search.epsilon([(sgd.sampled(q, shift), 2)], delta, 5e-4), true_delta, delta)


@pytest.mark.parametrize("seed", range(25))
def test_randomised_response_encloses_the_binomial_sum(seed):
    rng = random.Random(seed)
    step_epsilon, count = log_uniform(rng, 1e-3, 10), round(log_uniform(rng, 1, 500))
    delta = log_uniform(rng, 1e-25, 1e-3)
    step_delta = rng.choice([0, delta / count / 3])
    found = search.epsilon([(guarantees.stated(step_epsilon, step_delta), count)], delta, 5e-4)
    assert found.converged
    assert_encloses(found, lambda epsilon: response_delta(step_epsilon, step_delta, count, epsilon), delta)


@pytest.mark.parametrize("allow_fft", [True, False])
@pytest.mark.parametrize("tolerance", [0.3, 1e-2, 1e-4])
@pytest.mark.parametrize("misaimed", [0.1, 1, 5])
def test_any_blueprint_bounds_the_whole_curve(allow_fft, tolerance, misaimed):
    steps = [(sgd.sampled(1, 0.05), 777)]
    losses, _ = one_pass(
        steps, 1e-12, tolerance, allow_fft=allow_fft, epsilon=10 * misaimed, tilt=5 * misaimed
    )
    for epsilon in np.linspace(0, 30, 31):
        truth = gaussian_delta(0.05 * mp.sqrt(777), epsilon)
        with np.errstate(all="ignore"):
            assert (
                query.delta_below(losses.lower, epsilon) <= truth <= query.delta_above(losses.upper, epsilon)
            )


@pytest.mark.parametrize("seed", range(25))
def test_the_engines_never_contradict_each_other(seed):
    rng = random.Random(seed)
    pair = sgd.sampled(log_uniform(rng, 1e-7, 0.9), log_uniform(rng, 0.01, 20), rng.choice([1, 1, 4]))
    steps = [(rng.choice([pair, pair.reversed()]), round(log_uniform(rng, 2, 1e6)))]
    delta = log_uniform(rng, 1e-25, 1e-4)
    (fast, aim), (careful, _) = one_pass(steps, delta, 1e-3), one_pass(steps, delta, 1e-2, allow_fft=False)
    with np.errstate(all="ignore"):
        for epsilon in np.linspace(0, 1.5 * aim.epsilon, 16):
            assert query.delta_below(fast.lower, epsilon) <= query.delta_above(careful.upper, epsilon)
            assert query.delta_below(careful.lower, epsilon) <= query.delta_above(fast.upper, epsilon)


@pytest.mark.parametrize("seed", range(15))
def test_delta_encloses_the_closed_form(seed):
    rng = random.Random(seed)
    count, mu = round(log_uniform(rng, 2, 1e6)), log_uniform(rng, 1e-3, 30)
    epsilon, shift = rng.choice([0, mu * (mu / 2 + rng.uniform(0, 10))]), mu / math.sqrt(count)
    found = search.delta([(sgd.sampled(1, shift), count)], epsilon, 5e-4)
    assert found.lower <= gaussian_delta(shift * mp.sqrt(count), epsilon) <= found.upper <= 1.02 * found.lower


def test_the_reversed_order_counts_when_it_is_the_larger():
    pair = sgd.sampled(0.01, 1)
    forward, backward = (search.epsilon([(order, 1000)], 1e-5, 5e-4) for order in (pair, pair.reversed()))
    assert backward.converged
    assert backward.lower <= forward.upper
    assert forward.lower <= backward.upper


def test_a_fine_tolerance_is_met():
    found = search.epsilon([(sgd.sampled(0.01, 1 / 4), 40_000)], 1e-5, 1e-6)
    assert found.converged
    assert 2.03306323 <= found.lower <= found.upper <= 2.0330673 * (1 + 1e-6)
