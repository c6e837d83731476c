"""`dpcalc calibrate`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.data_options import DATA_FLAGS
from dpcalc.cli.options import panel
from dpcalc.cli.output import Output

_MECHANISMS = ("dp-sgd", "input", "hidden", "weights", "gradients", "labels")
_MODELS = ("logistic", "mlp", "cnn-small", "cnn-medium", "cnn-large", "cnn1d")

_MODEL = panel(
    "The model",
    Option(
        name="model",
        metavar="NAME",
        choices=_MODELS,
        help=f"{', '.join(_MODELS)}, or package.module:factory. Default: cnn1d for windows, else mlp.",
    ),
    Option(name="hidden", metavar="LIST", help="The widths of the MLP's hidden layers. Default: 128."),
    Option(name="pca", metavar="COUNT", help="Project the inputs onto this many principal components."),
    Option(name="pca_sigma", help="The noise of the private PCA, which counts in epsilon. Default: 7."),
)

_NOISE = panel(
    "The noise",
    Option(
        name="mechanism",
        metavar="LIST",
        choices=_MECHANISMS,
        help=f"Any of {', '.join(_MECHANISMS)}. Only dp-sgd, the default, has an epsilon.",
    ),
    Option(
        name="sigmas", metavar="LIST", help="The noise levels. Default: 0.7 to 16 for dp-sgd, else 0.05 to 1."
    ),
    Option(name="clip", metavar="LIST", help="Clip norms, or auto for the median gradient norm. Default: 1."),
    Option(
        name="clipping",
        metavar="NAME",
        choices=("flat", "per-layer"),
        help="flat (the default), or per-layer to clip each layer at --clip.",
    ),
    Option(
        name="noise_layers",
        metavar="COUNT",
        help="How many noise layers hidden has. Default: one for each convolution or hidden layer.",
    ),
)

_TRIALS = panel(
    "The trials",
    Option(
        name="epochs",
        help="The work of each trial. Default: 5 to 30, and at least a tenth of --target-epochs.",
    ),
    Option(
        name="steps",
        metavar="COUNT",
        help="In place of --epochs: exactly this many steps, at the whole batch.",
    ),
    Option(name="until_spent", kind="switch", help="Train each level until --epsilon is used up."),
    Option(
        name="batch_size",
        metavar="LIST",
        help="Expected batch sizes. Default: near the root of N, at least 64, or 32 at a client.",
    ),
    Option(name="optimizer", metavar="NAME", choices=("sgd", "adam"), help="sgd (the default) or adam."),
    Option(name="momentum", help="The momentum of sgd. Default: 0."),
    Option(name="lr", metavar="LIST", help="Learning rates. Default: 0.4 (1 - momentum), or 0.005 for adam."),
    Option(name="lr_decay", help="Let the learning rate fall in a straight line to this share of --lr."),
    Option(name="decay_epochs", help="How long that fall takes. Default: the whole trial."),
    Option(name="seeds", metavar="COUNT", help="Trials for each level, to show the spread. Default: 1."),
    Option(name="seed", metavar="COUNT", help="The first seed, which also splits the data. Default: 0."),
    Option(
        name="device",
        metavar="NAME",
        choices=("auto", "cpu", "cuda"),
        help="auto (the default), cpu or cuda[:N].",
    ),
    Option(
        name="jobs", metavar="COUNT", help="Trials to run at once. Default: one a core, if the sweep is long."
    ),
    Option(
        name="engine",
        metavar="NAME",
        choices=("local", "ray"),
        help="local (the default), or ray for Ray tasks and Flower's simulation runtime.",
    ),
    Option(
        name="ray_address", metavar="HOST:PORT", help="Send the data to this Ray cluster, and train there."
    ),
)

_FEDERATION = panel(
    "A federation",
    Option(name="federated", kind="switch", help="Run each trial as a Flower federation, with FedAvg."),
    Option(name="clients", metavar="COUNT", help="How many clients share the data. Default: 3."),
    Option(
        name="partition",
        metavar="RULE",
        help="iid (the default), dirichlet:ALPHA to skew the classes, or column:NAME for a client a value.",
    ),
    Option(name="rounds", metavar="COUNT", help="The length of each trial. Default: 20."),
    Option(name="local_epochs", help="A client's passes over its data in one round. Default: 1."),
    Option(name="fraction", help="The share of the clients in a round. They take turns. Default: 1."),
    Option(
        name="stop_at_accuracy", help="Stop at this validation accuracy. Epsilon still covers all rounds."
    ),
    Option(name="target_rounds", metavar="COUNT", help="The rounds of the real job, which epsilon is for."),
    Option(
        name="level",
        metavar="NAME",
        choices=("record", "client"),
        help="record (the default) for DP-SGD in the clients, or client for noise at the server.",
    ),
    Option(name="per_client", kind="switch", help="Let each client sweep alone and pick its own sigma."),
)

_CHOICE = panel(
    "The choice",
    Option(name="epsilon", help="The budget. The least sigma that meets it joins the levels."),
    Option(name="delta", help="Default: 1e-5, or the largest power of ten below 1/N if that is smaller."),
    Option(
        name="target_epochs", help="The length of the real job. Epsilon is for it, and trials imitate it."
    ),
    Option(name="target_size", metavar="COUNT", help="The number of training examples in the real job."),
    Option(
        name="select",
        metavar="NAME",
        choices=("budget", "tolerance", "max-snr"),
        help="budget (the default with --epsilon), tolerance (the default without) or max-snr.",
    ),
    Option(
        name="max_drop",
        help="The accuracy that tolerance may give up. Default: 0.05, or less if one class dominates.",
    ),
)

_STUDY = panel(
    "Output",
    Option(name="out", kind="path", help="A folder for the trials, the tables and an HTML report. Resumes."),
    Option(
        name="feature_image", kind="path", help="The picture for a CNN's feature maps. Default: synthetic."
    ),
    Option(name="write_plan", kind="path", help="Write the recommended job as a plan for dpcalc check."),
    Option(name="force", kind="switch", help="Let --write-plan replace a file."),
)


@command(
    *DATA_FLAGS,
    *_MODEL,
    *_NOISE,
    *_TRIALS,
    *_FEDERATION,
    *_CHOICE,
    *_STUDY,
    examples=[
        "dpcalc calibrate",
        "dpcalc calibrate --data sensors.csv --label driver --seeds 3 --out study/",
        "dpcalc calibrate --epsilon 3 --target-epochs 40 --clip 0.5,1,auto",
        "dpcalc calibrate --federated --clients 3 --rounds 20 --write-plan privacy.toml",
    ],
    rank=90,
)
def run(output: Output, **options: Any) -> None:
    """Short trainings over noise levels: what each costs in accuracy, and a recommended sigma."""
    from dpcalc.cli.progress import progress_bar
    from dpcalc.report.calibration import as_one_table, calibration_report

    def show(result: Any) -> None:
        report = calibration_report(result)
        output.show(as_one_table(report, result) if output.format == "csv" else report)

    try:
        # Whatever a user's model prints must stay out of the result.
        with progress_bar("Trials") as progress, redirect_stdout(sys.stderr):
            result = dpcalc.calibrate(progress=progress, **options)
    except dpcalc.DpcalcError as error:
        if error.result is not None:
            show(error.result)
        raise
    show(result)
    if result.plan_file:
        output.tell(f"Wrote the recommended job to {result.plan_file}.")
    if "out" in options:
        output.tell(f"Saved the study in {options['out']}. Open report.html there.")
