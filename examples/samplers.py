"""What is each way of drawing batches worth in accuracy, at the same budget?

python examples/samplers.py FOLDER_OF_IDX_FILES
"""

import argparse
import sys

import dpcalc

CHOICES = {"mechanism": "dp-sgd,dp-ftrl", "sampling": "poisson,balls-in-bins,shuffle,cyclic,fixed-order"}


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", help="anything that 'dpcalc calibrate --data' takes")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[2])
    parser.add_argument("--hidden", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    options = vars(parser.parse_args(words))
    print("| Epsilon | Training | Sigma | Rate | Test accuracy, % |\n|--:|---|--:|--:|--:|")
    for epsilon in options.pop("epsilons"):
        for row in dpcalc.calibrate(**options, **CHOICES, epsilon=epsilon, device="cpu").rows:
            spread = "" if row.spread.test_accuracy is None else f" ± {100 * row.spread.test_accuracy:.1f}"
            accuracy = "diverged" if row.diverged else f"{100 * row.test_accuracy:.1f}{spread}"
            print(f"| {epsilon:g} | {row.series} | {row.sigma:.3g} | {row.lr:g} | {accuracy} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except dpcalc.DpcalcError as error:
        sys.exit(str(error))
