"""The accounting methods by name. A method's module, and what it imports, loads on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import Literal, Protocol, cast

from dpcalc.accounting.floats import quietly
from dpcalc.accounting.interval import Interval
from dpcalc.runs.run import Run

Kind = Literal["bound", "estimate"]

DEFAULT_METHOD = "pld"
DEFAULT_TOLERANCE = 5e-4


class _Analysis(Protocol):
    """What a method's module provides."""

    def epsilon(self, run: Run, delta: float, tolerance: float) -> Interval: ...

    def delta(self, run: Run, epsilon: float, tolerance: float) -> Interval: ...


@dataclass(frozen=True, kw_only=True)
class Method:
    """One way to account for a run. It raises NoAnalysisError for a run that it cannot analyse."""

    name: str
    kind: Kind
    """A bound is never below the true value. An estimate can be, so it decides nothing."""
    module: str
    peer: bool = False
    """Whether another library computes it, which raises MethodError where that library fails."""

    @quietly()
    def epsilon(self, run: Run, delta: float, tolerance: float) -> Interval:
        """What `run` spends at `delta`."""
        return self._analysis().epsilon(run, delta, tolerance)

    @quietly()
    def delta(self, run: Run, epsilon: float, tolerance: float) -> Interval:
        """What `run` spends at `epsilon`."""
        return self._analysis().delta(run, epsilon, tolerance)

    def _analysis(self) -> _Analysis:
        return cast(_Analysis, import_module(f"dpcalc.accounting.{self.module}"))


# From the loosest to the tightest on a usual run, which is the order of a comparison's rows.
METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Method(name="strong", kind="bound", module="classical.strong"),
        Method(name="strong-optimal", kind="bound", module="classical.strong_optimal"),
        Method(name="strong-simplified", kind="estimate", module="classical.strong_simplified"),
        Method(name="moments", kind="bound", module="renyi.moments"),
        Method(name="rdp", kind="bound", module="renyi.rdp"),
        Method(name="pld", kind="bound", module="bounds"),
        Method(name="gdp-clt", kind="estimate", module="classical.gdp_clt"),
        Method(name="dp-accounting", kind="estimate", module="peers.google", peer=True),
        Method(name="prv-accountant", kind="estimate", module="peers.prv", peer=True),
    )
}

EVENT_RDP = Method(name="dp-accounting-rdp", kind="bound", module="renyi.events")
"""For a run with an event that composes only in Renyi DP. No user picks it by name."""

PURE = Method(name="pure", kind="bound", module="pure")
"""For a delta of 0. No user picks it by name either."""

# The closed-form estimates appear only in a comparison, where a bound stands beside them.
METHOD_NAMES = tuple(name for name, method in METHODS.items() if method.kind == "bound" or method.peer)
