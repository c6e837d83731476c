"""The report of `dpcalc explore`: a line for each combination, with one short list across the columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dpcalc import rounding
from dpcalc.budget.measures import MEASURES
from dpcalc.report import assumptions
from dpcalc.report.model import MISSING, NO_ANSWER, Block, Column, Report, Table
from dpcalc.results.explore import ENOUGH_RATIO, Exploration, ExploreRow
from dpcalc.runs.parsing import either

_TITLES = {
    "epsilon": "Epsilon",
    "sigma": "Least sigma",
    "epochs": "Most epochs",
    "batch_size": "Largest batch",
}
_MOST_ACROSS = 10
_ERRORS_SHOWN = 5


_Shown = Callable[[ExploreRow], str]


def explore_report(result: Exploration) -> Report:
    """The answer of `dpcalc explore`."""
    answered = [row for row in result.rows if row.error is None]
    columns: dict[str, _Shown] = {answer_title(result): lambda row: _answer(result, row)}
    if result.batch_axis() and any(row.noise_on_mean is not None for row in answered):
        columns["Noise on the mean"] = _noise
    if any(row.noise_ratio for row in answered):
        columns["Noise ratio"] = _ratio
    across = _across(result)
    blocks: list[Block] = []
    if across is None:
        blocks.append(_table(result, None, columns))
    else:
        for title, show in columns.items():
            if blocks:  # The headline names the first table.
                blocks.append(f"{title}:")
            blocks.append(_table(result, across, {title: show}))
    blocks += [_reading(answered, columns), fixed_facts(result)]
    by = f", by {either(map(words, result.axes), 'and')}" if result.axes else ""
    return Report(
        result=result,
        headline=f"{answer_title(result)}{by}",
        blocks=[block for block in blocks if block],
        notes=[*_errors(result), *result.notes],
    )


def answer_title(result: Exploration) -> str:
    is_laplace = any(row.scale is not None for row in result.rows)
    return "Least scale" if is_laplace else _TITLES[result.solved]


def words(name: str) -> str:
    """An axis in words. A stage's name, which comes before its key, stays as the user wrote it."""
    stage, space, key = name.rpartition(" ")
    return stage + space + key.replace("_", " ")


def value_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else rounding.nearest(value, 9)


def cell_name(varied: Mapping[str, Any]) -> str:
    return ", ".join(f"{words(name)} {value_text(value)}" for name, value in varied.items())


def fixed_facts(result: Exploration) -> dict[str, str]:
    """What the axes do not show. A default can differ between cells, and then each of its values is named."""
    answered = [row for row in result.rows if row.error is None]

    def values(name: str) -> list[Any]:
        found = dict.fromkeys(getattr(row, name) for row in answered or result.rows)
        is_shown = name in result.axes or name == result.solved
        return [] if is_shown else [each for each in found if each is not None]

    names = ["dataset_size", "batch_size" if values("batch_size") else "q", "max_batch_size", "sigma"]
    if result.solved != "epochs":
        names.append("epochs" if len(values("epochs")) == 1 else "steps")
    if any(row.scale is not None or row.steps == 0 for row in answered):  # Releases have no batches.
        names = []
    names += ["group_size", "tuning_trials"]
    run = {name: found[0] for name in names if len(found := values(name)) == 1}
    if run.get("group_size") == 1:
        del run["group_size"]
    targets = {row.target: row.target_value for row in result.rows if row.target not in (None, *result.axes)}
    facts = {
        "Run": cell_name(run),
        "Target": cell_name({str(name): value for name, value in targets.items()}),
    }
    sampling_varies = any(name.endswith("sampling") for name in result.axes)
    for name in ("delta", "adjacency") if sampling_varies else ("delta", "sampling", "adjacency"):
        if found := values(name):
            by_cell = ": each cell's default" if len(found) > 1 else ""
            facts[name.capitalize()] = either(map(value_text, found)) + by_cell
    if not sampling_varies and any(row.epsilon_if_shuffled and row.q != 1 for row in answered):
        facts["Sampling"] = f"{facts.get('Sampling', 'poisson')}, so not for a loader that shuffles"
    methods = dict.fromkeys(assumptions.method(row.method, str(row.kind)) for row in answered if row.method)
    facts["Method"] = "; ".join(methods)
    return {label: text for label, text in facts.items() if text}


def _across(result: Exploration) -> str | None:
    """The axis whose values head the columns: the target's if it is short, or else the shortest."""
    short = [
        name
        for name, values in result.axes.items()
        if len(values) <= _MOST_ACROSS and name != result.batch_axis()
    ]
    if len(result.axes) < 2 or not short:
        return None
    return min(short, key=lambda name: (name not in MEASURES, len(result.axes[name])))


def _table(result: Exploration, across: str | None, shown: Mapping[str, _Shown]) -> Table:
    down = [name for name in result.axes if name != across]
    lines: dict[tuple[object, ...], list[ExploreRow]] = {}
    for row in result.rows:
        lines.setdefault(tuple(row.varied[name] for name in down), []).append(row)

    def key_column(name: str) -> Column:
        return Column(
            title="q" if name == "q" else name[0].upper() + words(name)[1:],
            value=lambda line: value_text(line[0].varied[name]),
            numeric=not isinstance(result.axes[name][0], str),
        )

    def answer_column(title: str, show: _Shown, place: int) -> Column:
        if across is not None:
            title = cell_name({across: result.axes[across][place]})
        return Column(title=title, value=lambda line: NO_ANSWER if line[place].error else show(line[place]))

    places = range(len(result.axes[across]) if across else 1)
    answers = [answer_column(title, show, place) for title, show in shown.items() for place in places]
    return Table(columns=[*map(key_column, down), *answers], rows=list(lines.values()), keys=len(down))


def _answer(result: Exploration, row: ExploreRow) -> str:
    value = getattr(row, result.solved)
    if result.solved == "epsilon":
        return rounding.up(value, rounding.digits_for(row.tolerance or 1))
    return f"{value:,}" if isinstance(value, int) else rounding.exact(value)


def _noise(row: ExploreRow) -> str:
    return MISSING if row.noise_on_mean is None else f"{row.noise_on_mean:.2e}"


def _ratio(row: ExploreRow) -> str:
    if row.noise_ratio is None:
        return MISSING
    return f"{'* ' if row.batch_is_enough else ''}{row.noise_ratio:.2f}"


def _reading(answered: Sequence[ExploreRow], columns: Mapping[str, _Shown]) -> str:
    said, limit = [], rounding.exact(ENOUGH_RATIO)
    if "Noise on the mean" in columns:
        said.append("The noise on the mean gradient is sigma over the batch size.")
    if "Noise ratio" in columns:
        said.append("The ratio is the noise in the average of all steps, over what full batches would leave.")
        if any(row.batch_is_enough for row in answered):
            said.append(f"A star marks a ratio of {limit} or less, where a larger batch stops paying.")
        else:
            said.append(f"A larger batch pays until that is about {limit}, which none of these reaches.")
    return " ".join(said)


def _errors(result: Exploration) -> list[str]:
    cells: dict[str, list[str]] = {}
    for row in result.rows:
        if row.error:
            cells.setdefault(row.error, []).append(cell_name(row.varied) or "No answer")
    said = []
    for reason, (first, *others) in list(cells.items())[:_ERRORS_SHOWN]:
        alike = f", and {rounding.counted(len(others), 'more cell')}" if others else ""
        said.append(f"{first}{alike}: {reason}")
    if more := sum(map(len, list(cells.values())[_ERRORS_SHOWN:])):
        said.append(f"JSON and CSV give the reason for {rounding.counted(more, 'more cell')}.")
    return said
