"""How spending is measured: by which method, at which delta, and how finely."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import DEFAULT_METHOD, DEFAULT_TOLERANCE, EVENT_RDP, METHODS, PURE, Method
from dpcalc.errors import InputError
from dpcalc.runs.renyi_only import RenyiOnly
from dpcalc.runs.run import Run, default_delta


@dataclass(frozen=True, kw_only=True)
class Meter:
    method: Method
    delta: float
    tolerance: float
    _readings: dict[Run, Interval] = field(default_factory=dict, init=False, repr=False, compare=False)
    """A copy with another delta or tolerance starts without them."""

    @property
    def delta_floor(self) -> float:
        """The delta down to which a mu is certified."""
        return min(1e-10, self.delta or 1)

    def epsilon(self, run: Run) -> Interval:
        """What one client's run spends. It is kept, for clients that are alike and for a solved run."""
        if not run.stages:
            return Interval(upper=0.0)
        if (reading := self._readings.get(run)) is None:
            self._readings[run] = reading = self.method.epsilon(run, self.delta, self.tolerance)
        return reading

    def upper(self, run: Run) -> float:
        return float(self.epsilon(run).upper)

    def at_tolerance(self, tolerance: float) -> "Meter":
        return self if tolerance == self.tolerance else replace(self, tolerance=tolerance)

    def for_drawing(self) -> "Meter":
        """A quicker meter, which is still finer than a drawn line is wide."""
        return self.at_tolerance(max(self.tolerance, 5e-3))


def meter_for(run: Run, values: Mapping[str, Any]) -> Meter:
    """The meter that the options `method`, `delta` and `tolerance` state, with the defaults for `run`."""
    method = METHODS[values.get("method", DEFAULT_METHOD)]
    if values.get("delta") == 0:
        # This refuses a run without a pure guarantee, before any search starts.
        PURE.epsilon(run.of_client(0), 0, DEFAULT_TOLERANCE)
        if method.name != DEFAULT_METHOD:
            raise InputError(f"`method` {method.name} needs a `delta` above 0. Leave `method` out.")
        method = PURE
    elif events := renyi_only_events(run):
        if values.get("method", "rdp") != "rdp":
            raise InputError(f"`method` {method.name} has no analysis of a {events[0]}. Leave it out.")
        method = EVENT_RDP
    return Meter(
        method=method,
        delta=values.get("delta", default_delta(run.least_records)),
        tolerance=values.get("tolerance", DEFAULT_TOLERANCE),
    )


def renyi_only_events(run: Run) -> list[str]:
    """The kinds of event among the stages that compose only in Renyi DP."""
    return sorted({str(stage.name) for stage in run.stages if isinstance(stage, RenyiOnly)})
