"""The options of a calibration. Their defaults are those of `calibration.settings`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypedDict, get_args

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.options.data import DataOptions
from dpcalc.options.federation import LEVEL
from dpcalc.options.kinds import (
    PATH,
    SWITCH,
    Choice,
    Count,
    Exact,
    File,
    Flag,
    Kind,
    Number,
    Numbers,
    OrAuto,
    Real,
    Several,
    Word,
    Words,
)
from dpcalc.options.option import Option
from dpcalc.options.run import Delta, GroupSize
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CYCLIC, FIXED_ORDER
from dpcalc.runs.limits import Limit
from dpcalc.runs.parsing import shown
from dpcalc.runs.samplers import SAMPLERS

Mechanism = Literal["dp-sgd", "dp-ftrl", "input", "hidden", "weights", "gradients", "labels"]
PRIVATE = ("dp-sgd", "dp-ftrl")
"""The mechanisms that have an epsilon."""
Clipping = Literal["flat", "per-layer"]
Optimizer = Literal["sgd", "adam"]
Rule = Literal["budget", "tolerance", "max-snr"]

HUGGING_FACE = "hf:"
"""Starts the name or the folder of a pretrained model."""
ROUNDS = Limit(least=1, most=10_000)
_MODELS = ("logistic", "mlp", "cnn-small", "cnn-medium", "cnn-large", "cnn1d")
_METRICS = ("accuracy", "balanced-accuracy", "auc", "f1", "r2", "loss")
_ALPHA = Limit(least=1e-3, most=1e6, advice="Write dirichlet:0.5; a smaller number skews the classes more.")


@dataclass(frozen=True, kw_only=True)
class Partition:
    """How the examples are dealt out to the clients."""

    kind: Literal["iid", "dirichlet", "column"] = "iid"
    alpha: float = 0.0
    column: str = ""
    """Empty where the groups come with the data."""

    def __str__(self) -> str:
        detail = rounding.exact(self.alpha) if self.alpha else self.column
        return f"{self.kind}:{detail}" if detail else self.kind


def read_partition(name: str, value: object) -> Partition:
    """Read iid, dirichlet:ALPHA or column:NAME.

    >>> str(read_partition("partition", "Dirichlet: 1/2"))
    'dirichlet:0.5'
    """
    kind, _, detail = (part.strip() for part in str(value).partition(":"))
    match kind.lower(), detail:
        case "iid", "":
            return Partition()
        case "dirichlet", alpha if alpha:
            return Partition(kind="dirichlet", alpha=_ALPHA.number(name, alpha))
        case "column", column:
            return Partition(kind="column", column=column)
    raise InputError(f"`{name}` must be iid, dirichlet:ALPHA or column:NAME, not {shown(value)}.")


def _read_model(name: str, value: object) -> object:
    if isinstance(value, str):
        return value.strip() if ":" in value else value.strip().lower().replace("_", "-")
    if not callable(value):
        raise InputError(f"`{name}` must be a name, or a function that returns a model, not {shown(value)}.")
    return value


def _read_backbone(name: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip().startswith(HUGGING_FACE):
        raise InputError(f"`{name}` must be hf:NAME, for a Hugging Face model or folder, not {shown(value)}.")
    return value.strip()


def _read_address(name: str, value: object) -> str:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", str(value).strip())
    if not found or not 0 < int(found[1]) < 65536:
        raise InputError(f"`{name}` must be the head node's HOST:PORT, as 10.0.0.1:6379, not {shown(value)}.")
    return found[0]


_POSITIVE = Real(Limit(least=1e-30, most=1e30))
_SHARE = Real(Limit(least=0, most=1, advice="Write five percent as 0.05 or 5%."))
_FEW = Count(Limit(least=1, most=1000))
_WIDTH = Count(Limit(least=1, most=100_000))
_EPOCHS = Exact(limits.EPOCHS)
_DEVICE = Kind(lambda _, value: str(value).strip().lower(), "NAME", ("auto", "cpu", "cuda"))

_each = partial(Several, distinct=True)
_model = partial(Option, heading="The model")
_noise = partial(Option, heading="The noise")
_trials = partial(Option, heading="The trials")
_federation = partial(Option, heading="A federation")
_choice = partial(Option, heading="The choice")
_output = partial(Option, heading="Output")


class _TrialOptions(TypedDict, total=False):
    model: Annotated[
        Word | Callable[[], object],
        _model(
            Kind(_read_model, "NAME", _MODELS),
            f"{', '.join(_MODELS)}, package.module:factory, or hf:NAME from Hugging Face.",
            default="cnn1d for windows, logistic on a `backbone`, else mlp",
        ),
    ]
    lora: Annotated[
        Number,
        _model(
            Count(Limit(least=1, most=1024), "RANK"), "Freeze an hf: model, and train adapters of this rank."
        ),
    ]
    backbone: Annotated[
        Word,
        _model(
            Kind(_read_backbone, "hf:NAME"),
            "A frozen encoder of text or images. Trials train on its features.",
        ),
    ]
    hidden: Annotated[
        Numbers, _model(Several(_WIDTH), "The widths of the MLP's hidden layers.", default="128")
    ]
    pca: Annotated[Number, _model(_WIDTH, "Project the inputs onto this many principal components.")]
    pca_sigma: Annotated[
        Number,
        _model(Real(limits.SIGMA), "The noise of the private PCA, which counts in epsilon.", default="7"),
    ]
    mechanism: Annotated[
        Words,
        _noise(
            _each(Choice(get_args(Mechanism))),
            f"Any of {', '.join(get_args(Mechanism))}. Only the first two have an epsilon.",
            default="dp-sgd",
        ),
    ]
    sampling: Annotated[
        Words,
        _noise(
            _each(Choice((*SAMPLERS, FIXED_ORDER, CYCLIC))),
            f"How batches are drawn: any of {', '.join(SAMPLERS)}; for dp-ftrl, {FIXED_ORDER} or {CYCLIC}.",
            default=f"poisson, or {FIXED_ORDER} for dp-ftrl",
        ),
    ]
    max_batch_size: Annotated[
        Number,
        _noise(
            Count(limits.RECORDS), "Where truncated sampling cuts a batch.", default="far above the batch"
        ),
    ]
    sigmas: Annotated[
        Numbers,
        _noise(
            _each(Real(Limit(least=0, most=1e6))),
            "The noise levels.",
            default="0.7 to 16 with an epsilon, else 0.05 to 1",
        ),
    ]
    clip: Annotated[
        Numbers,
        _noise(_each(OrAuto(_POSITIVE)), "Clip norms, or auto for the median gradient norm.", default="1"),
    ]
    clipping: Annotated[
        Word,
        _noise(
            Choice(get_args(Clipping)), "flat, or per-layer to clip each layer at `clip`.", default="flat"
        ),
    ]
    noise_layers: Annotated[
        Number,
        _noise(_FEW, "How many noise layers hidden has.", default="one for each convolution or hidden layer"),
    ]
    epochs: Annotated[
        Number,
        _trials(
            _EPOCHS,
            "The work of each trial.",
            default="5 to 30, or 3 for an hf: model, and at least a tenth of `target_epochs`",
        ),
    ]
    steps: Annotated[
        Number,
        _trials(Count(limits.STEPS), "In place of `epochs`: exactly this many steps, at the whole batch."),
    ]
    until_spent: Annotated[Flag, _trials(SWITCH, "Train each level until `epsilon` is used up.")]
    batch_size: Annotated[
        Numbers,
        _trials(
            _each(Count(limits.RECORDS)),
            "Expected batch sizes.",
            default="near the root of N, at least 64, or 32 at a client",
        ),
    ]
    optimizer: Annotated[
        Word, _trials(Choice(get_args(Optimizer)), "sgd or adam.", default="sgd, or adam for an hf: model")
    ]
    momentum: Annotated[
        Number, _trials(Real(Limit(least=0, most=1, below=True)), "The momentum of sgd.", default="0")
    ]
    lr: Annotated[
        Numbers,
        _trials(
            OrAuto(_each(_POSITIVE), auto=()),
            "Learning rates, or auto to find the best for each level.",
            default="auto",
        ),
    ]
    lr_decay: Annotated[
        Number, _trials(_SHARE, "Let the learning rate fall in a straight line to this share of `lr`.")
    ]
    decay_epochs: Annotated[Number, _trials(_EPOCHS, "How long that fall takes.", default="the whole trial")]
    class_weight: Annotated[Word, _trials(Choice(("balanced",)), "balanced, to weigh the classes alike.")]
    seeds: Annotated[
        Number,
        _trials(
            Count(Limit(least=1, most=1000, advice="It is a count; `seed` is the first.")),
            "Trials for each level, to show the spread.",
            default="1",
        ),
    ]
    seed: Annotated[
        Number,
        _trials(Count(Limit(least=0, most=1e15)), "The first seed, which also splits the data.", default="0"),
    ]
    device: Annotated[Word, _trials(_DEVICE, "auto, cpu or cuda[:N].", default="auto")]
    jobs: Annotated[
        Number,
        _trials(
            OrAuto(_FEW, auto=None), "Trials to run at once.", default="one a core, if the sweep is long"
        ),
    ]
    engine: Annotated[
        Word,
        _trials(
            Choice(("local", "ray")),
            "local, or ray for Ray tasks and Flower's simulation runtime.",
            default="local",
        ),
    ]
    ray_address: Annotated[
        Word, _trials(Kind(_read_address, "HOST:PORT"), "Send the data to this Ray cluster, and train there.")
    ]
    federated: Annotated[Flag, _federation(SWITCH, "Run each trial as a Flower federation, with FedAvg.")]


class FederatedSweepOptions(TypedDict, total=False):
    """Those that need `federated`."""

    clients: Annotated[
        Number,
        _federation(
            Count(Limit(least=1, most=limits.MOST_LISTED_CLIENTS)),
            "How many clients share the data.",
            default="3",
        ),
    ]
    partition: Annotated[
        Word,
        _federation(
            Kind(read_partition, "RULE"),
            "iid, dirichlet:ALPHA to skew the classes, or column:NAME for a client a value.",
            default="iid",
        ),
    ]
    rounds: Annotated[Number, _federation(Count(ROUNDS), "The length of each trial.", default="20")]
    local_epochs: Annotated[
        Number,
        _federation(
            Exact(Limit(least=0, most=10_000, above=True)),
            "A client's passes over its data in one round.",
            default="1",
        ),
    ]
    fraction: Annotated[
        Number,
        _federation(
            Exact(limits.FRACTION), "The share of the clients in a round. They take turns.", default="1"
        ),
    ]
    stop_at_accuracy: Annotated[
        Number,
        _federation(
            Real(Limit(least=0, most=1, above=True, advice="Write ninety percent as 0.9 or 90%.")),
            "Stop at this validation accuracy. Epsilon still covers all rounds.",
        ),
    ]
    target_rounds: Annotated[
        Number, _federation(Count(limits.STEPS), "The rounds of the real job, which epsilon is for.")
    ]
    level: Annotated[
        Word,
        _federation(
            LEVEL, "record for DP-SGD in the clients, or client for noise at the server.", default="record"
        ),
    ]
    per_client: Annotated[Flag, _federation(SWITCH, "Let each client sweep alone and pick its own sigma.")]


class CalibrateOptions(DataOptions, _TrialOptions, FederatedSweepOptions, Delta, GroupSize, total=False):
    epsilon: Annotated[
        Number,
        _choice(
            Real(Limit(least=0, most=1e20, above=True)),
            "The budget. The trials then look for the best recipe that meets it.",
        ),
    ]
    target_epochs: Annotated[
        Number, _choice(_EPOCHS, "The length of the real job. Epsilon is for it, and trials imitate it.")
    ]
    target_size: Annotated[
        Number, _choice(Count(limits.RECORDS), "The number of training examples in the real job.")
    ]
    metric: Annotated[
        Word,
        _choice(
            Choice(_METRICS),
            f"The score: {', '.join(_METRICS)}.",
            default="the one that suits the labels",
        ),
    ]
    select: Annotated[
        Word,
        _choice(
            Choice(get_args(Rule)),
            "budget, tolerance or max-snr.",
            default="budget with `epsilon`, else tolerance",
        ),
    ]
    max_drop: Annotated[
        Number,
        _choice(
            _SHARE, "The score that tolerance may give up.", default="0.05, or less where little is learnt"
        ),
    ]
    out: Annotated[File, _output(PATH, "A folder for the trials, the tables and an HTML report. Resumes.")]
    feature_image: Annotated[
        File, _output(PATH, "The picture for a CNN's feature maps.", default="synthetic")
    ]
    write_plan: Annotated[File, _output(PATH, "Write the recommended job as a plan for dpcalc check.")]
    force: Annotated[Flag, _output(SWITCH, "Let `write_plan` replace a file.")]
