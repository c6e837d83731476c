"""The options of each command for one run."""

from functools import partial
from typing import Annotated, TypedDict

from dpcalc.options.kinds import PATH, SWITCH, Count, Exact, File, Flag, Number, Numbers, Real, Several
from dpcalc.options.option import Alias, Option
from dpcalc.options.run import (
    Accounting,
    Batch,
    DatasetSize,
    Delta,
    Gate,
    Length,
    Method,
    Noise,
    Q,
    Repeat,
    Sampling,
    Target,
    Tolerance,
    Training,
    Tuned,
    Unit,
    guarantee,
    run,
)
from dpcalc.runs import limits

_comparison = partial(Option, heading="The comparison")
_conversion = partial(Option, heading="A conversion, in place of a run")
_risk = partial(Option, heading="Attack risk")
_listed = partial(Several, distinct=True, most=1000)

_EPSILON = Real(limits.EPSILON)


class Junit(TypedDict):
    junit: Annotated[File, Option(PATH, "Also write the outcome to this file, as JUnit XML.")]


class EpsilonOptions(Training, Accounting, Gate, Tuned):
    pass


class DeltaOptions(Training, Unit, Method, Tolerance, Tuned, total=False):
    epsilon: Annotated[Number, guarantee(_EPSILON, "The epsilon at which to state delta.", required=True)]


class SigmaOptions(Target, DatasetSize, Q, Batch, Length, Sampling, Accounting, Tuned):
    pass


class EpochsOptions(Target, DatasetSize, Q, Batch, Noise, Sampling, Accounting, Tuned):
    pass


class BatchSizeOptions(Target, DatasetSize, Noise, Length, Sampling, Accounting, Tuned):
    pass


class CompareOptions(DatasetSize, Q, Batch, Noise, Sampling, Delta, Unit, Tolerance, Tuned, total=False):
    epochs: Annotated[
        Numbers, run(_listed(Exact(limits.EPOCHS)), "Lengths to compare at, in passes over the data.")
    ]
    steps: Annotated[Numbers, run(_listed(Count(limits.STEPS)), "Lengths to compare at, in noisy updates.")]
    epsilon: Annotated[
        Number, _comparison(_EPSILON, "Show the longest run that each method keeps inside this.")
    ]
    peers: Annotated[Flag, _comparison(SWITCH, "Add the cross-checks dp-accounting and prv-accountant.")]
    plot: Annotated[File, _comparison(PATH, "Draw epsilon against epochs, to a .png, .svg or .pdf file.")]


class GdpOptions(Training, Delta, Unit, Tolerance, Tuned, total=False):
    mu: Annotated[
        Numbers,
        _conversion(Several(Real(limits.MU)), "Convert this at `delta` or `epsilon`. Several compose."),
    ]
    epsilon: Annotated[
        Number, _conversion(_EPSILON, "Find the mu that meets this at `delta` or, with `mu`, the delta.")
    ]
    fpr: Annotated[
        Numbers, _risk(_listed(Real(limits.FPR)), "False-positive rates to show.", default="0.1%,1%,10%")
    ]
    plot: Annotated[File, _risk(PATH, "Draw the trade-off curve, to a .png, .svg or .pdf file.")]


class PlanOptions(Training, Accounting, Target, Repeat, Tuned, total=False):
    """One run and its budget, in place of a plan's file."""

    max_epsilon: Annotated[Number, Alias("epsilon")]


class InitOptions(PlanOptions, total=False):
    force: Annotated[Flag, Option(SWITCH, "Replace the file if it exists.")]


class TrialsOptions(Tuned, total=False):
    seed: Annotated[
        Number, Option(Count(limits.TRIALS_SEED), "For tests only.", default="one from the operating system")
    ]
