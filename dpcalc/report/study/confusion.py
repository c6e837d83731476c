"""Which classes each level mistakes for which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpcalc.calibration.results import Calibration, Row
from dpcalc.report.model import MISSING
from dpcalc.report.study.panels import baseline_of, featured_row, panels
from dpcalc.report.study.shading import HeatTable, heat_table, picture, shortened
from dpcalc.report.writers.html import Section, fill

_MOST_CLASSES_IN_A_TABLE = 16
_MISTAKES_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class _Matrix:
    """A table, or else a picture with the commonest mistakes as (true, predicted, count)."""

    label: str
    accuracy: str
    table: HeatTable | None = None
    picture: str = ""
    mistakes: Sequence[tuple[str, str, int]] = ()


def confusion_section(result: Calibration) -> Section | None:
    matrices = {
        row.label: _matrix(row, result.classes) for row in result.rows if any(map(any, row.confusion))
    }
    if not matrices:
        return None

    def of(rows: Sequence[Row]) -> list[_Matrix]:
        return [matrices[row.label] for row in rows if row.label in matrices]

    chosen = featured_row(result)
    body = fill(
        "confusion.html",
        seeds=result.seeds,
        featured=of([baseline_of(result), chosen]),
        panels=[(panel, of(panel.noisy)) for panel in panels(result)],
    )
    return Section(title="Confusion matrices", body=body)


def _matrix(row: Row, classes: Sequence[str]) -> _Matrix:
    counts = np.array(row.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    accuracy = MISSING if row.test_accuracy is None else f"{row.test_accuracy:.1%}"
    if len(classes) <= _MOST_CLASSES_IN_A_TABLE:
        texts = [[str(count or "") for count in line] for line in row.confusion]
        return _Matrix(label=row.label, accuracy=accuracy, table=heat_table(classes, texts, shares))
    np.fill_diagonal(counts, 0)
    true, predicted = np.nonzero(counts)
    mistakes = [
        (
            shortened(classes[true[place]]),
            shortened(classes[predicted[place]]),
            counts[true[place], predicted[place]],
        )
        for place in np.argsort(-counts[true, predicted], kind="stable")[:_MISTAKES_NAMED]
    ]
    return _Matrix(label=row.label, accuracy=accuracy, picture=picture(shares, "Blues"), mistakes=mistakes)
