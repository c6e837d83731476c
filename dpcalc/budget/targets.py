"""A limit on epsilon, on mu or on an attacker's advantage, for a solver to meet or a gate to hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from dpcalc import rounding
from dpcalc.accounting import bounds, gaussian
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import DEFAULT_METHOD, EVENT_RDP, PURE
from dpcalc.budget.measures import MEASURES, Measure
from dpcalc.budget.meter import Meter
from dpcalc.budget.solver import ROUGH_TOLERANCE, Axis, Solution, sigmas
from dpcalc.budget.solver.axes import Value
from dpcalc.errors import InputError
from dpcalc.runs.run import Run


@dataclass(frozen=True, kw_only=True)
class Target:
    """The most that each client's run may spend."""

    measure: Measure
    value: float
    meter: Meter

    def spent(self, run: Run) -> Interval:
        """Bounds on what one client's run spends, in the target's measure."""
        if self.measure == "epsilon":
            return self.meter.epsilon(run)
        tolerance = self.meter.tolerance
        return Interval(
            upper=self._mu(run, tolerance) if self.measure == "mu" else bounds.advantage(run, tolerance)
        )

    def cost(self, run: Run) -> float:
        """The proven bound that is held against `value`: the figure that accounting `run` prints."""
        return float(self.spent(run).upper)

    def at_tolerance(self, tolerance: float) -> "Target":
        return replace(self, meter=self.meter.at_tolerance(tolerance))

    def _rough_cost(self, run: Run) -> float:
        """A quick estimate of `cost`, which steers a search and decides nothing."""
        if self.measure == "mu":
            return self._mu(run, ROUGH_TOLERANCE)
        if self.meter.method.name != DEFAULT_METHOD:
            return self.cost(run)
        if self.measure == "advantage":
            return bounds.advantage(run, ROUGH_TOLERANCE)
        rough = bounds.epsilon(run, self.meter.delta, ROUGH_TOLERANCE, attack=False)
        # The middle of a narrow interval is nearer to the fine figure than its upper end is.
        narrow = rough.lower and rough.converged and rough.upper < rough.lower * (1 + 2 * ROUGH_TOLERANCE)
        return float((rough.upper + rough.lower) / 2 if rough.lower and narrow else rough.upper)

    def sigmas(self, *, alone: bool = True) -> Axis[float]:
        """The noise levels to search, for a stage that is `alone` in its run or not."""
        # Epsilon and mu fall at least as fast as 1/sigma. The advantage levels off, and so can a looser
        # method, or a sum with other stages.
        steep = self.measure != "advantage" and self.value > 0 and self.meter.method.name == DEFAULT_METHOD
        return sigmas(self.meter.tolerance, steep=alone and steep)

    def search(
        self,
        solver: Callable[..., Solution[Value]],
        variant: Callable[[Value], Run],
        *,
        is_count: bool,
        is_near: bool,
    ) -> Solution[Value]:
        """Run `solver` on the cost of each value's `variant` of the run.

        Rough costs steer it at first, unless its guess `is_near` the answer.
        """
        meter: Meter = self.meter
        if self.value == 0 and meter.method.name == DEFAULT_METHOD:
            return self._search_for_zero(solver, variant)
        cost = cache(lambda value: self.cost(variant(value)))
        search = partial(solver, target=self.value, tolerance=meter.tolerance)
        if self.measure == "epsilon" and meter.method.name == DEFAULT_METHOD:

            def estimate(value: Value, tolerance: float = meter.tolerance) -> float:
                return bounds.estimate(variant(value), meter.delta, tolerance)

            rough = None if is_near else partial(estimate, tolerance=5e-3)
            if is_count:
                return search(cost, rough=rough, estimate=estimate)
            # Estimates mostly equal the bound, and then only their answer has to be proven.
            if not is_near and (found := search(estimate, rough=rough)).met:
                return found if cost(found.value) == found.cost else search(cost, guess=found.value)
        return search(cost, rough=None if is_near else lambda value: self._rough_cost(variant(value)))

    def gaussian_mu(self) -> float:
        """About the mu of the Gaussian mechanism that just meets the target, for a first guess."""
        if self.measure == "epsilon":
            mu = gaussian.mu(self.value, self.meter.delta).upper if self.meter.delta else self.value
        elif self.measure == "advantage":
            mu = math.sqrt(-2 * math.pi * math.log1p(-(self.value**2)))
        else:
            mu = self.value
        return max(mu, 1e-30)

    def __str__(self) -> str:
        return f"`{self.measure}` {rounding.exact(self.value)}"

    def _search_for_zero(
        self, solver: Callable[..., Solution[Value]], variant: Callable[[Value], Run]
    ) -> Solution[Value]:
        """Epsilon is 0 where the advantage is at most delta, so the advantage steers.

        Epsilon itself gives no slope to follow, and is slow to bound where it is nearly 0.
        """

        def cost(value: Value) -> float:
            advantage = bounds.advantage(variant(value), self.meter.tolerance)
            if advantage <= self.meter.delta and self.cost(variant(value)) > 0:
                return math.nextafter(self.meter.delta, 1)
            return advantage

        value = solver(cost, self.meter.delta, rough=None, tolerance=self.meter.tolerance).value
        spent = self.cost(variant(value))
        return Solution(value=value, cost=spent, met=spent == 0)

    def _mu(self, run: Run, tolerance: float) -> float:
        from dpcalc.accounting import tradeoff  # Only a mu pays for importing SciPy.

        return float(tradeoff.mu(run, self.meter.delta_floor, tolerance))


def read_target(values: Mapping[str, Any], meter: Meter) -> Target:
    """The target that one of the options `epsilon`, `mu` and `advantage` states."""
    stated = [measure for measure in MEASURES if measure in values]
    if not stated:
        raise InputError("Give a target: `epsilon`, `mu` or `advantage`.")
    measure, *others = stated
    if others:
        raise InputError(f"`{measure}` and `{others[0]}` are two targets. Give one of them.")
    if meter.method.kind != "bound":
        raise InputError(
            f"`method` {meter.method.name} is a cross-check that can understate epsilon, so it cannot decide "
            "a budget. Leave `method` out to use a proven bound."
        )
    if measure != "epsilon" and meter.method is PURE:
        raise InputError(
            f"`delta` 0 goes with a limit on `epsilon`. For `{measure}`, give a `delta` above 0."
        )
    if measure != "epsilon" and meter.method is EVENT_RDP:
        raise InputError("This run has an event with a bound on epsilon only. Give `epsilon` as the target.")
    if measure != "epsilon" and meter.method.name != DEFAULT_METHOD:
        raise InputError(
            f"`method` {meter.method.name} bounds only epsilon. Leave `method` out to meet a `{measure}`."
        )
    return Target(measure=measure, value=values[measure], meter=meter)
