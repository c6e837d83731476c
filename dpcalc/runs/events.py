"""A `DpEvent` of dp-accounting as stages. Events are read by class name, so that library is not imported.

It checks next to none of an event's numbers (a noise of NaN costs 0 there), so they are all checked here.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import describe_dp_sgd
from dpcalc.runs.parsing import Ratio, numbers, ratio, shown
from dpcalc.runs.releases import EpsilonDelta, Gaussian, Laplace, Mixture, Parallel, Zcdp
from dpcalc.runs.renyi_only import BestOfRuns, LinearRenyi, RandomisedResponse, RenyiOnly
from dpcalc.runs.run import shared_adjacencies
from dpcalc.runs.samplers import ADJACENCIES, Adjacency
from dpcalc.runs.stages import Stage
from dpcalc.runs.tuning import Tuning

# dp-accounting's two accountants disagree on what a replacement does to most events' sensitivity.
_NOT_REPLACE: tuple[Adjacency, ...] = ("add-remove", "zero-out")
_NOTHING = EpsilonDelta(epsilon=0, delta=0, covers_unit=True, adjacencies=ADJACENCIES)
_ROUND_UP = 1 + 1e-15
_DEEPEST = 3


def kind_of(value: object) -> str | None:
    """The name of the class of dp-accounting's that `value` is an event of, or None if it is no event."""
    theirs = [kind for kind in type(value).__mro__ if kind.__module__.startswith("dp_accounting.")]
    if not any(kind.__name__ == "DpEvent" for kind in theirs):
        return None
    if len(theirs) > 2 or _fields(type(value)) != _fields(theirs[0]):
        raise InputError(
            f"{type(value).__name__} extends a {theirs[0].__name__}, in a way that may change what it "
            "spends. Give one of dp-accounting's own events."
        )
    return theirs[0].__name__


def _fields(kind: Any) -> set[str]:
    return {field.name for field in kind.__attrs_attrs__}


def describe_event(event: Any, depth: int = 0) -> list[Stage]:
    """The distinct steps in `event`, each as one stage. Their order makes no difference to the guarantee.

    `depth` counts the RepeatAndSelect and ParallelComposed events around it.
    """
    alike: Counter[Stage] = Counter()
    for leaf, count in _leaves(event):
        kind = str(kind_of(leaf))
        try:
            if kind not in _NESTING:
                step = _READERS.get(kind, _unknown)(leaf)
            elif depth == _DEEPEST:
                raise InputError(f"the event nests more than {_DEEPEST} of these. Use fewer.")
            else:
                step = _NESTING[kind](leaf, depth + 1)
        except InputError as error:
            raise InputError(f"In a {kind}, {error}") from None
        alike[replace(step, name=kind)] += count
    return [step.times(count) for step, count in alike.items()]


def _leaves(root: Any) -> list[tuple[Any, int]]:
    """The events that compose no others, and how often each occurs."""
    found: dict[int, tuple[Any, int]] = {}
    pending = [(root, 1)]
    visits = 0
    while pending:
        event, count = pending.pop()
        match kind_of(event):
            case None:
                raise InputError(f"An event holds {shown(event)} where another event belongs.")
            case "SelfComposedDpEvent":
                if count := count * limits.EVENT_COUNT.count("count", event.count):
                    pending.append((event.event, min(count, 10**18)))
            case "ComposedDpEvent":
                if not isinstance(event.events, list | tuple):
                    raise InputError(f"A ComposedDpEvent takes a list of events, not {shown(event.events)}.")
                visits += len(event.events)
                if visits > limits.MOST_EVENTS:
                    raise InputError(
                        f"The event has more than {limits.MOST_EVENTS:,} parts. "
                        "Write repeats as a SelfComposedDpEvent."
                    )
                pending.extend((part, count) for part in reversed(event.events))
            case _:
                found[id(event)] = event, count + found.get(id(event), (event, 0))[1]
    return list(found.values())


def _step(adjacencies: tuple[Adjacency, ...] = ADJACENCIES, **values: object) -> Stage:
    return replace(describe_dp_sgd({"steps": 1, **values}), adjacencies=adjacencies)


def _unprotected(adjacencies: tuple[Adjacency, ...]) -> Stage:
    return Gaussian(sigma=0, adjacencies=adjacencies, stand_in=True)


def _stated(stage: Stage) -> Stage:
    """A guarantee that does not say which adjacency it is for. The cautious reading is a release's usual."""
    return replace(stage, adjacencies=ADJACENCIES, stand_in=True)


def _q(probability: float) -> Ratio:
    return ratio("sampling_probability", probability)


def _sigma(event: Any) -> float:
    return limits.SIGMA.number("noise_multiplier", event.noise_multiplier)


def _joint_sigma(event: Any) -> float | None:
    """The noise of the one Gaussian mechanism that `event` amounts to, or None if it is not just Gaussian."""
    leaves = _leaves(event)
    if {kind_of(leaf) for leaf, _ in leaves} != {"GaussianDpEvent"}:
        return None
    sigmas = [(_sigma(leaf), count) for leaf, count in leaves]
    least = min(sigmas)[0]
    if least == 0 or sigmas == [(least, 1)]:
        return least
    return (1 - 1e-15) / math.sqrt(math.fsum(count / sigma**2 for sigma, count in sigmas))


def _poisson(event: Any) -> Stage:
    q = limits.EVENT_Q.number("sampling_probability", event.sampling_probability)
    sigma, inner = _joint_sigma(event.event), kind_of(event.event)
    if inner == "LaplaceDpEvent" and (scale := _scale(event.event)) and q:
        return Laplace(scale=scale, q=q, adjacencies=_NOT_REPLACE)
    if q == 0 or inner == "NoOpDpEvent":
        return _NOTHING
    if inner == "NonPrivateDpEvent":
        return replace(_step(q=_q(q), sigma=0), stand_in=True)
    if inner == "LaplaceDpEvent":
        sigma = 0
    return _unknown(event) if sigma is None else _step(q=_q(q), sigma=sigma)


def _without_replacement(event: Any) -> Stage:
    records = limits.RECORDS.count("source_dataset_size", event.source_dataset_size)
    batch = limits.RECORDS.count("sample_size", event.sample_size)
    if (sigma := _joint_sigma(event.event)) is None:
        return _unknown(event)
    # A GaussianDpEvent defines its noise over the clip norm. dp-accounting's RDP accountant takes it over
    # the sensitivity to a replacement here, which is twice that, and so gives a smaller epsilon.
    return _step(("replace",), sampling="fixed", dataset_size=records, batch_size=batch, sigma=sigma)


def _truncated(event: Any) -> Stage:
    return _step(
        sampling="truncated",
        q=_q(limits.Q.number("sampling_probability", event.sampling_probability)),
        dataset_size=limits.RECORDS.count("dataset_size", event.dataset_size),
        max_batch_size=limits.RECORDS.count("truncated_batch_size", event.truncated_batch_size),
        sigma=_sigma(event),
    )


def _scale(event: Any) -> float:
    return limits.SCALE.number("noise_multiplier", event.noise_multiplier)


def _discrete_laplace(event: Any) -> Stage:
    decay = limits.DECAY.number("noise_parameter", event.noise_parameter)
    sensitivity = limits.SENSITIVITY.count("sensitivity", event.sensitivity)
    epsilon = limits.STATED_EPSILON.number("noise_parameter * sensitivity", decay * sensitivity)
    # At a sensitivity of 1 it is exactly the worst pure mechanism. Above, it is better than that.
    if sensitivity <= 1:
        return EpsilonDelta(epsilon=epsilon, delta=0, adjacencies=_NOT_REPLACE)
    return EpsilonDelta(
        epsilon=math.nextafter(epsilon, math.inf), delta=0, adjacencies=_NOT_REPLACE, stand_in=True
    )


def _mixture(event: Any) -> Stage:
    sigma = limits.RELEASE_SIGMA.number("standard_deviation", event.standard_deviation)
    shifts = numbers("sensitivities", event.sensitivities, limits.SENSITIVITY.number)
    chances = numbers("sampling_probs", event.sampling_probs, limits.CHANCE.number)
    total = math.fsum(chances)
    if len(shifts) != len(chances) or len(shifts) > limits.MOST_COMPONENTS or abs(total - 1) > 1e-9:
        raise InputError(
            "`sampling_probs` must add up to 1, with one for each of at most "
            f"{limits.MOST_COMPONENTS:,} `sensitivities`. It has {len(chances):,} for {len(shifts):,}, "
            f"which add up to {total:.10g}."
        )
    weights = {shift: 0.0 for shift, chance in sorted(zip(shifts, chances, strict=True)) if chance}
    for shift, chance in zip(shifts, chances, strict=True):
        if chance:
            weights[shift] += chance / total
    if not any(weights):
        return _NOTHING
    if sigma == 0:
        return _unprotected(ADJACENCIES)
    return Mixture(
        sigma=sigma,
        sensitivities=tuple(weights),
        weights=tuple(weights.values()),
        adjacencies=("add-remove",),
    )


def _zcdp(event: Any) -> Stage:
    rho = limits.RHO.number("rho", event.rho)
    offset = limits.STATED_EPSILON.number("xi", event.xi)
    return LinearRenyi(rho=rho, xi=offset, adjacencies=_NOT_REPLACE) if offset else _stated(Zcdp(rho=rho))


def _epsilon_delta(event: Any) -> Stage:
    epsilon = limits.STATED_EPSILON.number("epsilon", event.epsilon)
    return _stated(EpsilonDelta(epsilon=epsilon, delta=limits.STATED_DELTA.number("delta", event.delta)))


def _pure(event: Any) -> Stage:
    return _stated(EpsilonDelta(epsilon=limits.STATED_EPSILON.number("epsilon", event.epsilon), delta=0))


def _discrete_gaussian(event: Any) -> Stage:
    """Its zCDP, in any dimension: Canonne, Kamath and Steinke (2020)."""
    sigma = limits.DEVIATION.number("sigma", event.sigma)
    sensitivity = limits.DEVIATION.number("sensitivity", event.sensitivity)
    if sigma == 0:
        return _unprotected(ADJACENCIES)
    rho = limits.RHO.number("sensitivity^2 / (2 sigma^2)", (sensitivity / sigma) ** 2 / 2)
    return _stated(Zcdp(rho=rho * _ROUND_UP))


def _tree(event: Any) -> Stage:
    """A record is in one node of each level: Kairouz et al. (2021), arXiv:2103.00039, appendix D."""
    sigma = _sigma(event)
    levels = max(numbers("step_counts", event.step_counts, limits.STEPS.count)).bit_length()
    rho = levels / (2 * sigma**2) * _ROUND_UP if sigma else math.inf
    return LinearRenyi(rho=rho, adjacencies=("zero-out",))


def _randomised_response(event: Any) -> Stage:
    noise = limits.CHANCE.number("noise_parameter", event.noise_parameter)
    buckets = limits.RECORDS.count("num_buckets", event.num_buckets)
    adjacencies: tuple[Adjacency, ...] = ("replace", "zero-out")
    if noise == 1 or buckets == 1:
        return replace(_NOTHING, adjacencies=adjacencies)
    if noise == 0:
        return _unprotected(adjacencies)
    return RandomisedResponse(noise=noise, buckets=buckets, adjacencies=adjacencies)


def _repeat_and_select(event: Any, depth: int) -> Stage:
    mean = limits.REPEAT.number("mean", event.mean)
    shape = math.inf if str(event.shape) == "inf" else limits.EVENT_COUNT.number("shape", event.shape)
    steps = describe_event(event.event, depth)
    if not steps:
        raise InputError("`event` is empty. Give the run that is repeated.")
    if len(steps) > limits.MOST_STAGES or sum(step.total_steps for step in steps) > limits.MOST_TOTAL_STEPS:
        raise InputError(
            f"`event` has more than {limits.MOST_STAGES:,} distinct parts or {limits.MOST_TOTAL_STEPS:,} "
            "steps. Give a shorter run."
        )
    if any(isinstance(step, EpsilonDelta) and step.delta for step in steps):
        raise InputError("`event` has a part with a delta, for which the analysis does not hold.")
    shared = shared_adjacencies(step.usual_adjacencies for step in steps)
    return BestOfRuns(stages=tuple(steps), trials=Tuning(mean=mean, shape=shape), adjacencies=shared)


def _parallel(event: Any, depth: int) -> Stage:
    if not isinstance(event.events, list | tuple):
        raise InputError(f"`events` must be a list of events, not {shown(event.events)}.")
    branches: dict[tuple[Stage, ...], None] = {}
    for branch in {id(branch): branch for branch in event.events}.values():
        branches[tuple(describe_event(branch, depth))] = None
        if len(branches) > limits.MOST_BRANCHES:
            raise InputError(
                f"`events` has more than {limits.MOST_BRANCHES} that differ. Give the costliest."
            )
    steps = [step for branch in branches for step in branch]
    if not steps:
        raise InputError("`events` is empty. Give what runs on each part of the data.")
    if other := next((step.name for step in steps if isinstance(step, RenyiOnly)), None):
        raise InputError(f"a {other} has no analysis. Give its guarantee as an EpsilonDeltaDpEvent.")
    # A replacement can leave one branch and join another.
    shared = shared_adjacencies([*(step.usual_adjacencies for step in steps), _NOT_REPLACE])
    return Parallel(branches=tuple(branches), adjacencies=shared)


def _allocation(event: Any) -> Stage:
    """k of t steps cost at most k epochs of balls-in-bins, each of t // k batches."""
    steps = limits.STEPS.count("num_steps", event.num_steps)
    chosen = replace(limits.EVENT_COUNT, most=steps).count("num_selected", event.num_selected)
    if (sigma := _joint_sigma(event.event)) is None:
        return _unknown(event)
    if chosen == 0:
        return _NOTHING
    epochs = {"q": ratio("q", f"1/{steps // chosen}"), "epochs": chosen, "sigma": sigma}
    stage = describe_dp_sgd({"sampling": "balls-in-bins"} | epochs)
    return replace(stage, adjacencies=ADJACENCIES, stand_in=1 < chosen < steps)


def _unknown(event: Any) -> Stage:
    raise InputError(
        f"dpcalc has no analysis of {shown(event)}. "
        "If you know its guarantee, give that as an epsilon-delta or a zcdp stage."
    )


_NESTING = {"RepeatAndSelectDpEvent": _repeat_and_select, "ParallelComposedDpEvent": _parallel}
_READERS: dict[str, Callable[[Any], Stage]] = {
    "NoOpDpEvent": lambda _: _NOTHING,
    "NonPrivateDpEvent": lambda _: _unprotected(ADJACENCIES),
    # Its noise is over the clip norm, as in a step on the whole data set.
    "GaussianDpEvent": lambda event: _step(q=_q(1), sigma=_sigma(event)),
    "LaplaceDpEvent": lambda event: Laplace(scale=_scale(event), adjacencies=_NOT_REPLACE),
    "DiscreteLaplaceDpEvent": _discrete_laplace,
    "PoissonSampledDpEvent": _poisson,
    "SampledWithoutReplacementDpEvent": _without_replacement,
    "TruncatedSubsampledGaussianDpEvent": _truncated,
    "RandomAllocationDpEvent": _allocation,
    "MixtureOfGaussiansDpEvent": _mixture,
    "ZCDpEvent": _zcdp,
    "SingleEpochTreeAggregationDpEvent": _tree,
    "RandomizedResponseDpEvent": _randomised_response,
    "EpsilonDeltaDpEvent": _epsilon_delta,
    "ExponentialMechanismDpEvent": _pure,
    "PermuteAndFlipDpEvent": _pure,
    "DiscreteGaussianDpEvent": _discrete_gaussian,
}
