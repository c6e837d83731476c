"""Deciding whether a run is inside a budget. A gate passes only what is proven."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from dpcalc import rounding
from dpcalc.accounting.interval import Interval
from dpcalc.budget.meter import Meter
from dpcalc.budget.targets import Target, read_target
from dpcalc.budget.worst import Clients
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.run import Run

_TIGHTEST = 1e-6
_LARGEST_CUSTOMARY_DELTA = 1e-3


@dataclass(frozen=True, kw_only=True)
class Verdict:
    passed: bool
    spent: Interval
    """In the budget's measure, by the worst client. Its upper end bounds every client."""
    worst: int
    """The place of the client who spends the most."""
    tolerance: float
    """At which that client was measured."""


def read_budget(run: Run, values: Mapping[str, Any], meter: Meter) -> Target:
    """As `read_target`. A delta that lets a run publish someone's data would make a pass mean nothing."""
    delta, protected = limits.GATE_DELTA.number("delta", meter.delta), run.least_records
    # A customary delta, such as 1e-5 for a million records, is left to a warning.
    if delta > _LARGEST_CUSTOMARY_DELTA and delta >= 1 / protected:
        raise InputError(
            f"`delta` is {rounding.exact(delta)}, which a run meets even if it publishes one of "
            f"{protected:,} {run.level}s whole. Use one well below 1/{protected:,}."
        )
    return read_target(values, meter)


def decide(run: Run, budget: Target) -> Verdict:
    """A run passes only if it also does as Opacus would make it, since a plan does not name its library."""
    verdict = _of_worst_client(run, budget)
    other = run.under_opacus() if verdict.passed else None
    if other is not None and not (by_opacus := _of_worst_client(other, budget)).passed:
        raise InputError(
            f"Opacus would run this `batch_size` as more steps at a lower rate, with {budget.measure} "
            f"{rounding.up(by_opacus.spent.upper)}, which is over the budget. "
            "Give the job's own `q` and `steps`."
        )
    return verdict


def over_under_opacus(run: Run, budget: Target) -> Run | None:
    """The run as Opacus would make it, if `decide` would refuse it for that."""
    other = run.under_opacus()
    return None if other is None or _of_worst_client(other, budget).passed else other


def _of_worst_client(run: Run, budget: Target) -> Verdict:
    """Hold each client to the budget. An interval that the budget lies inside of is tightened."""
    clients, spent = Clients(run), cache(budget.spent)
    tightened: dict[Run, tuple[Interval, float]] = {}

    def cost(each: Run) -> float:
        return (tightened[each][0] if each in tightened else spent(each)).upper

    while True:
        worst = clients.worst(cost)
        own = run.of_client(worst)
        if own in tightened:
            found, tolerance = tightened[own]
            return Verdict(passed=found.upper <= budget.value, spent=found, worst=worst, tolerance=tolerance)
        tightened[own] = _tightened(own, budget, spent(own))


def _tightened(run: Run, budget: Target, spent: Interval) -> tuple[Interval, float]:
    """A finer interval, while that could still change the verdict, and the tolerance that gave it."""
    tolerance = budget.meter.tolerance
    while tolerance > _TIGHTEST and spent.converged and _is_undecided(spent, budget.value, tolerance):
        finer = max(float(f"{tolerance / 25:.3g}"), _TIGHTEST)
        attempt = budget.at_tolerance(finer).spent(run)
        if not attempt.upper < spent.upper:
            break
        spent, tolerance = attempt, finer
    return spent, tolerance


def _is_undecided(spent: Interval, budget: float, tolerance: float) -> bool:
    # Where no attack comes close, as under shuffling, only the numerical error can still shrink.
    return max(spent.lower or 0.0, spent.upper * (1 - tolerance)) <= budget < spent.upper
