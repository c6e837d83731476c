"""Epsilons that are interpolated between noise levels, against composing each training."""

import numpy as np
import pytest

from dpcalc.accounting import interpolation
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.pairs.sgd import Sampled
from dpcalc.accounting.pld import search


def _true(q, steps, sigma, delta):
    return search.epsilon([(Sampled(q=q, shift=1 / sigma), steps)], delta, 2e-5)


@pytest.mark.parametrize(
    ("q", "steps", "least", "most", "delta"),
    [
        (0.01, 10, 1, 1.1, 1e-6),
        (1e-4, 1, 0.6, 0.62, 1e-9),
        (0.3, 5, 3, 4, 1e-3),
        (0.02, 1000, 0.9, 0.91, 1e-12),
    ],
)
def test_each_is_a_bound_inside_the_tolerance(q, steps, least, most, delta):
    sigmas = np.linspace(least, most, 301).tolist()
    found = interpolation.epsilons(q, steps, sigmas, delta, 5e-4)
    assert len(found) > 250
    for sigma in list(found)[::43]:
        true = _true(q, steps, sigma, delta)
        assert true.lower <= found[sigma] <= true.upper * 1.0005


@pytest.mark.parametrize(("q", "steps", "least", "delta"), [(0.05, 4, 1.5, 1e-9), (0.3, 3, 0.5, 0.2)])
def test_a_long_chord_between_exact_epsilons_is_a_bound(q, steps, least, delta, monkeypatch):
    def exact(run, delta, tolerance):
        [stage] = run.stages
        return Interval(upper=_true(stage.q, stage.steps, stage.sigma, delta).upper)

    monkeypatch.setattr(interpolation.bounds, "epsilon", exact)
    sigmas = np.linspace(least, 1.3 * least, 24).tolist()
    with np.errstate(all="ignore"):
        found = dict(interpolation._forward(q, steps, sigmas, delta, 0.2))
    assert len(found) > 12
    assert all(_true(q, steps, sigma, delta).lower <= found[sigma] for sigma in list(found)[::3])


def test_none_is_given_where_the_reversed_order_is_as_large():
    assert not interpolation.epsilons(0.9, 10, np.linspace(1000, 1001, 50).tolist(), 1e-6, 5e-4)
