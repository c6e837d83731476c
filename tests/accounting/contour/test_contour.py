"""Each bound of the contour engine against mpmath, and its answers against those of `pld`."""

import math
import random
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from dpcalc.accounting import gaussian
from dpcalc.accounting.contour import answers, damping, layout, quadrature
from dpcalc.accounting.contour.series import Series
from dpcalc.accounting.contour.steps import SampledRun
from dpcalc.accounting.contour.transform import Transform
from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pairs import sgd
from dpcalc.accounting.pld import search

mp = mpmath.mp.clone()
mp.dps = 20


@pytest.fixture(autouse=True)
def _quiet():
    with quietly():
        yield


def _steps(*rows):
    return [(sgd.Sampled(q=q, shift=shift), count) for q, shift, count in rows]


def _loss(q, shift, z):
    return mp.log1p(q * mp.expm1(shift * (z - mp.mpf(shift) / 2)))


def _log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def test_the_rule_is_gauss_and_legendres_to_the_last_digit():
    exact = mpmath.mp.clone()
    exact.dps = 40
    for node, weight in zip(quadrature.NODES.tolist(), quadrature.WEIGHTS.tolist(), strict=True):
        root = exact.findroot(lambda x: exact.legendre(32, x), node)
        assert node == float(root)
        assert weight == float(2 * (1 - root**2) / (32 * exact.legendre(31, root)) ** 2)
    assert len(set(quadrature.NODES)) == 32


@pytest.mark.parametrize(
    ("q", "shift", "tilt", "spacing", "panels", "most_error"),
    [
        (0.01, 1, 3, 2, 9, 1e-11),
        (1e-8, 1e-5, 1e9, 1e11, 3, 1e-11),
        (0.9, 3, 0.01, 0.05, 14, 1e-11),
        (0.01, 1, 3, 3.4, 4, math.inf),  # Too few panels for the last frequency, so the rule's error shows.
        (0.3, 0.3, 3, 1, 1, math.inf),
        (0.5, 0.01, 1, 2400, 8, math.inf),
    ],
)
def test_a_steps_integrals_are_within_their_error(q, shift, tilt, spacing, panels, most_error):
    powers = np.array([1 + tilt, -tilt])
    rule = quadrature.Rule(powers, spacing, 6, np.linspace(-8, 8, panels + 1))
    totals, values, errors = rule.integrals(SampledRun.of(_steps((q, shift, 1)), 0).rows)
    for order, power in enumerate(powers.tolist()):
        for k in (0, 5):
            s = mp.mpc(power, k * spacing)
            exact = mp.quad(lambda z, s=s: mp.npdf(z) * mp.exp(s * _loss(q, shift, z)), mp.linspace(-8, 8, 9))
            assert abs(exact / totals[order, 0] - values[order, 0, k]) <= errors[order, 0] <= most_error


@pytest.mark.parametrize("seed", range(30))
def test_what_is_said_to_cancel_does_at_every_higher_frequency(seed):
    rng = random.Random(seed)
    q, shift = _log_uniform(rng, 1e-4, 0.9), _log_uniform(rng, 0.02, 3)
    run = SampledRun.of(_steps((q, shift, 1)), 0)
    low, high = rng.choice([(-7, 4), (-4, -1)])
    z = np.linspace(low, high, 20_001)
    [loss] = run.rows.loss(z)
    tilt, frequency = _log_uniform(rng, 0.1, 30) / loss[-1], _log_uniform(rng, 1, 200) / (loss[-1] - loss[0])
    powers = np.array([1 + tilt, -tilt])
    for power, [cancelled] in zip(
        powers, damping.cancelled(run, powers, low, high, np.array([frequency])), strict=True
    ):
        weights = np.exp(power * loss - z * z / 2) * (z[1] - z[0]) / math.sqrt(math.tau)
        kept = max(abs(weights @ np.exp(1j * frequency * times * loss)) for times in (1, 1.1, 1.5, 2, 4, 9))
        assert 0 <= cancelled <= weights.sum() - kept


@pytest.mark.parametrize(("q", "shift", "tilt"), [(0.01, 0.02, 1e4), (0.1, 0.2, 40), (0.5, 0.5, 1)])
def test_the_slabs_follow_the_tilt_and_fill_most_of_the_mass(q, shift, tilt):
    run, z = SampledRun.of(_steps((q, shift, 1)), 0), np.linspace(-8, 8, 1001)
    powers = np.array([1 + tilt, -tilt])
    totals = np.exp(powers[:, None] * run.rows.loss(z) - z * z / 2).sum(axis=1) * 0.016 / math.sqrt(math.tau)
    shares = damping.cancelled(run, powers, -8, 8, np.array([1e15]))[:, 0] / totals
    assert 0.6 < shares.min() <= shares.max() < 1


@pytest.mark.parametrize("frequencies", [5, 20, 60])
def test_the_fall_holds_for_a_product_of_unlike_steps(frequencies):
    run = SampledRun.of(_steps((0.1, 0.2, 3), (0.3, 0.3, 2), (1e-6, 0.1, 1)), 0)
    chosen = layout.Layout(
        tilt=9, steeper_tilt=10, spacing=3, frequencies=200, edges=np.linspace(-6, 6, 60), epsilon=0
    )
    long, short = (
        Transform.of(run, chosen),
        Transform.of(run, replace(chosen, frequencies=frequencies)),
    )
    for logs, fall in zip(long.logs, short.bounds()[2], strict=True):
        assert logs.real[frequencies - 1 :].max() <= -fall < 0


def _exact_deltas(q, shift, mu, epsilon):
    """Of one sampled step and a Gaussian mechanism, in both orders."""

    def curve(x):
        return mp.ncdf(mu / 2 - x / mu) - mp.exp(x) * mp.ncdf(-mu / 2 - x / mu)

    def first(z):
        return mp.npdf(z) * mp.exp(_loss(q, shift, z)) * curve(epsilon - _loss(q, shift, z))

    def second(z):
        return mp.npdf(z) * curve(epsilon + _loss(q, shift, z))

    return [mp.quad(order, mp.linspace(-12, 15, 7), method="gauss-legendre") for order in (first, second)]


def _series(run, chosen):
    return Series(Transform.of(run, chosen))


@pytest.mark.parametrize(("q", "shift", "mu"), [(0.2, 1, 0.5), (0.01, 2, 0.3), (0.8, 0.5, 2)])
def test_the_series_encloses_the_exact_delta_under_any_layout(q, shift, mu):
    run = SampledRun.of(_steps((q, shift, 1)), mu)
    good = layout.for_delta(run, 1e-5, 1e-8)
    first, second = _exact_deltas(q, shift, mu, good.epsilon)
    series = _series(run, good)
    assert (
        first * (1 - 1e-6)
        < series.below(good.epsilon)
        <= first
        <= series.above(good.epsilon)
        < first * (1 + 1e-6)
    )
    value, error = series._sums(good.epsilon)[1]
    assert abs(value - second) <= error + 1e-6 * first

    poor = [
        *(replace(good, frequencies=count) for count in range(2, good.frequencies, 2)),
        *(replace(good, spacing=good.spacing * times) for times in (1.5, 2, 3, 5, 9)),
        *(replace(good, edges=np.linspace(-4, high, 12)) for high in (4, 5, 6)),
        *(replace(good, edges=np.linspace(low, 10, 20)) for low in (-1, 1)),
        *(replace(good, edges=np.linspace(-8, 10, count)) for count in (2, 3, 4, 6)),
        *(replace(good, tilt=3, steeper_tilt=4, spacing=spacing) for spacing in (1, 2, 3)),
        *(replace(good, tilt=good.tilt / times) for times in (2, 4, 8)),
    ]
    for chosen in poor:
        series = _series(run, chosen)
        assert not series.below(good.epsilon) > first  # NaN is no claim.
        assert not series.above(good.epsilon) < first


def test_an_outcome_that_the_record_pushes_past_the_cut_off_is_counted():
    run = SampledRun.of(_steps((0.5, 2, 3)), 0)
    chosen = layout.Layout(
        tilt=1, steeper_tilt=2, spacing=1, frequencies=2, edges=np.linspace(-6, 6, 9), epsilon=0
    )
    inside = (mp.ncdf(6) - mp.ncdf(-6) + mp.ncdf(4) - mp.ncdf(-8)) / 2
    assert 1 - inside**3 <= Transform.of(run, chosen).cut_off < 2 * (1 - inside**3)


def test_the_reversed_order_counts_where_it_is_the_larger():
    run = SampledRun.of(_steps((0.2, 1.5, 1)), 0.5)
    first, second = _exact_deltas(0.2, 1.5, 0.5, -0.5)
    series = _series(run, layout.for_delta(run, 0.1, 1e-8))
    assert first * 1.01 < second <= series.above(-0.5) < second * 1.001


@pytest.mark.parametrize("q", [0.1, 0.3, 0.5, 0.7])
def test_the_rounding_of_a_billion_steps_is_counted(q):
    """With so small a shift, the run is a Gaussian mechanism to nine digits."""
    run, mu = SampledRun.of(_steps((q, 1e-6, 10**9)), 0), q * 1e-6 * math.sqrt(1e9)
    chosen = layout.for_delta(run, 1e-5, 1e-14)
    series, exact = _series(run, chosen), gaussian.delta(mu, chosen.epsilon).upper
    assert (
        series.below(chosen.epsilon) < exact * (1 - 1e-8) < exact * (1 + 1e-8) < series.above(chosen.epsilon)
    )


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("part", ["_errors", "_cancelled"])
def test_an_overflow_in_either_order_gives_no_answer(part, fault, order):
    run = SampledRun.of(_steps((0.01, 0.5, 1000)), 0)
    chosen = layout.for_delta(run, 1e-6, 1e-5)
    transform = Transform.of(run, chosen)
    assert answers._enclosed(transform, 1e-6, 5e-4, chosen.epsilon)
    getattr(transform, part)[order] = fault
    assert answers._enclosed(transform, 1e-6, 5e-4, chosen.epsilon) is None


@pytest.mark.parametrize("off", [0.999, 1.001])
def test_a_wrong_root_gives_no_answer(off, monkeypatch):
    root = Series.root
    monkeypatch.setattr(Series, "root", lambda *arguments: root(*arguments) * off)
    assert answers.epsilon(SampledRun.of(_steps((0.01, 0.5, 1000)), 0), 1e-6, 5e-4) is None


@pytest.mark.parametrize(
    ("q", "shift", "count"), [(0.08, 0.3, 15), (0.14, 0.12, 13), (1e-3, 0.1, 12), (7e-4, 1.25, 1900)]
)
def test_a_dozen_steps_and_a_heavy_tail_get_an_answer(q, shift, count):
    steps = _steps((q, shift, count))
    found, other = answers.epsilon(SampledRun.of(steps, 0), 1e-6, 5e-4), search.epsilon(steps, 1e-6, 2e-5)
    assert max(found.lower, other.lower) <= min(found.upper, other.upper)


def test_the_answers_agree_with_pld_and_most_everyday_runs_get_one():
    rng, answered = random.Random(0), 0
    for _ in range(100):
        rates = [_log_uniform(rng, 1e-4, 0.3) for _ in range(rng.choice([1, 1, 3]))]
        steps = _steps(
            *((q, _log_uniform(rng, 0.1, 2), math.ceil(_log_uniform(rng, 1, 300) / q)) for q in rates)
        )
        mu, delta = rng.choice([0, 0, rng.random()]), _log_uniform(rng, 1e-12, 1e-4)
        run, whole = SampledRun.of(steps, mu), [*steps, (sgd.sampled(1, mu), 1)] if mu else steps
        if found := answers.epsilon(run, delta, 5e-4):
            answered += 1
            other = search.epsilon(whole, delta, 5e-4)
            assert max(found.lower, other.lower) <= min(found.upper, other.upper)
            assert found.upper <= found.lower * (1 + 5e-4)
            if back := answers.delta(run, found.upper, 5e-4):
                assert 0.98 * delta < back.lower <= delta
                assert back.lower <= search.delta(whole, found.upper, 5e-3).upper
    assert answered > 80


def test_at_the_limits_it_gives_a_true_answer_or_none():
    rng, answered = random.Random(1), 0
    for _ in range(150):
        count = round(_log_uniform(rng, 1, 1e9))
        steps = _steps((_log_uniform(rng, 1e-9, 0.9), _log_uniform(rng, rng.choice([1e-6, 0.3]), 3), count))
        delta, tolerance = _log_uniform(rng, 1e-30, 0.9), _log_uniform(rng, 1e-8, 0.5)
        if found := answers.epsilon(SampledRun.of(steps, 0), delta, tolerance):
            answered += 1
            other = search.epsilon(steps, delta, 5e-3)
            assert max(found.lower, other.lower) <= min(found.upper, other.upper)
            assert found.upper <= found.lower * (1 + tolerance)
    assert answered > 30


def test_thousands_of_unlike_steps_cost_the_same_at_once_and_one_by_one():
    rng = random.Random(2)
    steps = _steps(
        *((rng.uniform(0.005, 0.02), rng.uniform(0.3, 0.7), rng.randint(1, 9)) for _ in range(2000))
    )
    growing = answers.Growing(1e-6, 5e-4)
    assert growing.add(SampledRun.of(steps[:1700], 0.1))
    for step in steps[1700:]:
        grown = growing.add(SampledRun.of([step], 0.01))
    at_once = answers.epsilon(SampledRun.of(steps, 0.2), 1e-6, 1e-5)
    assert grown.lower <= at_once.lower <= at_once.upper <= grown.upper


@pytest.mark.parametrize("step", [(0.01, 3, 1), (0.9, 1, 10_000), (0.01, 0.5, 10**6)])
def test_a_step_that_the_layout_does_not_suit_gets_no_answer(step):
    growing = answers.Growing(1e-6, 5e-4)
    assert growing.add(SampledRun.of(_steps((0.01, 0.5, 1000)), 0))
    assert growing.add(SampledRun.of(_steps(step), 0)) is None
