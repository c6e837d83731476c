"""What a reader should know about an answer. A note that starts with "Warning:" calls for action."""

import math

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.budget.meter import Meter, renyi_only_events
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import BestOfTrials, EpsilonDelta
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import BallsInBins
from dpcalc.runs.stages import Stage

MEANINGLESS_EPSILON = 20
"""Above this, exp(epsilon) is in the hundreds of millions, and the bound excludes next to no attack."""
_LARGE_RATE = 0.1
"""Below this, Opacus's own rate costs more only at epsilons in the hundreds, so only a gate looks."""

LEAST_SIGMA = "0.05 is the least sigma that dpcalc accounts for. Less might meet the target too."
LEAST_SCALE = "0.001 is the least scale that dpcalc accounts for. Less might meet the target too."
LONGEST_RUN = "This is the longest such run that dpcalc accounts for. More might meet the target too."


def on_run(run: Run, meter: Meter, epsilon: Interval) -> list[str]:
    """All that there is to say of a run that spends `epsilon`."""
    return [
        *on_tuning(run),
        *_on_events(run),
        *_on_faint_noise(run),
        *_on_bins(run.of_client(0)),
        *_on_large_batches(run, meter, epsilon.upper),
        *_on_releases(run.of_client(0), meter.delta, epsilon.upper),
        *_on_interval(epsilon, meter),
        *on_epsilon(epsilon.upper),
        *on_delta(meter.delta, run.least_records, run.level),
    ]


def on_tuning(run: Run) -> list[str]:
    """What the user must do for a tuned run's figure to hold."""
    return [
        f"This counts tuning, and holds only if you tune this way. {each.conditions()}"
        for each in run.tunings
    ]


def on_epsilon(epsilon: float) -> list[str]:
    """A warning if epsilon guarantees nothing of use."""
    if math.isinf(epsilon):
        return ["Warning: epsilon is infinite, so this run has no privacy guarantee."]
    if epsilon > MEANINGLESS_EPSILON:
        return [f"Warning: an epsilon above {MEANINGLESS_EPSILON} guarantees next to nothing."]
    return []


def on_delta(delta: float, records: int, unit: str = "record") -> list[str]:
    """A warning if delta is too large for a data set of at least `records` of `unit`."""
    if delta < 1 / records:
        return []
    return [
        f"Warning: delta is at least 1/{records:,}, which allows a run to publish a whole {unit}. "
        f"Keep it well below 1/N, for a data set of N {unit}s."
    ]


def _on_events(run: Run) -> list[str]:
    said = []
    if events := renyi_only_events(run):
        said.append(
            f"{', '.join(events)} is analysed by the theorems that dp-accounting's RDP accountant "
            "uses. The run is composed in RDP, which gives a bound that is not tight."
        )
    if any(stage.level and stage.adjacencies == ("replace",) for stage in run.stages):
        said.append(
            "In a SampledWithoutReplacementDpEvent the noise multiplier is over the clip norm, as "
            "GaussianDpEvent defines it. dp-accounting's RDP accountant takes it over twice the clip norm, "
            "and so gives a smaller epsilon."
        )
    return said


def _on_faint_noise(run: Run) -> list[str]:
    stage = next((stage for stage in run.stages if stage.faint_noise), None)
    if stage is None:
        return []
    return [
        f"The noise of {rounding.exact(stage.faint_noise)} in {stage.name or 'this run'} is below what "
        "dpcalc accounts for, so it counts as none. The figures are upper bounds."
    ]


def _on_bins(run: Run) -> list[str]:
    bins = BallsInBins()
    if bins.amplifies(run.adjacency, run.group_size) or all(each.sampler != bins for each in run.trainings):
        return []
    return [
        "For a group or a replaced record, balls-in-bins is charged as shuffling, as no amplification is "
        "proven. Poisson sampling can cost far less."
    ]


def _on_large_batches(run: Run, meter: Meter, epsilon: float) -> list[str]:
    large = [
        stage
        for stage in run.stages
        if isinstance(stage, DpSgd) and stage.q > _LARGE_RATE and stage.under_opacus() != stage
    ]
    # A delta that was computed, not given, can be 0 or 1.
    other = run.under_opacus() if large and not run.clients and 0 < meter.delta < 1 else None
    if other is None or meter.upper(other) <= epsilon * (1 + meter.tolerance):
        return []
    rate = max(stage.under_opacus().rate for stage in large)
    return [
        f"Warning: Opacus runs so large a batch as more steps at a `q` of {rate}, which costs more here. "
        "If Opacus trains, give that `q`."
    ]


def _on_releases(run: Run, delta: float, epsilon: float) -> list[str]:
    said = []
    if run.stated_parts != tuple(part for stage in run.stages for part in stage.parts(1)):
        said.append(
            "Each release is taken to be for one added or removed record, and is scaled to this group size "
            "and adjacency. If its numbers already refer to those, give it `covers_unit`."
        )
    stated = _stated_delta(run.parts)
    if math.isinf(epsilon) and stated and stated >= delta:
        said.append(
            f"Warning: the stages' own deltas add up to {rounding.nearest(stated)}, which leaves nothing of "
            f"`delta` {rounding.exact(delta)}. Raise `delta` above their sum."
        )
    return said


def _stated_delta(parts: tuple[Stage, ...]) -> float:
    own = (part.delta * part.repeat for part in parts if isinstance(part, EpsilonDelta))
    tuned = (part for part in parts if isinstance(part, BestOfTrials))
    return sum(own) + sum(part.repeat * part.trials.mean * _stated_delta(part.stages) for part in tuned)


def _on_interval(interval: Interval, meter: Meter) -> list[str]:
    """What keeps an answer from being a bound inside the tolerance."""
    if meter.method.kind != "bound":
        return [f"Warning: {meter.method.name} is a cross-check. Its figure can be below the true one."]
    if not interval.converged:
        return [
            f"The `tolerance` of {rounding.exact(meter.tolerance)} is out of reach for this run. "
            "The bounds hold, but are further apart."
        ]
    return []
