"""The study of Jafarigol and Trafalis, "The Paradox of Noise" (2023).

The centralized part puts noise in five places, and then in the hidden layers of three CNNs. In the federated
part, three clients each pick the sigma of highest SNR and then train together.

    python examples/paradox.py FOLDER_OF_IDX_FILES --out paradox/
"""

import argparse
import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure

import dpcalc

MECHANISMS = ("hidden", "input", "weights", "gradients", "labels")
MODELS = ("cnn-small", "cnn-medium", "cnn-large")
PARTS = ("centralized", "federated")
MEASURES = ("test_accuracy", "test_loss", "snr_db", "pos", "poa")


def arguments(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="images, in any form that 'dpcalc calibrate' reads")
    parser.add_argument("--out", type=Path, default=Path("paradox"), help="where results go; a run resumes")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--levels", type=int, default=20, help="how many sigmas, at even steps up to 1")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--limit", type=int, help="use only this many images")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int)
    return parser.parse_args(words)


def sweep(options, name, /, **settings):
    return dpcalc.calibrate(
        options.data,
        **settings,
        sigmas=[level / options.levels for level in range(1, options.levels + 1)],
        select="max-snr",
        batch_size=64,
        lr=0.1,
        seeds=options.seeds,
        limit=options.limit,
        device=options.device,
        jobs=options.jobs,
        out=options.out / name,
    )


def measured(row):
    return {key: getattr(row, key) and round(getattr(row, key), 4) for key in MEASURES}


def centralized(options):
    rows = []
    for model in MODELS:
        mechanisms = MECHANISMS if model == MODELS[0] else "hidden"
        result = sweep(options, model, model=model, mechanism=mechanisms, epochs=options.epochs)
        rows += [
            {"model": model, "mechanism": row.mechanism, "sigma": row.sigma, **measured(row)}
            for row in result.rows
        ]
        best = result.recommended
        print(
            f"{model}: "
            + (best.reason if best.row is None else f"the highest SNR is at {result.rows[best.row].label}")
        )
    save(rows, options.out / "paradox.csv")
    draw_levels(rows, options.out / "paradox-levels.png")


def federated(options):
    settings = {"federated": True, "clients": 3, "rounds": options.rounds, "per_client": True}
    result = sweep(options, "federated", model=MODELS[0], mechanism="hidden", **settings)
    baseline, noisy = result.rows
    trainings = {
        "centralized, no noise": result.federation.centralized[0],
        "federated, no noise": baseline,
        "federated, each client's sigma": noisy,
    }
    rows = [{"training": name, "sigma": row.sigma, **measured(row)} for name, row in trainings.items()]
    rows[-1]["sigma"] = " ".join(f"{client.sigma:g}" for client in result.federation.rows)
    print(f"federated at sigmas {rows[-1]['sigma']}: test accuracy {noisy.test_accuracy:.1%}")
    save(rows, options.out / "paradox-federated.csv")
    draw_rounds(trainings, options.out / "paradox-federated.png")


def save(rows, path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def draw_levels(rows, path):
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    places, snr, pos, poa = figure.subplots(2, 2).flat

    def line(axes, key, model, mechanism, **style):
        own = [row for row in rows if row["model"] == model and row["mechanism"] in ("none", mechanism)]
        axes.plot([row["sigma"] for row in own], [row[key] for row in own], ".-", **style)

    for mechanism in MECHANISMS:
        line(places, "test_accuracy", MODELS[0], mechanism, label=mechanism)
    places.set(title=f"Test accuracy of {MODELS[0]}")
    places.yaxis.set_major_formatter("{x:.0%}")
    for axes, key, title in ((snr, "snr_db", "SNR in dB"), (pos, "pos", "PoS"), (poa, "poa", "PoA")):
        for model, color in zip(MODELS, ("C0", "C9", "black"), strict=True):
            line(axes, key, model, "hidden", label=model, color=color)
        axes.set(title=f"{title}, hidden noise")
    finish(figure, "sigma", {places: (0.62, 0.14), snr: "best"}, path)


def draw_rounds(trainings, path):
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    accuracy, loss = figure.subplots(1, 2)
    for name, row in trainings.items():
        accuracy.plot(row.curves.epochs, row.curves.val_accuracy, ".-", label=name)
        loss.plot(row.curves.epochs, row.curves.val_loss, ".-")
    accuracy.set(title="Validation accuracy")
    accuracy.yaxis.set_major_formatter("{x:.0%}")
    loss.set(title="Validation loss")
    for axes in (accuracy, loss):
        axes.locator_params("x", integer=True)
    finish(figure, "rounds, or epochs", {accuracy: "best"}, path)


def finish(figure, xlabel, legends, path):
    for axes in figure.axes:
        axes.set(xlabel=xlabel)
        axes.spines[["top", "right"]].set_visible(False)
    for axes, place in legends.items():
        axes.legend(frameon=False, fontsize="small", loc=place)
    figure.savefig(path, dpi=110)


def main(options):
    options.out.mkdir(parents=True, exist_ok=True)
    if "centralized" in options.parts:
        centralized(options)
    if "federated" in options.parts:
        federated(options)


if __name__ == "__main__":
    try:
        main(arguments())
    except dpcalc.DpcalcError as error:
        sys.exit(str(error))
