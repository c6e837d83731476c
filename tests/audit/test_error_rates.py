"""The tests on noise, run on many samples whose law is known."""

import numpy as np
import pytest

from dpcalc.auditing import noise_tests
from dpcalc.auditing.noise import STEPS, NoiseSample

SHAPES = [(4, 9), (4,), (2,)]
COLUMNS = [slice(0, 36), slice(36, 40), slice(40, 42)]


def samples(count, deviation):
    random = np.random.default_rng(0)
    for _ in range(count):
        rows = random.normal(size=42) + deviation * random.normal(size=(4 * STEPS, 42))
        yield NoiseSample(rows=rows, steps=STEPS, columns=COLUMNS, seen=[])


def test_fresh_gaussian_noise_raises_no_alarm():
    for noise in samples(300, deviation=1):
        deviations, most = noise_tests.scales(noise, np.ones(3))
        assert most.min() > 0.99
        assert noise_tests.gaussian(noise, deviations).passed
        assert noise_tests.fresh_across_steps(noise).passed
        assert noise_tests.fresh_across_weights(noise, ["a", "b", "c"], SHAPES).passed


def test_noise_that_is_a_tenth_short_is_always_found():
    assert all(noise_tests.scales(noise, np.ones(3))[1].max() < 0.99 for noise in samples(300, deviation=0.9))


def test_the_bounds_on_a_deviation_miss_as_often_as_they_say():
    deviations = np.sqrt(np.random.default_rng(0).chisquare(10, size=200_000) / 10)
    least, most = noise_tests.deviation_bounds(deviations, np.array(10), 0.01)
    assert [(least > 1).mean(), (most < 1).mean()] == pytest.approx([0.01, 0.01], rel=0.1)
