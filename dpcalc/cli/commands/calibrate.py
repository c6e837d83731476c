"""`dpcalc calibrate`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any, TypedDict

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.calibration import CalibrateOptions
from dpcalc.options.data import SOURCE, data
from dpcalc.options.kinds import SWITCH, Flag
from dpcalc.options.option import Option
from dpcalc.report.model import Report


class _Data(TypedDict):
    data: Annotated[
        object,
        data(
            SOURCE,
            "A table (CSV, Excel, Parquet, JSON Lines or ARFF), an .npz file, or a folder of IDX files, of "
            "CIFAR-10 batches or of images by class.",
            default="scikit-learn's digits",
        ),
    ]


class _Flags(_Data, CalibrateOptions):
    verbose: Annotated[Flag, Option(SWITCH, "Show every column, and what each rule picks.", heading="Output")]


@command(
    _Flags,
    examples=[
        "dpcalc calibrate",
        "dpcalc calibrate --data sensors.csv --label driver --seeds 3 --out study/",
        "dpcalc calibrate --epsilon 3 --target-epochs 40 --clip 0.5,1,auto",
        "dpcalc calibrate --federated --clients 3 --rounds 20 --write-plan privacy.toml",
    ],
    rank=90,
)
def run(output: Output, verbose: bool = False, **options: Any) -> None:
    """Short trainings over noise levels: what each costs in accuracy, and a recipe."""
    from dpcalc.cli.progress import sweep_progress
    from dpcalc.report.calibration import as_one_table, calibration_report

    def calibrate() -> dpcalc.Calibration:
        # Whatever a user's model prints must stay out of the result.
        with sweep_progress() as (trials, steps), redirect_stdout(sys.stderr):
            return dpcalc.calibrate(progress=trials, step_progress=steps, **options)

    def report_of(result: dpcalc.Calibration) -> Report:
        report = calibration_report(result, verbose=verbose)
        return as_one_table(report, result) if output.format == "csv" else report

    result = output.answer(calibrate, report_of)
    if result.plan_file:
        output.tell(f"Wrote the recommended job to {result.plan_file}.")
    if "out" in options:
        output.tell(f"Saved the study in {options['out']}. Open report.html there.")
