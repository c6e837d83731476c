"""The options of one run. They come in small groups, so that a command can leave out what it solves for."""

from functools import partial
from typing import Annotated, TypedDict

from dpcalc.accounting.methods import METHOD_NAMES
from dpcalc.options.kinds import (
    SWITCH,
    Choice,
    Count,
    Exact,
    Flag,
    NoiseLevel,
    Number,
    OrAuto,
    Rate,
    Real,
    Word,
)
from dpcalc.options.option import Alias, Option
from dpcalc.runs import limits
from dpcalc.runs.parsing import either
from dpcalc.runs.samplers import ADJACENCIES, SAMPLERS
from dpcalc.runs.tuning import SHAPES

run = partial(Option, heading="The run")
guarantee = partial(Option, heading="The guarantee")
accountant = partial(Option, heading="The accountant")
target = partial(Option, heading="The target (give one)")
tuning = partial(Option, heading="Tuning")

SIGMA_HELP = "The noise's standard deviation divided by the clip norm."


class DatasetSize(TypedDict, total=False):
    dataset_size: Annotated[Number, run(Count(limits.RECORDS), "Records in the training set.")]


class Q(TypedDict, total=False):
    q: Annotated[
        Number,
        run(Rate(limits.Q), "Sampling rate: the batch size over the data set's size, as 0.01 or 256/60000."),
    ]
    sample_rate: Annotated[Number, Alias("q")]


class Batch(TypedDict, total=False):
    batch_size: Annotated[
        Number,
        run(Count(limits.RECORDS), "The logical batch: after gradient accumulation, and over all devices."),
    ]
    drop_last: Annotated[
        Flag, run(SWITCH, "The loader that Opacus was given drops its last batch, which raises its rate.")
    ]


class Noise(TypedDict, total=False):
    sigma: Annotated[Number, run(NoiseLevel(limits.SIGMA), SIGMA_HELP)]
    noise_multiplier: Annotated[Number, Alias("sigma")]


class Length(TypedDict, total=False):
    epochs: Annotated[Number, run(Exact(limits.EPOCHS), "Length of the run, in passes over the data.")]
    steps: Annotated[Number, run(Count(limits.STEPS), "Length of the run, in noisy updates.")]


class Sampling(TypedDict, total=False):
    sampling: Annotated[
        Word, run(Choice(SAMPLERS), f"How the loader draws batches: {either(SAMPLERS)}.", default="poisson")
    ]
    max_batch_size: Annotated[
        Number,
        run(
            OrAuto(Count(limits.RECORDS)),
            "Where truncated sampling cuts a batch, or auto: the least cap that adds under 1% to epsilon.",
        ),
    ]


_delta = partial(
    guarantee,
    help="Keep it well below 1/N, for N records.",
    default="1e-5, or the largest power of ten below 1/N if that is smaller",
)


class Delta(TypedDict, total=False):
    delta: Annotated[Number, _delta(Real(limits.DELTA))]


class _DeltaOrZero(TypedDict, total=False):
    """For a question that a run with a pure guarantee can be asked."""

    delta: Annotated[Number, _delta(Real(limits.STATED_DELTA))]


class _Adjacency(TypedDict, total=False):
    adjacency: Annotated[
        Word,
        guarantee(
            Choice(ADJACENCIES),
            f"How neighbouring data sets differ: {either(ADJACENCIES)}.",
            default="the usual one for the sampling",
        ),
    ]


class GroupSize(TypedDict, total=False):
    group_size: Annotated[
        Number, guarantee(Count(limits.GROUP_SIZE), "Records per protected person.", default="1")
    ]


class Unit(_Adjacency, GroupSize):
    pass


class Method(TypedDict, total=False):
    method: Annotated[
        Word,
        accountant(Choice(METHOD_NAMES), f"One of {', '.join(METHOD_NAMES)}.", default="pld, the tightest"),
    ]


class Tolerance(TypedDict, total=False):
    tolerance: Annotated[
        Number,
        accountant(
            Real(limits.TOLERANCE), "Largest relative width of the interval around epsilon.", default="5e-4"
        ),
    ]


class Target(TypedDict, total=False):
    epsilon: Annotated[Number, target(Real(limits.EPSILON), "The most epsilon to spend, at `delta`.")]
    mu: Annotated[Number, target(Real(limits.MU), "The largest mu, in Gaussian differential privacy.")]
    advantage: Annotated[
        Number,
        target(
            Real(limits.ADVANTAGE), "The most that an attacker's true-positive rate may exceed its false one."
        ),
    ]


class Gate(TypedDict, total=False):
    max_epsilon: Annotated[
        Number, Option(Real(limits.EPSILON), "Exit with 1 unless epsilon is proven to be at most this.")
    ]


class Repeat(TypedDict, total=False):
    repeat: Annotated[
        Number,
        Option(Count(limits.REPEAT), "How many times it runs, as in a hyperparameter grid.", default="1"),
    ]


class Tuned(TypedDict, total=False):
    tuning_trials: Annotated[
        Number,
        tuning(
            Real(limits.TUNING_TRIALS), "Count the best of a random number of trials, so many on average."
        ),
    ]
    tuning_distribution: Annotated[
        Word, tuning(Choice(SHAPES), f"The law of that number: {either(SHAPES)}.", default="logarithmic")
    ]


class Training(DatasetSize, Q, Batch, Noise, Length, Sampling):
    """All that describes one stage of DP-SGD."""


class Accounting(_DeltaOrZero, Unit, Method, Tolerance):
    """All that holds for a run's stages together."""
