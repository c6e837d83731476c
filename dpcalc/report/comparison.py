"""The report of `dpcalc compare`: a line for each method, and columns for each length."""

from collections.abc import Callable, Sequence

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import NO_ANSWER, Block, Column, Report, Table
from dpcalc.results.compare import Comparison, ComparisonRow

_Rows = Sequence[ComparisonRow]
"""One method's rows, by length."""


def comparison_report(result: Comparison) -> Report:
    """The answer of `dpcalc compare`."""
    methods: dict[str, list[ComparisonRow]] = {}
    for row in result.rows:
        methods.setdefault(row.method, []).append(row)
    columns = [
        Column(title="Method", value=lambda rows: rows[0].method, numeric=False),
        Column(title="Kind", value=lambda rows: rows[0].kind, numeric=False),
    ]
    for index, row in enumerate(methods["pld"][: result.lengths]):
        columns += _length_columns(index, row, rounding.digits_for(result.tolerance))
    if result.target_epsilon is not None:
        columns += [
            Column(
                title="Epochs allowed", value=_allowed(lambda row: rounding.exact(row.epochs_allowed or 0))
            ),
            Column(title="Steps allowed", value=_allowed(lambda row: f"{row.steps_allowed:,}")),
        ]
    blocks: list[Block] = [Table(columns=columns, rows=list(methods.values()), keys=2)]
    if errors := list(dict.fromkeys(row.error for row in result.rows if row.error)):
        blocks.append(errors)
    blocks.append(_assumptions(result, methods["pld"]))
    reading = "A ratio is epsilon over the tightest bound. " if result.lengths else ""
    blocks.append(f"{reading}An estimate is no guarantee: it can be below the true epsilon.")
    return Report(result=result, headline=_headline(result), blocks=blocks, notes=result.notes)


def _headline(result: Comparison) -> str:
    delta = f"delta = {rounding.exact(result.delta)}"
    if result.target_epsilon is None:
        return f"Epsilon by method, at {delta}"
    allowed = f"longest run inside epsilon = {rounding.exact(result.target_epsilon)} at {delta}"
    return f"Epsilon by method, and the {allowed}" if result.lengths else f"Each method's {allowed}"


def _length_columns(index: int, length: ComparisonRow, digits: int) -> list[Column]:
    def epsilon(rows: _Rows) -> str:
        row = rows[index]
        if row.epsilon is None:
            return NO_ANSWER
        return (rounding.up if row.kind == "bound" else rounding.nearest)(row.epsilon, digits)

    title = rounding.counted(float(rounding.down(length.epochs or 0, 7)), "epoch")
    return [
        Column(title=title, value=epsilon),
        Column(
            title="Ratio",
            value=lambda rows: rows[index].ratio,
            show=lambda ratio: rounding.nearest(ratio, 3),
            attached=True,
        ),
    ]


def _allowed(show: Callable[[ComparisonRow], str]) -> Callable[[_Rows], str]:
    return lambda rows: NO_ANSWER if rows[0].steps_allowed is None else show(rows[0])


def _assumptions(result: Comparison, lengths: _Rows) -> dict[str, str]:
    run = f"q = {rounding.up(result.q)}, sigma = {rounding.exact(result.sigma)}"
    if result.lengths:
        run += f", steps = {' / '.join(f'{row.steps:,}' for row in lengths)}"
    return {"Run": run} | assumptions.setting(result)
