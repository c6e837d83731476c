"""The page of a calibration: its report, followed by sections of figures.

To add a section, write a function from the result to a `Section` (None where it has nothing to show), give it
a template in report/templates, and list it in `SECTIONS`.
"""

from collections.abc import Callable

from dpcalc.calibration.results import Calibration
from dpcalc.report.calibration import calibration_report, score_title
from dpcalc.report.model import MISSING, Facts, Report, Table
from dpcalc.report.study.clients import clients_section
from dpcalc.report.study.confusion import confusion_section
from dpcalc.report.study.curves import correlation_section, curves_section
from dpcalc.report.study.feature_maps import feature_maps_section
from dpcalc.report.study.panels import recommended_row
from dpcalc.report.study.trade_offs import noise_section, privacy_section
from dpcalc.report.writers import html

SECTIONS: tuple[Callable[[Calibration], html.Section | None], ...] = (
    privacy_section,
    noise_section,
    curves_section,
    correlation_section,
    clients_section,
    confusion_section,
    feature_maps_section,
)
_HIGHLIGHTED = ("sigma", "epsilon", "rate", "SNR dB", "PoS", "PoA")


def page(result: Calibration) -> str:
    """One self-contained HTML page."""
    report, row = calibration_report(result, verbose=True), recommended_row(result)
    return html.write(
        report,
        title="Federated noise calibration" if result.federation else "Noise calibration",
        highlights=None if row is None else _highlights(result, report, row),
        marked_row=row,
        sections=[section for build in SECTIONS if (section := build(result))],
    )


def _highlights(result: Calibration, report: Report, row: object) -> Facts:
    """The main cells of the recommended row, as the table prints them."""
    table = next(block for block in report.blocks if isinstance(block, Table))
    shown = (*_HIGHLIGHTED, *(score_title(result, split) for split in ("val", "test")))
    cells = {column.title: column.cell(row) for column in table.columns if column.title in shown}
    return {title: cell for title, cell in cells.items() if cell != MISSING}
