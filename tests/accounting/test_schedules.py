"""Bands of steps with unlike noise, against composing those steps one by one."""

import math
import random

import numpy as np
import pytest

import dpcalc
from dpcalc.accounting import schedules
from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld import search
from dpcalc.accounting.pld.questions import Delta

_FINE = 2e-5


def _band(seed):
    """A band far wider than any that is used, so that a wrong sign in the second order shows."""
    rng = random.Random(seed)
    q, least = rng.choice([0.02, 0.3, 0.9]), rng.choice([0.1, 0.7, 3])
    shifts = sorted(least * rng.uniform(1, 1.3) for _ in range(rng.randint(2, 4)))
    counts = [rng.randint(1, 4) for _ in shifts]
    steps = [(Sampled(q=q, shift=shift), count) for shift, count in zip(shifts, counts, strict=True)]
    return steps, schedules._Band(q, np.array(shifts), np.array(counts)), q * least


@pytest.mark.parametrize("seed", range(12))
def test_a_band_lies_between_its_stand_ins(seed):
    steps, band, scale = _band(seed)
    excess = -band.count * math.log1p(-band.lost)
    for epsilon in (0, scale, 4 * scale):
        orders = zip(search.orders(steps), search.orders([(band.stronger(), band.count)]), strict=True)
        for true, above in orders:
            question = Delta(epsilon=epsilon)
            assert search.attack(true, question, _FINE) <= search.attack(above, question, _FINE) * (1 + 1e-4)
        below = search.attack([(band.weaker(), band.count)], Delta(epsilon=epsilon + excess), _FINE)
        assert below * math.exp(-excess) <= search.delta(steps, epsilon, _FINE).upper


@pytest.mark.parametrize(("q", "first", "last"), [(0.02, 1.5, 1.3), (0.3, 8, 10), (0.002, 0.8, 0.75)])
def test_a_schedule_has_the_answers_of_its_steps(q, first, last):
    steps = [(Sampled(q=q, shift=1 / sigma), 2) for sigma in np.linspace(first, last, 150).tolist()]
    assert len(schedules.bracket(steps, 2e-3).above) < 40
    found, exact = schedules.epsilon(steps, 1e-6, 2e-3), search.epsilon(steps, 1e-6, 2e-4)
    assert found.converged
    assert found.lower <= exact.upper
    assert exact.lower <= found.upper <= found.lower * 1.002
    delta = schedules.delta(steps, exact.upper, 2e-3)
    assert 0.98e-6 < delta.lower <= 1e-6
    assert 0.995e-6 < delta.upper < 1.02e-6


def test_bands_join_only_what_has_one_rate():
    steps = [(Sampled(q=0.01 + index * 1e-6, shift=1), 1) for index in range(300)]
    assert schedules.bracket(steps, 1e-2) is None


@pytest.mark.parametrize("tolerance", [5e-4, 5e-5])  # The finer one takes mu from bands.
def test_mu_and_advantage_of_a_schedule_lie_between_those_of_its_halves(tolerance):
    sigmas = np.linspace(1.5, 1.51, 200).tolist()
    weak, found, strong = (
        dpcalc.gdp(
            [{"q": 0.02, "sigma": sigma, "steps": 1000 // len(each)} for sigma in each], tolerance=within
        )
        for each, within in (([1.5051], 2e-5), (sigmas, tolerance), ([1.5, 1.505], 2e-5))
    )
    assert weak.mu * (1 - 1e-4) < found.mu < strong.mu
    assert weak.advantage * (1 - 1e-4) < found.advantage < strong.advantage
