"""The options of training with correlated noise."""

from typing import Annotated, TypedDict

from dpcalc.options.kinds import Choice, Count, NoiseLevel, Number, Numbers, Real, Several, Word
from dpcalc.options.option import Alias
from dpcalc.options.run import DatasetSize, run
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CYCLIC, FIXED_ORDER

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
