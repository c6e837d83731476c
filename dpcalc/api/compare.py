"""Every accounting method on one run: what each says it spends, or how long each lets it be."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Unpack

from dpcalc import figures
from dpcalc.accounting.methods import METHODS, Method
from dpcalc.accounting.solver import counts, guesses, solve
from dpcalc.api import notes
from dpcalc.api.compare_chart import chart
from dpcalc.api.comparison import Comparison, ComparisonRow
from dpcalc.api.fitting import lasting, steps_and_epochs
from dpcalc.api.targets import Target
from dpcalc.errors import InputError, MethodError, keeping
from dpcalc.runs import limits
from dpcalc.runs.describe import Description, describe
from dpcalc.runs.options import RUN_OPTIONS, DeltaOptions, NoiseOptions, RateOptions, SettingOptions, given
from dpcalc.runs.parsing import Number, Numbers, numbers, shown

MOST_LENGTHS = 1000

_CURVE_POINTS = 32
_CURVE_TOLERANCE = 5e-3
"""Finer than a drawn line is wide."""
_KEYWORDS = RUN_OPTIONS - {"method"} | {"epsilon", "peers", "plot"}


class _Options(RateOptions, NoiseOptions, DeltaOptions, SettingOptions):
    pass


def compare(
    *,
    epochs: Numbers | None = None,
    steps: Numbers | None = None,
    epsilon: Number | None = None,
    peers: bool = False,
    plot: str | os.PathLike[str] | None = None,
    **options: Unpack[_Options],
) -> Comparison:
    """Each method's epsilon at each of `epochs` (or `steps`), and the longest run inside `epsilon`.

    `peers` adds the two cross-checks, and `plot` names a file for the figure. A method that has no
    answer says why on its own row.

    >>> rows = compare(q=0.01, sigma=4, epochs=100).rows
    >>> {row.method: round(row.epsilon, 2) for row in rows if row.kind == "bound"}
    {'strong': 17.16, 'strong-optimal': 12.55, 'moments': 1.26, 'rdp': 1.04, 'pld': 0.95}
    """
    values = given(options, _KEYWORDS)
    lengths = _lengths(values, epochs, steps)
    target = None if epsilon is None else limits.EPSILON.number("epsilon", epsilon)
    described = lengths[0] if lengths else describe(values | {"steps": 1})
    if not lengths and target is None:
        raise InputError("Give `epochs` or `steps` to compare at, or an `epsilon` to stay inside.")
    if peers not in (True, False, None):
        raise InputError(f"`peers` must be True or False, not {shown(peers)}.")
    path = None if plot is None else figures.figure_path("plot", plot)
    methods = [method for method in METHODS.values() if peers or not method.peer]

    tables = [_with_ratios([_row(method, length) for method in methods]) for length in lengths]
    if target is not None:
        # A peer takes seconds a try, so it starts from the tight answer, which is close to its own.
        own = {each.name: _longest(each, described, target) for each in methods if not each.peer}
        longest = [own.get(each.name) or _longest(each, described, target, own["pld"]) for each in methods]
        tables = [list(map(_with_allowance, table, longest)) for table in tables] or [longest]
    rows = tuple(row for table in tables for row in table)
    result = Comparison(
        rows=rows,
        lengths=len(lengths),
        target_epsilon=target,
        delta=described.delta,
        sigma=described.sigma,
        q=float(described.rate),
        batch_size=described.batch_size,
        dataset_size=described.dataset_size,
        max_batch_size=described.max_batch_size,
        tolerance=described.tolerance,
        sampling=described.sampling,
        adjacency=described.adjacency,
        group_size=described.group_size,
        notes=_notes(rows, described),
    )
    if path is not None:
        points = _curve_lengths(described, max(row.epochs or 0 for row in rows if row.kind == "bound"))
        # A peer takes seconds a point, so it appears at the result's own lengths only.
        curves = {
            method.name: [_row(method, each) for each in points if not method.peer] for method in methods
        }
        with keeping(result):
            figures.save(path, chart(result, curves))
    return result


def _lengths(values: Mapping[str, object], epochs: object, steps: object) -> list[Description]:
    if epochs is not None and steps is not None:
        raise InputError("Give `epochs` or `steps`, not both.")
    name, typed = ("steps", steps) if epochs is None else ("epochs", epochs)
    if typed is None:
        return []
    items = numbers(name, typed, lambda _, item: item)
    if len(items) > MOST_LENGTHS:
        raise InputError(f"`{name}` lists {len(items):,} lengths. Give at most {MOST_LENGTHS:,}.")
    return list(dict.fromkeys(describe({**values, name: item}) for item in items))


def _row(method: Method, described: Description) -> ComparisonRow:
    row = ComparisonRow(
        method=method.name, kind=method.kind, epochs=described.epochs, steps=described.steps, epsilon=None
    )
    try:
        spent = method.epsilon(described.run, described.delta, described.tolerance)
        return replace(row, epsilon=float(spent.upper))
    except (InputError, MethodError) as error:
        return replace(row, error=_reason(error))


def _reason(error: Exception) -> str:
    """The cause, without the advice to change `method`, which a comparison does not take."""
    return str(error).partition(" Use `method`")[0]


def _with_ratios(rows: list[ComparisonRow]) -> list[ComparisonRow]:
    bounds = (row.epsilon for row in rows if row.kind == "bound" and row.epsilon is not None)
    tightest = min(bounds, default=0)
    if not 0 < tightest < math.inf:
        return rows
    return [row if row.epsilon is None else replace(row, ratio=row.epsilon / tightest) for row in rows]


def _longest(
    method: Method, described: Description, target: float, near: ComparisonRow | None = None
) -> ComparisonRow:
    """The longest run that `method` keeps inside `target`, which may be one of no steps."""
    shuffles = described.sampling == "shuffle"
    row = ComparisonRow(method=method.name, kind=method.kind, epochs=None, steps=None, epsilon=None)
    axis = counts(most=math.floor(int(limits.STEPS.most) * (described.rate if shuffles else 1)))
    goal = Target(
        measure="epsilon", value=target, delta=described.delta, method=method, tolerance=described.tolerance
    )
    guess = guesses.length(described, goal.gaussian_mu())
    if near is not None:
        axis, guess = replace(axis, exhaustive=False), (near.epochs if shuffles else near.steps) or guess
    try:
        found = goal.search(
            partial(solve, axis=axis, guess=guess),
            lambda length: lasting(described, length).run,
            scout=method.name == "pld",
        )
    except (InputError, MethodError) as error:
        return replace(row, error=_reason(error))
    length, spent = (found.value, found.cost) if found.met else (0, 0.0)
    steps, epochs = steps_and_epochs(described, length)
    return replace(row, epochs=epochs, steps=steps, epsilon=spent, epochs_allowed=epochs, steps_allowed=steps)


def _with_allowance(row: ComparisonRow, longest: ComparisonRow) -> ComparisonRow:
    error = row.error or longest.error
    return replace(row, epochs_allowed=longest.epochs, steps_allowed=longest.steps, error=error)


def _curve_lengths(described: Description, epochs: float) -> list[Description]:
    """Lengths up to `epochs`, closer together where the curves bend."""
    shuffles = described.sampling == "shuffle"
    most = Fraction(epochs or 1) / (1 if shuffles else described.rate)
    lengths = {max(round(most * (point / _CURVE_POINTS) ** 2), 1) for point in range(3, _CURVE_POINTS + 1)}
    coarse = replace(described, tolerance=max(described.tolerance, _CURVE_TOLERANCE))
    return [lasting(coarse, each) for each in sorted(lengths)]


def _notes(rows: tuple[ComparisonRow, ...], described: Description) -> tuple[str, ...]:
    tight = max(row.epsilon or 0 for row in rows if row.method == "pld")
    at_limit = any(row.steps_allowed == limits.STEPS.most for row in rows)
    return (
        *["A billion steps is the longest run that dpcalc accounts for."] * at_limit,
        *notes.on_epsilon(math.inf if described.sigma == 0 else tight),
        *notes.on_delta(described.delta, described.least_records),
    )
