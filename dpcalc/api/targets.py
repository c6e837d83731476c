"""A target for a solver: a limit on epsilon, on mu or on an attacker's advantage."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

from dpcalc import rounding
from dpcalc.accounting import gaussian, tight
from dpcalc.accounting.interval import Interval
from dpcalc.accounting.methods import Method, bound_named
from dpcalc.accounting.solver import ROUGH_TOLERANCE, Axis, Solution, sigmas
from dpcalc.accounting.solver.axes import Value
from dpcalc.api.results import Measure
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.options import DEFAULT_METHOD
from dpcalc.runs.parsing import Number
from dpcalc.runs.stages import Run

_LIMITS: dict[Measure, limits.Limit] = {
    "epsilon": limits.EPSILON,
    "mu": limits.MU,
    "advantage": limits.ADVANTAGE,
}


class TargetOptions(TypedDict, total=False):
    """What a solved run may spend. Give one."""

    epsilon: Number | None
    mu: Number | None
    advantage: Number | None


@dataclass(frozen=True, kw_only=True)
class Target:
    """The most that a run may spend, and how that is measured."""

    measure: Measure
    value: float
    delta: float
    method: Method
    tolerance: float
    _epsilons: dict[Run, Interval] = field(default_factory=dict, repr=False, compare=False)

    @property
    def delta_floor(self) -> float:
        return delta_floor(self.delta)

    def epsilon(self, run: Run) -> Interval:
        """The run's epsilon. It is kept, so that reporting a solved run costs no second evaluation."""
        if run not in self._epsilons:
            self._epsilons[run] = self.method.epsilon(run, self.delta, self.tolerance)
        return self._epsilons[run]

    def at_tolerance(self, tolerance: float) -> "Target":
        """The same target, measured as finely as that."""
        return self if tolerance == self.tolerance else replace(self, tolerance=tolerance, _epsilons={})

    def cost(self, run: Run) -> float:
        """The proven bound that is held against `value`: the figure that accounting `run` prints."""
        if self.measure == "epsilon":
            return float(self.epsilon(run).upper)
        return self._mu(run, self.tolerance) if self.measure == "mu" else self._advantage(run)

    def rough_cost(self, run: Run) -> float:
        """A quick estimate of `cost`, which steers a search and decides nothing."""
        if self.measure == "mu":
            return self._mu(run, ROUGH_TOLERANCE)
        if self.method.name != DEFAULT_METHOD:
            return self.cost(run)
        if self.measure == "advantage":
            return tight.advantage(run, ROUGH_TOLERANCE)
        rough = tight.epsilon(run, self.delta, ROUGH_TOLERANCE, attack=False)
        # The middle of a narrow interval is nearer to the fine figure than its upper end is.
        narrow = rough.lower and rough.converged and rough.upper < rough.lower * (1 + 2 * ROUGH_TOLERANCE)
        return float((rough.upper + rough.lower) / 2 if rough.lower and narrow else rough.upper)

    def sigmas(self, *, alone: bool = True) -> Axis[float]:
        """The noise levels to search, for a stage that is `alone` in its run or not."""
        # Epsilon and mu fall at least as fast as 1/sigma. The advantage levels off, and so can a looser
        # method, or a sum with other stages.
        steep = self.measure != "advantage" and self.value > 0 and self.method.name == DEFAULT_METHOD
        return sigmas(self.tolerance, steep=alone and steep)

    def search(
        self, solver: Callable[..., Solution[Value]], variant: Callable[[Value], Run], *, scout: bool = True
    ) -> Solution[Value]:
        """Run `solver` on the cost of each value's `variant` of the run. With `scout`, estimates go first."""
        if self.value == 0 and self.method.name == DEFAULT_METHOD:
            return self._search_for_zero(solver, variant)
        if self.measure == "epsilon" and self.method.name == DEFAULT_METHOD:
            # Estimates mostly equal the bound, and then only their answer has to be proven.
            found = solver(
                lambda value: self._estimate(variant(value), whole=isinstance(value, int)),
                self.value,
                rough=(lambda value: tight.estimate(variant(value), self.delta, 5e-3)) if scout else None,
                tolerance=self.tolerance,
            )
            if found.met and self.cost(variant(found.value)) == found.cost:
                return found
        return solver(
            lambda value: self.cost(variant(value)),
            self.value,
            rough=(lambda value: self.rough_cost(variant(value))) if scout else None,
            tolerance=self.tolerance,
        )

    def gaussian_mu(self) -> float:
        """About the mu of the Gaussian mechanism that just meets the target, for a first guess."""
        if self.measure == "epsilon":
            mu = gaussian.mu(self.value, self.delta).upper
        elif self.measure == "advantage":
            mu = math.sqrt(-2 * math.pi * math.log1p(-(self.value**2)))
        else:
            mu = self.value
        return max(mu, 1e-30)

    def __str__(self) -> str:
        return f"`{self.measure}` {rounding.exact(self.value)}"

    def _estimate(self, run: Run, *, whole: bool) -> float:
        estimate = tight.estimate(run, self.delta, self.tolerance)
        # A whole number that is turned down is lost for good, so a near miss gets the real bound.
        near_miss = self.value < estimate < self.value * (1 + 10 * self.tolerance)
        return self.cost(run) if whole and near_miss else estimate

    def _search_for_zero(
        self, solver: Callable[..., Solution[Value]], variant: Callable[[Value], Run]
    ) -> Solution[Value]:
        """Epsilon is 0 where the advantage is at most delta, so the advantage steers.

        Epsilon itself gives no slope to follow, and is slow to bound where it is nearly 0.
        """

        def cost(value: Value) -> float:
            advantage = self._advantage(variant(value))
            if advantage <= self.delta and self.cost(variant(value)) > 0:
                return math.nextafter(self.delta, 1)
            return advantage

        value = solver(cost, self.delta, rough=None, tolerance=self.tolerance).value
        spent = self.cost(variant(value))
        return Solution(value=value, cost=spent, met=spent == 0)

    def _mu(self, run: Run, tolerance: float) -> float:
        from dpcalc.accounting import tradeoff  # Only a mu pays for importing SciPy.

        return float(tradeoff.mu(run, self.delta_floor, tolerance))

    def _advantage(self, run: Run) -> float:
        return tight.advantage(run, self.tolerance)


def delta_floor(delta: float) -> float:
    """The delta down to which a mu is certified, for a guarantee that is stated at `delta`."""
    return min(1e-10, delta)


def read_target(options: Mapping[str, object], *, delta: float, tolerance: float) -> Target:
    """The target that `TargetOptions` and `method` state."""
    stated = [measure for measure in _LIMITS if options.get(measure) is not None]
    if not stated:
        raise InputError("Give a target: `epsilon`, `mu` or `advantage`.")
    measure, *others = stated
    if others:
        raise InputError(f"`{measure}` and `{others[0]}` are two targets. Give one of them.")
    method = bound_named(options.get("method"))
    if measure != "epsilon" and method.name != DEFAULT_METHOD:
        raise InputError(
            f"`method` {method.name} bounds only epsilon. Leave `method` out to meet a `{measure}`."
        )
    value = _LIMITS[measure].number(measure, options[measure])
    return Target(measure=measure, value=value, delta=delta, method=method, tolerance=tolerance)
