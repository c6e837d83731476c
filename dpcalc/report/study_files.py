"""The files that a study's folder publishes."""

from dpcalc.calibration.results import Calibration
from dpcalc.report.calibration import as_one_table, calibration_report
from dpcalc.report.writers import render


def study_files(result: Calibration) -> dict[str, str]:
    from dpcalc.report.study import page  # Only a saved study pays for matplotlib.

    report = calibration_report(result)
    return {
        "results.json": render(report, "json"),
        "results.csv": render(as_one_table(report, result), "csv"),
        "report.html": page(result),
    }
