"""Which rows are shown together."""

from collections.abc import Iterable
from dataclasses import dataclass

from dpcalc.calibration.results import Calibration, Row

# Short series share a panel up to this many levels, as in a study of several learning rates at one sigma.
_MOST_SHARED_LEVELS = 8


@dataclass(frozen=True, kw_only=True)
class Panel:
    """Levels that are compared with one another, and the baseline."""

    title: str
    noisy: tuple[Row, ...]
    open: bool
    """Whether the page shows it unfolded, which it does if it has the featured level."""

    @property
    def one_series(self) -> bool:
        return len({row.series for row in self.noisy}) == 1

    def name(self, row: Row) -> str:
        """What tells the row from the panel's others."""
        if not row.sigma:
            return "baseline"
        return row.label.removeprefix(f"{row.series}, ") if self.one_series else row.label


def recommended_row(result: Calibration) -> Row | None:
    return None if result.recommended.row is None else result.rows[result.recommended.row]


def featured_row(result: Calibration) -> Row:
    """The level that the page puts beside its baseline: the recommended one, or else another rule's pick."""
    picks = [
        result.rows[choice.row] for choice in (result.recommended, *result.choices) if choice.row is not None
    ]
    return next(iter(picks or [row for row in result.rows if row.sigma] or result.rows))


def baseline_of(result: Calibration) -> Row:
    """The noise-free row that all are measured against."""
    return result.rows[result.baseline_row]


def by_series(result: Calibration) -> dict[str, list[Row]]:
    """The noisy rows of each series, from the least noise to the most."""
    series: dict[str, list[Row]] = {}
    for row in result.rows:
        if row.sigma:
            series.setdefault(row.series, []).append(row)
    return {name: sorted(rows, key=lambda row: row.sigma) for name, rows in series.items()}


def panels(result: Calibration) -> list[Panel]:
    groups: list[list[Row]] = []
    for rows in by_series(result).values():
        if groups and len(groups[-1]) + len(rows) <= _MOST_SHARED_LEVELS:
            groups[-1] += rows
        else:
            groups.append(rows)
    featured = featured_row(result)
    return [
        Panel(
            title=several(row.series for row in rows),
            noisy=tuple(rows),
            open=any(row is featured for row in rows),
        )
        for rows in groups
    ]


def several(names: Iterable[str], most: int = 6) -> str:
    """Distinct names as a list in a sentence.

    >>> several(["input", "hidden", "input", "labels"], most=2)
    'input, hidden and 1 more'
    """
    distinct = list(dict.fromkeys(names))
    shown = ("; " if any("," in name for name in distinct) else ", ").join(distinct[:most])
    return shown if len(distinct) <= most else f"{shown} and {len(distinct) - most} more"
