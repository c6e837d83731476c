"""What the functions for one run are asked about: its stages, a delta, a tolerance and a method."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import EVENT_RDP, Method, method_named
from dpcalc.api.targets import Target, read_target
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.composition import Composition, single
from dpcalc.runs.describe import describe
from dpcalc.runs.options import DEFAULT_TOLERANCE, RUN_OPTIONS
from dpcalc.runs.stage_lists import describe_stages, listed


@dataclass(frozen=True, kw_only=True)
class Question:
    """Stages, and how they are to be accounted."""

    composed: Composition
    delta: float
    tolerance: float
    method: Method

    def epsilon(self, tolerance: float | None = None) -> Interval:
        """What the stages spend at the question's delta."""
        return self.method.epsilon(self.composed.run, self.delta, tolerance or self.tolerance)

    def target(self, values: Mapping[str, object]) -> Target:
        """The target that the options state."""
        target = read_target(values, delta=self.delta, tolerance=self.tolerance)
        if self.method is not EVENT_RDP:
            return target
        if target.measure != "epsilon":
            raise InputError(
                f"A {self.composed.foreign[0]} has a bound on epsilon only. Give `epsilon` as the target."
            )
        return replace(target, method=EVENT_RDP)


def read_question(stages: object, values: Mapping[str, object]) -> Question:
    """The question about `stages` or, where that is None, about the one run in the `given` options."""
    if stages is not None:
        return about(describe_stages(listed(stages), values), values)
    return about(single(describe({name: values[name] for name in RUN_OPTIONS & values.keys()})), values)


def about(composed: Composition, values: Mapping[str, object]) -> Question:
    """The question about `composed`, at the `delta`, `tolerance` and `method` among the `given` options."""
    method = method_named(values.get("method"))
    if composed.foreign:
        if "method" in values and method.name != "rdp":
            raise InputError(
                f"`method` {method.name} has no analysis of a {composed.foreign[0]}. Leave it out."
            )
        method = EVENT_RDP
    return Question(
        composed=composed,
        delta=limits.DELTA.number("delta", values["delta"]) if "delta" in values else composed.default_delta,
        tolerance=limits.TOLERANCE.number("tolerance", values.get("tolerance", DEFAULT_TOLERANCE)),
        method=method,
    )
