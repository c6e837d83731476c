"""Trials that stand for a longer job.

A job that is merely cut short has neither learnt as much nor gathered as much noise, so it favours large
steps. A miniature keeps the job's steps and its ratio of sigma to batch size, and shrinks both (Sander, Stock
and Sablayrolles, "TAN Without a Burn").
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from dpcalc.calibration.jobs import CentralJob
from dpcalc.calibration.levels import Sweep

# Below these, the batches' own noise takes over, and a step hardly gets cheaper.
LEAST_SHARE = Fraction(1, 10)
_LEAST_BATCH = 4


def fitted(short: CentralJob, planned: CentralJob, batch_size: int) -> CentralJob:
    """As much of `planned` as can be imitated with the examples that `short` draws."""
    afforded, steps = short.training.steps, planned.training.steps
    share = min(max(Fraction(afforded, steps), _least_share(batch_size)), Fraction(1))
    return replace(
        short.of_length(min(math.ceil(afforded / share), steps)),
        share=Fraction(math.ceil(batch_size * share), batch_size),
    )


def remarks(sweep: Sweep, size: int) -> Iterator[str]:
    """How the trials, on `size` examples, differ from the planned job."""
    central = [
        (level.trial, level.planned.stages[0].steps) for level in sweep.levels if not level.trial.rounds
    ]
    if shrunk := sorted({(trial.drawn_batch, trial.batch_size) for trial, _ in central if trial.drawn_batch}):
        batches = ", ".join(f"{drawn:,} for {whole:,}" for drawn, whole in shrunk)
        yield (
            f"The trials are miniatures of that job, with a smaller batch ({batches}) and the same noise on "
            "the mean gradient. So they are far less private than it is, and the baseline may fall short."
        )
    if cut := [(trial, steps) for trial, steps in central if trial.steps < steps]:
        needed = max(_epochs_for(steps, trial.batch_size, size) for trial, steps in cut)
        trial, steps = cut[0]
        yield (
            f"Warning: a trial takes only {trial.steps:,} of the job's {steps:,} steps, which misjudges its "
            f"accuracy and favours a high `lr` and `clip`. With `epochs` {needed} it takes all."
        )


def _epochs_for(steps: int, batch_size: int, size: int) -> int:
    """The fewest with which a miniature takes all the `steps`. Epochs round up to whole steps."""
    return (math.ceil(steps * _least_share(batch_size)) - 1) * batch_size // size + 1


def _least_share(batch_size: int) -> Fraction:
    return min(max(LEAST_SHARE, Fraction(_LEAST_BATCH, batch_size)), Fraction(1))
