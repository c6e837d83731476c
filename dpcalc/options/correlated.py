"""The options of training with correlated noise."""

from functools import partial
from typing import Annotated, TypedDict

from dpcalc.options.kinds import (
    PATH,
    Choice,
    Count,
    Exact,
    File,
    NoiseLevel,
    Number,
    Numbers,
    Real,
    Several,
    Word,
)
from dpcalc.options.option import Alias, Option
from dpcalc.options.run import DatasetSize, Delta, Target, Tolerance, run
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CYCLIC, FIXED_ORDER

_design = partial(Option, heading="The design")

_ORDER = Choice((FIXED_ORDER, CYCLIC))


class Correlation(TypedDict, total=False):
    """The matrix C, which `runs.dp_ftrl.describe_column` reads."""

    coefficients: Annotated[
        Numbers,
        run(
            Several(Real(limits.COEFFICIENT)),
            "The first column of the matrix C, whose inverse correlates the noise. It is never normalised.",
        ),
    ]
    buffer_decays: Annotated[
        Numbers,
        run(
            Several(Real(limits.BUFFER_DECAY), most=limits.MOST_BUFFERS),
            "For a BLT in place of `coefficients`: the decay of each buffer.",
        ),
    ]
    output_scales: Annotated[
        Numbers,
        run(
            Several(Real(limits.OUTPUT_SCALE), most=limits.MOST_BUFFERS),
            "For a BLT: the weight of each buffer.",
        ),
    ]


class CorrelatedTraining(Correlation, DatasetSize, total=False):
    """All that describes one dp-ftrl stage."""

    sigma: Annotated[
        Number,
        run(
            NoiseLevel(limits.SIGMA),
            "The noise's standard deviation before it is correlated, divided by the clip norm.",
            required=True,
        ),
    ]
    noise_multiplier: Annotated[Number, Alias("sigma")]
    steps: Annotated[
        Number, run(Count(limits.CORRELATED_STEPS), "Length of the run, in noisy updates.", required=True)
    ]
    sampling: Annotated[
        Word, run(_ORDER, "How batches are made: fixed-order or cyclic.", default=FIXED_ORDER)
    ]
    batch_size: Annotated[Number, run(Count(limits.RECORDS), "Under cyclic sampling, the expected batch.")]
    min_separation: Annotated[
        Number,
        run(Count(limits.STEPS), "The least j - i, for steps i < j that read one record.", default="1"),
    ]
    participations: Annotated[
        Number,
        run(Count(limits.STEPS), "The most steps that read one record.", default="as many as fit"),
    ]


class FtrlOptions(Target, Delta, Tolerance, total=False):
    dataset_size: Annotated[Number, run(Count(limits.RECORDS), "Records in the training set.", required=True)]
    batch_size: Annotated[Number, run(Count(limits.RECORDS), "The logical batch.", required=True)]
    epochs: Annotated[Number, run(Exact(limits.EPOCHS), "Length of the run, in passes over the data.")]
    steps: Annotated[Number, run(Count(limits.CORRELATED_STEPS), "Length of the run, in noisy updates.")]
    sampling: Annotated[
        Word, _design(_ORDER, "Design only for fixed-order or for cyclic batches.", default="both")
    ]
    strategy: Annotated[
        Word, _design(Choice(("banded", "blt")), "Design only banded or blt.", default="both")
    ]
    max_bands: Annotated[
        Number,
        _design(
            Count(limits.CORRELATED_STEPS),
            "The most bands. Each after the first takes the memory of one gradient.",
            default="the batches in an epoch",
        ),
    ]
    max_buffers: Annotated[
        Number,
        _design(
            Count(limits.DESIGNED_BUFFERS),
            "The most buffers of the BLT. Each takes the memory of one gradient.",
            default="4",
        ),
    ]
    out: Annotated[File, _design(PATH, "Write the best correlated strategy to this JSON file.")]
