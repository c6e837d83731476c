"""Every accounting method on one run: what each says it spends, or how long each lets it be."""

import math
from dataclasses import replace
from functools import partial
from typing import Unpack

from dpcalc import figures
from dpcalc.accounting.methods import DEFAULT_METHOD, METHODS
from dpcalc.api import notes
from dpcalc.api.guarantee import training_fields
from dpcalc.api.plotting import plot_path, with_figure
from dpcalc.budget import fitting
from dpcalc.budget.meter import Meter, meter_for
from dpcalc.budget.targets import Target
from dpcalc.errors import InputError, MethodError, NoAnalysisError, UnreachableError
from dpcalc.options.commands import CompareOptions
from dpcalc.options.option import Values, shows_keywords
from dpcalc.options.reading import read_keywords, read_run
from dpcalc.report.charts.compare import chart
from dpcalc.results.compare import Comparison, ComparisonRow
from dpcalc.runs import limits
from dpcalc.runs.run import Run

_CURVE_POINTS = 32


@shows_keywords
def compare(**options: Unpack[CompareOptions]) -> Comparison:
    """Each method's epsilon at each of `epochs` (or `steps`), and the longest run inside `epsilon`.

    A method that has no answer says why on its own row.

    >>> rows = compare(q=0.01, sigma=4, epochs=100).rows
    >>> {row.method: round(row.epsilon, 2) for row in rows if row.kind == "bound"}
    {'strong': 17.16, 'strong-optimal': 12.55, 'moments': 1.26, 'rdp': 1.04, 'pld': 0.95}
    """
    values = read_keywords(CompareOptions, options)
    lengths, budget = _at_each_length(values), values.get("epsilon")
    run = lengths[0] if lengths else read_run(None, values | {"steps": 1})
    if not lengths and budget is None:
        raise InputError("Give `epochs` or `steps` to compare at, or an `epsilon` to stay inside.")
    path = plot_path(values)
    methods = [name for name, method in METHODS.items() if values.get("peers") or not method.peer]
    meters = [meter_for(run, values | {"method": name}) for name in methods]

    by_length = [_with_ratios([_row(meter, length) for meter in meters]) for length in lengths]
    if budget is not None:
        # A peer takes seconds a try, so it starts from the default method's answer.
        default = meters[methods.index(DEFAULT_METHOD)]
        close = _longest(default, run, budget)
        near = (close.epochs if run.trainings[0].sampler.charged_by_epoch else close.steps) or 1
        longest = [
            close if meter is default else _longest(meter, run, budget, near if meter.method.peer else 0)
            for meter in meters
        ]
        by_length = [list(map(_with_allowance, rows, longest)) for rows in by_length] or [longest]
    rows = tuple(row for rows in by_length for row in rows)
    training = training_fields(run.trainings[0])
    result = Comparison(
        rows=rows,
        lengths=len(lengths),
        target_epsilon=budget,
        delta=meters[0].delta,
        tolerance=meters[0].tolerance,
        adjacency=run.adjacency,
        group_size=run.group_size,
        notes=_notes(rows, run, meters[0].delta),
        **{name: value for name, value in training.items() if name not in ("steps", "epochs")},
    )
    return with_figure(result, partial(_chart, run, meters), path)


def _chart(run: Run, meters: list[Meter], result: Comparison) -> figures.Chart:
    return chart(result, _curves(run, meters, result.rows))


def _at_each_length(values: Values) -> list[Run]:
    if "epochs" in values and "steps" in values:
        raise InputError("Give `epochs` or `steps`, not both.")
    name = "epochs" if "epochs" in values else "steps"
    if values.get("max_batch_size") == "auto":  # One cap serves every length.
        if name not in values:
            raise InputError("`max_batch_size` auto needs the length of the run: `epochs` or `steps`.")
        [longest] = read_run(None, values | {name: max(values[name])}).trainings
        values = values | {"max_batch_size": longest.max_batch_size}
    return [read_run(None, values | {name: length}) for length in values.get(name, ())]


def _row(meter: Meter, run: Run) -> ComparisonRow:
    [stage], method = run.trainings, meter.method
    row = partial(ComparisonRow, method=method.name, kind=method.kind, epochs=stage.epochs, steps=stage.steps)
    try:
        return row(epsilon=meter.upper(run))
    except (NoAnalysisError, MethodError) as error:
        return row(epsilon=None, error=error.cause)


def _with_ratios(rows: list[ComparisonRow]) -> list[ComparisonRow]:
    bounds = (row.epsilon for row in rows if row.kind == "bound" and row.epsilon is not None)
    tightest = min(bounds, default=0)
    if not 0 < tightest < math.inf:
        return rows
    return [row if row.epsilon is None else replace(row, ratio=row.epsilon / tightest) for row in rows]


def _longest(meter: Meter, run: Run, budget: float, near: float = 0) -> ComparisonRow:
    """The longest run that the meter's method keeps inside `budget`, which may be one of no steps."""
    row = ComparisonRow(
        method=meter.method.name, kind=meter.method.kind, epochs=None, steps=None, epsilon=None
    )
    try:
        fit = fitting.longest(run, 0, Target(measure="epsilon", value=budget, meter=meter), near=near)
        (steps, epochs), spent = fit.run.trainings[0].steps_and_epochs(), fit.cost
    except UnreachableError:
        steps, epochs, spent = 0, 0.0, 0.0
    except (NoAnalysisError, MethodError) as error:
        return replace(row, error=error.cause)
    return replace(row, epochs=epochs, steps=steps, epsilon=spent, epochs_allowed=epochs, steps_allowed=steps)


def _with_allowance(row: ComparisonRow, longest: ComparisonRow) -> ComparisonRow:
    error = row.error or longest.error
    return replace(row, epochs_allowed=longest.epochs, steps_allowed=longest.steps, error=error)


def _curves(run: Run, meters: list[Meter], rows: tuple[ComparisonRow, ...]) -> dict[str, list[ComparisonRow]]:
    """Further points for the figure, closer together where the curves bend. A peer is too slow for any."""
    [stage] = run.trainings
    epochs = max(row.epochs or 0 for row in rows if row.kind == "bound") or 1
    most = epochs if stage.sampler.charged_by_epoch else epochs / stage.q
    lengths = {max(round(most * (point / _CURVE_POINTS) ** 2), 1) for point in range(3, _CURVE_POINTS + 1)}
    runs = [run.with_stage(0, stage.with_length(length)) for length in sorted(lengths)]
    return {
        meter.method.name: [_row(meter.for_drawing(), each) for each in runs if not meter.method.peer]
        for meter in meters
    }


def _notes(rows: tuple[ComparisonRow, ...], run: Run, delta: float) -> tuple[str, ...]:
    said = [notes.LONGEST_RUN] if any(row.steps_allowed == limits.STEPS.most for row in rows) else []
    tightest = max(row.epsilon or 0 for row in rows if row.method == DEFAULT_METHOD)
    said += notes.on_epsilon(math.inf if run.trainings[0].sigma == 0 else tightest)
    return (*notes.on_tuning(run), *said, *notes.on_delta(delta, run.least_records))
