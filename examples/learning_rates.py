"""Compare the rate that `calibrate` finds for each level with a dense grid of rates, on five small data sets.

python examples/learning_rates.py
"""

import argparse
import statistics

import numpy as np
from sklearn import datasets

import dpcalc

# From 0.00625 to 6.4, a factor of 1.41 apart.
GRID = [float(f"{0.4 * 2 ** (rung / 2):.3g}") for rung in range(-12, 9)]


def rare_label():
    return datasets.make_classification(
        6000, 20, n_informative=6, weights=[0.94], class_sep=0.7, random_state=0
    )


def waves(count=900, length=16):
    """Windows of three noisy sensors. The class is the frequency, and the phase is random."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=count)
    angles = (0.4 + 0.4 * labels[:, None, None]) * np.arange(length) + rng.uniform(0, 7, (count, 3, 1))
    return np.sin(angles) + rng.normal(0, 0.7, angles.shape), labels


DATA = {
    "digits": dict,
    "rare-label": lambda: {"data": rare_label()},
    "breast-cancer": lambda: {"data": datasets.load_breast_cancer(return_X_y=True)},
    "diabetes": lambda: {"data": datasets.load_diabetes(return_X_y=True), "task": "regression"},
    "waves": lambda: {"data": waves(), "layout": "ncl"},
}


def shortfalls(row, grid):
    """In points: on validation, on test against validation's pick, and against the best on test."""
    tried = [other for other in grid.rows if other.sigma == row.sigma and not other.diverged]
    best = max(tried, key=lambda other: (other.val_score, -other.curves.val_loss[-1]))
    luckiest = max(other.test_score for other in tried)
    gaps = best.val_score - row.val_score, best.test_score - row.test_score, luckiest - row.test_score
    return [100 * gap for gap in gaps]


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--sigmas", help="the levels; by default, those of calibrate")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args(words)
    print("| Data | Score | Trials a level | Validation | Test | Best on test |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.data:
        settings = DATA[name]() | {"sigmas": options.sigmas, "epochs": options.epochs, "jobs": options.jobs}
        counts = []
        found = dpcalc.calibrate(**settings, progress=lambda done, _, counts=counts: counts.append(done))
        grid = dpcalc.calibrate(**settings, lr=GRID)
        gaps = [
            statistics.fmean(each)
            for each in zip(*(shortfalls(row, grid) for row in found.rows), strict=True)
        ]
        cells = " | ".join(f"{gap:z.1f}" for gap in (counts[-1] / len(found.rows), *gaps))
        print(f"| {name} | `{found.metric}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
