"""Does a calibration at a tenth of the work recommend the setting that full-length trainings find best?

A setting is a learning rate, a batch size and a clip norm, with the least sigma that meets the budget.

    python examples/short_calibration.py FOLDER_OF_IDX_FILES --epochs 20 --out images/
    python examples/short_calibration.py TABLE.csv --label COLUMN --epochs 50 --out table/
"""

import argparse
import math
import sys
import time
from fractions import Fraction
from itertools import product
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure

import dpcalc

SETTING = ["batch_size", "lr", "clip"]
TRIALS = {
    "full": "Full length",
    "miniature": "A tenth of the batch (the default)",
    "cut": "A tenth of the steps",
}


def arguments(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="anything that 'dpcalc calibrate --data' takes")
    parser.add_argument("--label", help="a table's column to predict")
    parser.add_argument("--out", type=Path, default=Path("short-calibration"), help="where results go")
    parser.add_argument("--epochs", type=int, default=20, help="the length of the planned job")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[1, 8])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[256, 1024])
    parser.add_argument("--lrs", type=float, nargs="+", default=[0.1, 0.3, 1, 3])
    parser.add_argument("--clips", type=float, nargs="+", default=[1, 4])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=-1, help="calibrations at once; by default one a core")
    return parser.parse_args(words)


def lengths(options, trials, size):
    """The calls that cover the grid. A count of steps is a tenth of the job at one batch size only."""
    if trials == "cut":
        return [
            {"steps": math.ceil(options.epochs * size / batch / 10), "batch_size": batch}
            for batch in options.batch_sizes
        ]
    epochs = Fraction(options.epochs, 10 if trials == "miniature" else 1)
    return [{"epochs": epochs, "batch_size": options.batch_sizes}]


def calibration(options, size, trials, epsilon, seed):
    """A line for each setting, from one seed's trials, as a user would run them."""
    started = time.process_time()
    results = [
        dpcalc.calibrate(
            options.data,
            label=options.label,
            **length,
            target_epochs=options.epochs,
            epsilon=epsilon,
            sigmas=[0],  # No level but the one that just meets the budget.
            lr=options.lrs,
            clip=options.clips,
            seed=seed,
            device="cpu",
            jobs=1,
        )
        for length in lengths(options, trials, size)
    ]
    seconds = round(time.process_time() - started, 2)
    picks = [result.rows[result.recommended.row] for result in results if result.recommended.row is not None]
    pick = max(picks, key=lambda row: row.val_accuracy, default=None)
    return [
        {"trials": trials, "epsilon": epsilon, "seed": seed}
        | {key: getattr(row, key) for key in (*SETTING, "sigma")}
        | {key: round(100 * (getattr(row, key) or 0), 2) for key in ("val_accuracy", "test_accuracy")}
        | {"picked": row is pick, "calibration_seconds": seconds}
        for result in results
        for row in result.rows
        if row.sigma
    ]


def against_full_length(lines):
    """Each line with its setting's true accuracy: the mean over seeds, at full length, on the test set."""
    full = lines[lines.trials == "full"].groupby(["epsilon", *SETTING]).test_accuracy.mean()
    lines = lines.join(full.rename("true"), on=["epsilon", *SETTING])
    return lines.assign(best=lines.groupby("epsilon").true.transform("max"))


def summary(lines):
    """In points of accuracy: what the picks lose, and how far their trials were from the truth."""
    picks = lines[lines.picked].eval("lost = best - true").eval("error = test_accuracy - true")
    table = picks.groupby(["epsilon", "trials"]).agg(
        best=("best", "first"),
        lost=("lost", "mean"),
        most_lost=("lost", "max"),
        forecast_error=("error", "mean"),
        seconds=("calibration_seconds", "mean"),
    )
    table["time_share"] = table.seconds / table.seconds.xs("full", level="trials")
    table["lost_at_random"] = table.best - lines.groupby(["epsilon", "trials"]).true.mean()
    return table.round(2)


def draw(lines, title, path):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, trials in zip(panels, ("cut", "miniature"), strict=True):
        own = lines[lines.trials == trials]
        points = own.groupby(["epsilon", *SETTING]).agg(
            {"test_accuracy": "mean", "true": "first", "picked": "any"}
        )
        for epsilon, part in points.groupby("epsilon"):
            axes.plot(part.true, part.test_accuracy, "o", markersize=4, label=f"epsilon {epsilon:g}")
        picked = points[points.picked]
        axes.plot(
            picked.true, picked.test_accuracy, "ko", fillstyle="none", markersize=9, label="recommended"
        )
        axes.axline((points.true.max(),) * 2, slope=1, color="0.7", linewidth=1, zorder=0)
        axes.set(title=TRIALS[trials], xlabel="test accuracy at full length, %")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"{title}:\ntest accuracy of the trial, %", parse_math=False)
    panels[1].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def report(lines, options):
    lines = against_full_length(lines)
    table = summary(lines)
    table.to_csv(options.out / "summary.csv")
    draw(lines, options.data.stem, options.out / "short-calibration.png")
    print(table.to_string())


def main(options):
    size = dpcalc.calibrate(
        options.data, label=options.label, sigmas=[1], steps=1, lr=0.4, device="cpu"
    ).train_size
    options.out.mkdir(parents=True, exist_ok=True)
    cases = product(TRIALS, options.epsilons, range(1, options.seeds + 1))
    lines = []
    for found in Parallel(options.jobs, return_as="generator")(
        delayed(calibration)(options, size, *case) for case in cases
    ):
        lines += found
        pd.DataFrame(lines).to_csv(options.out / "trials.csv", index=False)
    report(pd.DataFrame(lines), options)


if __name__ == "__main__":
    try:
        main(arguments())
    except dpcalc.DpcalcError as error:
        sys.exit(str(error))
