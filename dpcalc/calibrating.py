"""`dpcalc.calibrate`. It stands above `report`, since a study holds its report, from Python too."""

from typing import Any, Unpack

from dpcalc.api.calibrate import CalibrateOptions, run_calibration
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.sweep import Progress
from dpcalc.report.study_files import study_files


def calibrate(
    data: Any = None, *, progress: Progress | None = None, **options: Unpack[CalibrateOptions]
) -> Calibration:
    """Train briefly at each level of noise, measure what it costs, and recommend a sigma.

    `data` is a path, a pair of arrays or tensors, or a torch `Dataset`; by default, scikit-learn's digits.
    `progress` is told how many trials are done, and how many there are.

    >>> result = calibrate(sigmas=[1, 4], epochs=1, model="logistic")
    >>> [(row.sigma, row.steps, row.epsilon is None) for row in result.rows]
    [(0.0, 20, True), (1.0, 20, False), (4.0, 20, False)]
    """
    return run_calibration(data, options, progress or (lambda done, total: None), study_files)
