"""Events of dp-accounting as runs. The published figures are from its tests and TensorFlow Privacy's."""

import math
import re

import attr
import dp_accounting
import mpmath
import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting import dp_event as events
from dp_accounting.dp_event import ComposedDpEvent as Composed
from dp_accounting.dp_event import GaussianDpEvent as Gaussian
from dp_accounting.dp_event import LaplaceDpEvent as Laplace
from dp_accounting.dp_event import MixtureOfGaussiansDpEvent as Mixture
from dp_accounting.dp_event import PoissonSampledDpEvent as Poisson
from dp_accounting.dp_event import RandomizedResponseDpEvent as Response
from dp_accounting.dp_event import RepeatAndSelectDpEvent as BestOf
from dp_accounting.dp_event import SampledWithoutReplacementDpEvent as WithoutReplacement
from dp_accounting.dp_event import SelfComposedDpEvent as Times
from dp_accounting.dp_event import SingleEpochTreeAggregationDpEvent as Tree
from dp_accounting.dp_event import TruncatedSubsampledGaussianDpEvent as Truncated

import dpcalc
from dpcalc import InputError

SGD = Times(Poisson(0.01, Gaussian(2)), 1000)
SAMPLED_LAPLACE = Times(Poisson(0.2, Laplace(0.5)), 3)
MIXTURES = Composed(
    [Times(Mixture(1, [0, 1, 2], [0.2, 0.6, 0.2]), 3), Times(Mixture(2, [0, 2, 3], [0.33, 0.34, 0.33]), 2)]
)
TRUNCATED = Composed([Times(Truncated(4, 0.5, 2, 1), 3), Times(Truncated(3, 0.5, 2, 1), 2)])


def unchecked(kind, *values):
    """An event with values that dp-accounting 0.6 lets through, and 0.7 does not."""
    event = object.__new__(kind)
    for field, value in zip(attr.fields(kind), values, strict=True):
        object.__setattr__(event, field.name, value)
    return event


def their_rdp(event, relation):
    accountant = dp_accounting.rdp.RdpAccountant(neighboring_relation=NeighboringRelation[relation])
    return accountant.compose(event)


@pytest.mark.parametrize(
    ("event", "options", "figure"),
    [
        (Times(Gaussian(1), 5), {"delta": 1e-6, "group_size": 2}, 30.57888232365686),
        (Times(Poisson(0.0064, Gaussian(1)), 782), {"delta": 1e-6, "group_size": 2}, 2.5320995348371373),
        (SAMPLED_LAPLACE, {"delta": 1e-14}, 3 * math.log1p(0.2 * math.expm1(2))),
        (MIXTURES, {"delta": 1e-6}, 17.193118548275507),
    ],
)
def test_published_figures(event, options, figure):
    spent = dpcalc.epsilon(event, **options)
    assert figure * (1 - 2e-5) <= spent.epsilon <= figure * 1.001
    assert (spent.epsilon_lower or 0) <= figure


def test_truncated_events_are_the_stages_that_they_describe():
    run = {"sampling": "truncated", "q": 0.5, "max_batch_size": 2, "sigma": 1}
    stages = [run | {"dataset_size": 4, "steps": 3}, run | {"dataset_size": 3, "steps": 2}]
    spent, same = (
        dpcalc.epsilon(each, delta=1e-6, adjacency="zero-out").epsilon for each in (TRUNCATED, stages)
    )
    assert spent == same < 17.9  # That is dp-accounting's figure.


@pytest.mark.parametrize(
    ("event", "adjacency"),
    [
        (Composed([SGD, Times(Laplace(4), 2), Gaussian(5), events.NoOpDpEvent()]), "add-remove"),
        (Times(Poisson(0.05, Laplace(1)), 100), "add-remove"),
        (Times(events.DiscreteLaplaceDpEvent(0.1, 1), 30), "add-remove"),
        (Composed([SGD, Gaussian(5)]), "replace"),
    ],
)
def test_events_agree_with_their_own_pld(event, adjacency):
    relation = NeighboringRelation["REPLACE_ONE" if adjacency == "replace" else "ADD_OR_REMOVE_ONE"]
    theirs = dp_accounting.pld.PLDAccountant(relation).compose(event).get_epsilon(1e-5)
    ours = dpcalc.epsilon(event, adjacency=adjacency)
    assert ours.epsilon == pytest.approx(theirs, rel=1e-3)
    assert ours.epsilon_lower <= theirs * (1 + 1e-9)
    assert dpcalc.epsilon(event, adjacency=adjacency, method="rdp").epsilon >= ours.epsilon_lower


def test_a_textbook_event_is_the_same_run_however_it_is_nested():
    step = Poisson(0.01, Gaussian(2))
    nested = step
    for _ in range(2999):
        nested = Composed([nested, Poisson(0.01, Gaussian(2))])
    expected = dpcalc.epsilon(q=0.01, sigma=2, steps=3000)
    for event in (Times(SGD, 3), Composed([step] * 3000), nested):
        assert dpcalc.epsilon(event) == expected


def test_gaussians_on_one_sample_are_one_gaussian():
    spent = dpcalc.epsilon(Poisson(0.1, Composed([Times(Gaussian(2), 3), Gaussian(2)])))
    assert spent.sigma == pytest.approx(1)
    assert spent.sigma <= 1


def test_noise_without_replacement_is_over_the_clip_norm():
    spent = dpcalc.epsilon(WithoutReplacement(100, 100, Gaussian(2)))
    assert spent.epsilon == pytest.approx(4.377, abs=1e-3)
    assert spent.epsilon == pytest.approx(dpcalc.epsilon(Gaussian(2), adjacency="replace").epsilon)
    spent = dpcalc.epsilon(Times(WithoutReplacement(60000, 256, Gaussian(1.1)), 14063))
    assert (spent.epsilon, spent.adjacency) == (pytest.approx(18.454, rel=1e-3), "replace")
    assert "twice" in spent.notes[0]


def test_a_discrete_laplace_that_is_only_dominated_has_no_lower_bound():
    event = Times(events.DiscreteLaplaceDpEvent(0.02, 5), 30)
    spent = dpcalc.epsilon(event)
    assert spent.epsilon >= dp_accounting.pld.PLDAccountant().compose(event).get_epsilon(1e-5)
    assert spent.epsilon_lower is None


def test_nothing_and_everything():
    for event in (events.NoOpDpEvent(), Poisson(0, Gaussian(1)), Mixture(1, [0], [1])):
        assert dpcalc.epsilon(event).epsilon == 0
    for event in (events.NonPrivateDpEvent(), Gaussian(0), Poisson(0.1, Laplace(0)), Tree(0, 4)):
        assert dpcalc.epsilon(Composed([SGD, event])).epsilon == math.inf


@pytest.mark.parametrize(
    ("event", "relation", "adjacency"),
    [
        (Times(Tree(8, [1000, 20]), 3), "REPLACE_SPECIAL", "zero-out"),
        (Composed([Tree(8, 1000), SGD]), "REPLACE_SPECIAL", "zero-out"),
        (events.RepeatAndSelectDpEvent(SGD, 10, math.inf), "ADD_OR_REMOVE_ONE", "add-remove"),
        (Times(events.RandomizedResponseDpEvent(0.9, 4), 50), "REPLACE_ONE", "replace"),
        (Times(Response(0.9, 4), 50), "REPLACE_SPECIAL", "zero-out"),
        *((BestOf(SGD, 30, shape), "ADD_OR_REMOVE_ONE", "add-remove") for shape in (0, 1e-320, 0.5, 1, 7)),
        (Times(BestOf(BestOf(Laplace(3), 2, 0), 5, 1), 2), "ADD_OR_REMOVE_ONE", "add-remove"),
        (events.ZCDpEvent(0.1, 0.5), "ADD_OR_REMOVE_ONE", "add-remove"),
    ],
)
def test_events_that_compose_in_rdp_agree_with_their_own_accountant(event, relation, adjacency):
    theirs = their_rdp(event, relation)
    spent = dpcalc.epsilon(event, adjacency=adjacency)
    assert spent.epsilon == pytest.approx(theirs.get_epsilon(1e-5), rel=1e-3)
    assert (spent.method, spent.kind, spent.adjacency) == ("dp-accounting-rdp", "bound", adjacency)
    assert "dp-accounting's RDP accountant" in spent.notes[0]
    assert dpcalc.delta(event, epsilon=spent.epsilon, adjacency=adjacency).delta == pytest.approx(
        1e-5, rel=1e-3
    )


@pytest.mark.parametrize("number", [int, float, np.int64, np.float32, np.float64, np.array])
def test_the_type_of_a_number_changes_nothing(number):
    run = Times(Poisson(0.01, Times(Gaussian(number(4)), number(16))), number(1000))
    assert dpcalc.epsilon(BestOf(run, number(10), number(1))).epsilon == pytest.approx(4.103, abs=1e-3)
    for event in (lambda n: Tree(n(8), [n(1000), n(3)]), lambda n: Response(0.5, n(4))):
        assert dpcalc.epsilon(event(number)) == dpcalc.epsilon(event(int))


@pytest.mark.parametrize("shape", [0, 1, 1e9, math.inf])
@pytest.mark.parametrize(
    "run",
    [
        Composed([Gaussian(2), WithoutReplacement(10**6, 1, Gaussian(100))]),
        Times(WithoutReplacement(1000, 100, Gaussian(2)), 10),
        Poisson(1e-7, Gaussian(0.5)),
        Response(0.5, 4),
        Tree(8, 100),
        events.DiscreteLaplaceDpEvent(1, 1),
        Gaussian(0),
    ],
)
def test_the_best_of_several_runs_costs_at_least_one(run, shape):
    one = dpcalc.epsilon(run)
    spent = [dpcalc.epsilon(BestOf(run, mean, shape)) for mean in (1, 1.0001, 1e9)]
    assert {(each.adjacency, each.delta, each.epsilon_lower) for each in spent} == {
        (one.adjacency, one.delta, None)
    }
    assert one.epsilon <= spent[0].epsilon <= spent[1].epsilon <= spent[2].epsilon


@pytest.mark.parametrize("mean", [1, 1.5, 20])
@pytest.mark.parametrize("shape", [1, math.inf])
def test_the_best_of_coin_flips_is_bounded(shape, mean):
    def none_shows(chance):
        """The generating function of the number of runs, at 1 - chance."""
        return math.exp(-mean * chance) if shape > 1 else (1 - chance) / (1 + chance * (mean - 1))

    def outcomes(chance):
        return np.array([1 - none_shows(chance), none_shows(chance) - none_shows(1), none_shows(1)])

    first, second = outcomes(0.7), outcomes(0.3)
    for epsilon in (0, 0.5, 1, 2):
        true = max(
            np.maximum(p - math.exp(epsilon) * q, 0).sum() for p, q in [(first, second), (second, first)]
        )
        assert true <= dpcalc.delta(BestOf(Response(0.6, 2), mean, shape), epsilon=epsilon).delta


@pytest.mark.parametrize("adjacency", ["replace", "zero-out"])
@pytest.mark.parametrize(
    ("noise", "buckets", "count"), [(0.5, 2, 3), (1 - 1e-6, 3, 10**9), (1e-300, 10**15, 1), (0.999, 1000, 7)]
)
def test_randomised_response_against_its_definition(noise, buckets, count, adjacency):
    with mpmath.workdps(60):
        other = mpmath.mpf(noise) / buckets
        own, even = 1 - mpmath.mpf(noise) + other, mpmath.mpf(1) / buckets
        pairs = [(own, even), ((buckets - 1) * other, 1 - even)]
        if adjacency == "replace":
            pairs = [(own, other), (other, own), *[((buckets - 2) * other,) * 2] * (buckets > 2)]

        def at_order(order):
            moment = max(
                sum(p**order * q ** (1 - order) for p, q in pairs),
                sum(q**order * p ** (1 - order) for p, q in pairs),
            )
            tail = count * mpmath.log(moment) - mpmath.log(1e-5 * order)
            return tail / (order - 1) + mpmath.log(1 - 1 / order)

        orders = dp_accounting.rdp.RdpAccountant().orders
        pure = count * max(abs(mpmath.log(p / q)) for p, q in pairs)
        true = float(min(pure, *(at_order(mpmath.mpf(order)) for order in orders)))
    spent = dpcalc.epsilon(Times(Response(noise, buckets), count), adjacency=adjacency)
    assert true <= spent.epsilon <= true * (1 + 1e-6)


def test_a_subclass_is_read_unless_it_adds_something():
    class Renamed(Gaussian):
        pass

    @attr.s(frozen=True, auto_attribs=True)
    class Scaled(Gaussian):
        sensitivity: float

    class Both(events.NoOpDpEvent, events.NonPrivateDpEvent):
        pass

    assert dpcalc.epsilon(BestOf(Renamed(2), 3, 1)) == dpcalc.epsilon(BestOf(Gaussian(2), 3, 1))
    for event in (Scaled(2, 10), Poisson(0.1, Scaled(2, 10)), Both()):
        with pytest.raises(InputError, match="may change what it spends"):
            dpcalc.epsilon(event)


def test_an_event_that_holds_itself_is_refused():
    parts = []
    parts.append(BestOf(Composed(parts), 2, 1))
    with pytest.raises(InputError, match="nests more than 3"):
        dpcalc.epsilon(parts[0])


def newer(name, **fields):
    """An event that dp-accounting 0.7 adds: the real one or, under 0.6, a class of that name and fields."""
    kind = getattr(events, name, None)
    if kind is None:
        kind = attr.make_class(name, list(fields), bases=(events.DpEvent,), frozen=True)
        kind.__module__ = events.__name__
    return kind(**fields)


@pytest.mark.parametrize("adjacency", ["add-remove", "replace"])
@pytest.mark.parametrize(
    ("event", "stage"),
    [
        (newer("EpsilonDeltaDpEvent", epsilon=1, delta=1e-7), {"epsilon": 1, "delta": 1e-7}),
        (newer("ExponentialMechanismDpEvent", epsilon=0.1), {"epsilon": 0.1, "delta": 0}),
        (newer("PermuteAndFlipDpEvent", epsilon=0.1), {"epsilon": 0.1, "delta": 0}),
        (newer("DiscreteGaussianDpEvent", sigma=30, sensitivity=3, dimension=None), {"rho": 0.005}),
    ],
)
def test_newer_events_are_stated_guarantees(event, stage, adjacency):
    mechanism = "zcdp" if "rho" in stage else "epsilon-delta"
    stated = dpcalc.epsilon([{"mechanism": mechanism, "repeat": 20, **stage}], adjacency=adjacency)
    spent = dpcalc.epsilon(Times(event, 20), adjacency=adjacency)
    assert (spent.epsilon, spent.epsilon_lower) == (pytest.approx(stated.epsilon), None)


def test_a_stage_is_solved_beside_events():
    stages = [Composed([Tree(20, 1000), Laplace(10)]), {"q": 0.01, "steps": 1000}]
    solved = dpcalc.sigma(stages=stages, epsilon=2)
    whole = Composed([stages[0], Times(Poisson(0.01, Gaussian(solved.sigma)), 1000)])
    assert their_rdp(whole, "REPLACE_SPECIAL").get_epsilon(1e-5) == pytest.approx(2, rel=2e-3)
    assert solved.epsilon <= 2
    with pytest.raises(InputError, match="bound on epsilon only"):
        dpcalc.sigma(stages=stages, mu=1)


@pytest.mark.parametrize(
    ("event", "options", "message"),
    [
        (
            unchecked(Gaussian, math.nan),
            {},
            "In a GaussianDpEvent, `noise_multiplier` must be a finite number",
        ),
        (unchecked(Tree, math.nan, 8), {}, "`noise_multiplier` must be a finite"),
        (unchecked(Tree, 1, []), {}, "`step_counts` is empty"),
        (BestOf(Poisson(0.1, unchecked(Gaussian, math.nan)), 3, 1), {}, "must be a finite"),
        (unchecked(events.ZCDpEvent, 1, math.nan), {}, "`xi` must be a finite"),
        (unchecked(Poisson, 1.5, Gaussian(1)), {}, "`sampling_probability` must be"),
        (unchecked(Times, Gaussian(1), -3), {}, "`count` must be from 0"),
        (Times(Times(SGD, 10**6), 10), {}, "with their repeats"),
        (Composed([]), {}, "There are no stages"),
        (Composed([Gaussian(1), None]), {}, "holds None"),
        (Composed([Composed([SGD] * 1001)] * 999_000), {}, "more than 1,000,000 parts"),
        (unchecked(Mixture, 1, [0, 1], [0.5, 0.2]), {}, "must add up to 1"),
        (Mixture(1, [0, 1e-300], [0.5, 0.5]), {}, "`sensitivities` must be 0, or from 1e-6"),
        (events.UnsupportedDpEvent(), {}, "dpcalc has no analysis of"),
        (events.SampledWithReplacementDpEvent(10, 2, Gaussian(1)), {}, "dpcalc has no analysis of"),
        (newer("ParallelComposedDpEvent", events=[SGD]), {"adjacency": "replace"}, "only under add-remove"),
        (newer("ParallelComposedDpEvent", events=[SGD]), {"group_size": 2}, "stated for one record"),
        (newer("ParallelComposedDpEvent", events=[]), {}, "`events` is empty"),
        (newer("ParallelComposedDpEvent", events=[SGD, Tree(1, 8)]), {}, "has no analysis"),
        (newer("RandomAllocationDpEvent", event=Laplace(1), num_selected=1, num_steps=9), {}, "no analysis"),
        (BestOf(newer("EpsilonDeltaDpEvent", epsilon=1, delta=1e-7), 3, 1), {}, "a part with a delta"),
        (BestOf(Times(Times(SGD, 10**6), 10), 3, 1), {}, "Give a shorter run"),
        (
            BestOf(Composed([Tree(1, 8), WithoutReplacement(9, 3, Gaussian(1))]), 3, 1),
            {},
            "all its parts share",
        ),
        (BestOf(SGD, 3, 1), {"group_size": 2}, "stated for one record"),
        (BestOf(MIXTURES, 3, 1), {}, "composes only in RDP"),
        (Composed([Tree(1, 8), TRUNCATED]), {}, "composes only in RDP"),
        (Tree(1, 8), {"adjacency": "add-remove"}, "only under zero-out"),
        (Tree(1, 8), {"method": "pld"}, "`method` pld has no analysis"),
        (Laplace(1), {"adjacency": "replace"}, "no analysis under `adjacency` replace"),
        (Laplace(1), {"group_size": 2}, "stated for one record"),
        (MIXTURES, {"method": "rdp"}, "no analysis of a mixture"),
        (MIXTURES, {"method": "strong"}, "covers only DP-SGD"),
    ],
)
def test_bad_events_are_refused(event, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        dpcalc.epsilon(event, **options)


def allocation(sigma, chosen, steps):
    return newer("RandomAllocationDpEvent", event=Gaussian(sigma), num_selected=chosen, num_steps=steps)


def test_a_random_allocation_is_balls_in_bins():
    assert dpcalc.epsilon(allocation(1, 1, 100)).epsilon == pytest.approx(0.6209, rel=1e-3)
    assert dpcalc.epsilon(Times(allocation(1.1, 1, 235), 60)).epsilon == pytest.approx(2.335, rel=1e-3)
    assert dpcalc.epsilon(allocation(6, 9, 9)).epsilon == pytest.approx(dpcalc.epsilon(Gaussian(2)).epsilon)
    assert dpcalc.epsilon(allocation(1, 0, 9)).epsilon == 0


@pytest.mark.parametrize(("chosen", "steps"), [(2, 4), (2, 5), (3, 7)])
def test_several_allocated_steps_are_never_under_a_simulation(chosen, steps):
    patterns = np.array([each for each in np.ndindex(*[2] * steps) if sum(each) == chosen])
    noise = np.random.default_rng(0).normal(size=(100_000, steps))
    ratio = np.exp((noise + patterns[0]) @ patterns.T - chosen / 2).mean(axis=1)
    simulated = np.maximum(1 - math.e / ratio, 0).mean()
    result = dpcalc.delta(allocation(1, chosen, steps), epsilon=1)
    assert result.delta_lower is None
    assert simulated < result.delta < 1.6 * simulated


def parallel(*branches):
    return newer("ParallelComposedDpEvent", events=list(branches))


@pytest.mark.parametrize(
    "branches",
    [
        [SGD, SGD],
        [Gaussian(3), Times(Gaussian(4), 4), events.NoOpDpEvent()],
        [SGD, Laplace(1.5), Gaussian(9)],
        [SAMPLED_LAPLACE, parallel(SGD, Gaussian(2))],
    ],
)
@pytest.mark.parametrize("delta", [0.05, 1e-5, 1e-12])
def test_parallel_events_cost_what_the_worst_does(branches, delta):
    worst = max((dpcalc.epsilon(branch, delta=delta) for branch in branches), key=lambda each: each.epsilon)
    spent = dpcalc.epsilon(parallel(*branches), delta=delta).epsilon
    assert (worst.epsilon_lower or worst.epsilon * 0.999) <= spent <= worst.epsilon * 1.01


def test_parallel_events_compose():
    for branches in ([SGD, SGD], [SGD, Gaussian(50)]):
        thrice = dpcalc.epsilon(Times(parallel(*branches), 3)).epsilon
        assert 0.999 < thrice / dpcalc.epsilon(Times(SGD, 3)).epsilon < 1.03
    assert dpcalc.epsilon(Times(parallel(Laplace(2), Laplace(4)), 3), delta=0).epsilon == 1.5
    assert dpcalc.epsilon(parallel(SGD, events.NonPrivateDpEvent())).epsilon == math.inf
