"""A grid of runs: each combination of the options' values, with the one that is left out solved."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Annotated, Any

from dpcalc.api import solving, spending
from dpcalc.api.plotting import plot_path, with_figure
from dpcalc.budget.measures import MEASURES
from dpcalc.budget.series import Series
from dpcalc.errors import InputError, MethodError, UnreachableError
from dpcalc.options.grids import Cell, CellOptions, ExploreOptions, axes_of, cells_of, plain_value
from dpcalc.options.option import Values, main_names, read, shows_keywords
from dpcalc.options.reading import Stages, listed_stages
from dpcalc.options.stages import MECHANISMS, mechanism_of
from dpcalc.report.charts.explore import axis_to_draw, drawing
from dpcalc.results.explore import Exploration, ExploreRow, Solved
from dpcalc.results.run import Guarantee
from dpcalc.runs.parsing import either
from dpcalc.runs.samplers import SAMPLERS

_ROW_KEYS = {field.name for field in fields(ExploreRow)}
_BATCH_AND_LENGTH = ("q", "batch_size", "drop_last", "epochs", "steps", "max_batch_size")


@shows_keywords
def explore(
    stages: Stages | None = None,
    *,
    progress: Callable[[int, int], None] | None = None,
    **options: Annotated[Any, ExploreOptions],
) -> Exploration:
    """How sigma, batch, length, sampler and budget trade off. Any option may be a list or a range.

    With a target, the one of sigma, the length and the batch that is left out is solved. Without one, each
    cell has its epsilon. A key of one of `stages` may be a list too. `progress` is told how many cells are
    done, and how many there are.

    >>> grid = explore(q=0.01, steps=[1000, 10_000], epsilon="1:2")
    >>> [(row.steps, row.target_value, round(row.sigma, 1)) for row in grid.rows]
    [(1000, 1.0, 1.4), (1000, 2.0, 1.0), (10000, 1.0, 3.8), (10000, 2.0, 2.1)]
    """
    values = read(ExploreOptions, options)
    items = None if stages is None else listed_stages(stages, values)
    axes = axes_of(values, items or ())
    varied = {axis.name: tuple(axis.choices) for axis in axes if len(axis.choices) > 1}
    solved = _left_out(values, items)
    path = plot_path(values)
    if path is not None:
        axis_to_draw(varied)
    series = Series()
    solvers: dict[Solved, Callable[..., Guarantee]] = {
        "epsilon": spending.epsilon,
        "sigma": partial(solving.sigma_by, series.least_sigma),
        "epochs": partial(solving.epochs_by, series.longest),
        "batch_size": partial(solving.batch_size_by, series.largest_batch),
    }
    cells = [_without_idle_cap(cell, varied) for cell in cells_of(axes, items)]
    rows = _rows(cells, solvers[solved], progress)
    if solved == "sigma" and items is None and varied.keys() & {"batch_size", "q"}:
        rows = _with_noise_ratios(rows, cells)
    notes = tuple(dict.fromkeys(note for row in rows for note in row.notes))
    return with_figure(Exploration(solved=solved, axes=varied, rows=tuple(rows), notes=notes), drawing, path)


def _left_out(values: Values, stages: Sequence[object] | None) -> Solved:
    target = next((name for name in MEASURES if name in values), None)
    if stages is not None:
        return "epsilon" if target is None else "epochs" if any(map(_lacks_length, stages)) else "sigma"
    missing: list[Solved] = [] if "sigma" in values else ["sigma"]
    if not values.keys() & {"epochs", "steps"}:
        missing.append("epochs")
    if not values.keys() & {"batch_size", "q"}:
        missing.append("batch_size")
    if target is None:
        missing.append("epsilon")
    if not missing:
        raise InputError(f"Leave out the one to solve for: `{target}`, `sigma`, the length or the batch.")
    if len(missing) > 1:
        names = either((f"`{name}`" for name in missing), "and")
        raise InputError(f"{names} are left out, and only one can be solved for. Give all but one.")
    return missing[0]


def _lacks_length(stage: object) -> bool:
    return (
        isinstance(stage, Mapping)
        and "steps" in main_names(MECHANISMS[mechanism_of(stage)].keys)
        and all(stage.get(key) is None for key in ("steps", "epochs"))
    )


def _without_idle_cap(cell: Cell, axes: Mapping[str, Sequence[Any]]) -> Cell:
    """In a list of samplers, the cap is for those that have one."""
    capped = [name for name in axes.get("sampling", ()) if name in SAMPLERS and SAMPLERS[name].capped]
    if capped and cell.varied["sampling"] not in capped:
        return replace(cell, options=cell.options | {"max_batch_size": None})
    return cell


def _rows(
    cells: Sequence[Cell], solver: Callable[..., Guarantee], progress: Callable[[int, int], None] | None
) -> list[ExploreRow]:
    rows: dict[int, ExploreRow] = {}
    refusals: dict[int, Exception] = {}
    # In a scattered order, most cells lie between solved ones, which then tell their answers closely.
    for place in random.Random(0).sample(range(len(cells)), len(cells)):
        cell = cells[place]
        try:
            rows[place] = _answered(cell, solver(cell.stages, **cell.options))
        except (UnreachableError, MethodError) as error:
            rows[place] = _unanswered(cell, error)
        except InputError as error:
            refusals[place] = error.with_traceback(None)
            rows[place] = _unanswered(cell, error)
        if progress:
            progress(len(rows), len(cells))
    if len(refusals) == len(cells):  # Then it is the question that is at fault, and not a cell.
        raise refusals[0]
    return [rows[place] for place in range(len(cells))]


def _answered(cell: Cell, answer: Guarantee) -> ExploreRow:
    batch = answer.batch_size or (answer.q or 0) * (answer.dataset_size or 0)
    return ExploreRow(
        varied=cell.varied,
        noise_on_mean=answer.sigma / batch if batch and answer.sigma is not None else None,
        **{key: value for key, value in vars(answer).items() if key in _ROW_KEYS},
    )


def _unanswered(cell: Cell, error: Exception) -> ExploreRow:
    given: Values = {key: plain_value(value) for key, value in read(CellOptions, cell.options).items()}
    for measure in given.keys() & MEASURES:
        given |= {"target": measure, "target_value": given.pop(measure)}
    known = {key: value for key, value in given.items() if key in _ROW_KEYS and value != "auto"}
    return ExploreRow(varied=cell.varied, error=str(error), **known)


def _with_noise_ratios(rows: Sequence[ExploreRow], cells: Sequence[Cell]) -> list[ExploreRow]:
    """Full batches leave the same noise in the average of any number of steps, so one step stands for all."""

    @cache
    def full_batch_sigma(**options: Any) -> float:
        return solving.sigma(**options, q=1, steps=1).sigma

    compared = list(rows)
    for place, (row, cell) in enumerate(zip(rows, cells, strict=True)):
        if row.sigma and row.q and row.steps and row.sampling:
            shared = {key: str(value) for key, value in cell.options.items() if key not in _BATCH_AND_LENGTH}
            # A full batch is never cut.
            shared["sampling"] = "poisson" if SAMPLERS[row.sampling].capped else row.sampling
            try:
                least = full_batch_sigma(**shared | {"delta": row.delta, "adjacency": row.adjacency})
            except UnreachableError:
                continue
            compared[place] = replace(row, noise_ratio=row.sigma / (row.q * math.sqrt(row.steps)) / least)
    return compared
