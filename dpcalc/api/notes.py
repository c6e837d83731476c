"""What a reader should know about an answer. A note that starts with "Warning:" calls for action."""

import math

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import Method
from dpcalc.runs.composition import Composition
from dpcalc.runs.stages import EpsilonDelta

MEANINGLESS_EPSILON = 20
"""Above this, exp(epsilon) is in the hundreds of millions, and the bound excludes next to no attack."""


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


def on_stages(composed: Composition, delta: float, epsilon: float) -> list[str]:
    """How events were read, and whether the stages' own deltas are what makes `epsilon` infinite."""
    said = []
    if composed.foreign:
        said.append(
            f"{', '.join(composed.foreign)} is analysed by the theorems that dp-accounting's RDP accountant "
            "uses. The run is composed in RDP, which gives a bound that is not tight."
        )
    if any(stage.adjacencies == ("replace",) and stage.training for stage in composed.stages):
        said.append(
            "In a SampledWithoutReplacementDpEvent the noise multiplier is over the clip norm, as "
            "GaussianDpEvent defines it. dp-accounting's RDP accountant takes it over twice the clip norm, "
            "and so gives a smaller epsilon."
        )
    stated = sum(each.delta * each.repeat for each in composed.run.stages if isinstance(each, EpsilonDelta))
    if math.isinf(epsilon) and stated >= delta:
        said.append(
            f"Warning: the stages' own deltas add up to {rounding.nearest(stated)}, which leaves nothing of "
            f"`delta` {rounding.exact(delta)}. Raise `delta` above their sum."
        )
    return said


def on_interval(interval: Interval, method: Method, tolerance: float) -> list[str]:
    """What keeps an answer from being a bound inside the tolerance."""
    if method.kind != "bound":
        return [f"Warning: {method.name} is a cross-check. Its figure can be below the true one."]
    if not interval.converged:
        return [
            f"The `tolerance` of {rounding.exact(tolerance)} is out of reach for this run. "
            "The bounds hold, but are further apart."
        ]
    return []
