"""The batch and the length of the planned job, and of the trial that stands for it.

A job that is merely cut short has neither learnt as much nor gathered as much noise, so it favours large
steps. A miniature keeps the job's steps and its ratio of sigma to batch size, and shrinks both (Sander, Stock
and Sablayrolles, "TAN Without a Burn").
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import product

from dpcalc.calibration import accounting
from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.calibration.jobs import Candidate, Job, Sweep
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Rounds, Trial
from dpcalc.errors import InputError
from dpcalc.runs.run import default_delta

# Below these, a miniature's batches have too much noise of their own, and a step hardly gets cheaper.
_LEAST_SHARE = Fraction(1, 10)
_LEAST_BATCH = 4
# A batch above the data's size leaves a few epochs only a handful of steps.
_LEAST_STEPS_ON_A_SMALL_PROXY = 500


def outlines(settings: Settings, sizes: tuple[int, ...]) -> list[Candidate]:
    """A candidate for each batch size and sampling, on holders of these `sizes`, without noise or a rate."""
    total, federation = sum(sizes), settings.federation
    # `target_size` is shared out as the data is, rounded down.
    planned_sizes = tuple(max(size * (settings.target_size or total) // total, 1) for size in sizes)
    protected = len(sizes) if settings.protects_clients else sum(planned_sizes)
    delta = settings.delta or default_delta(protected)
    if settings.group_size > sum(planned_sizes):
        raise InputError(
            f"Epsilon is to protect {settings.group_size:,} examples together, but the job has only "
            f"{sum(planned_sizes):,}. Give its real size as `target_size`."
        )
    found = []
    batch_sizes = settings.batch_size or (_default_batch(sizes, max(planned_sizes)),)
    for batch_size, sampling in product(batch_sizes, settings.samplings):
        recipe = {
            name: getattr(settings, name) for name in ("seed", "optimizer", "momentum", "lr_decay", "pca")
        }
        cap = settings.max_batch_size if sampling == "truncated" else None
        tried = Job(
            trial=Trial(
                steps=0, batch_size=batch_size, lr=0, sampling=sampling, max_batch_size=cap, **recipe
            ),
            sizes=sizes,
            delta=delta,
            group_size=settings.group_size,
        )
        planned = replace(tried, sizes=planned_sizes)
        if federation:
            planned = _in_rounds(planned, federation, federation.target_rounds or federation.rounds)
            found.append(Candidate(tried=_in_rounds(tried, federation, federation.rounds), planned=planned))
        else:
            found.append(_in_steps(tried, planned, settings))
    return found


def remarks(sweep: Sweep, size: int) -> Iterator[str]:
    """How the trials, on `size` examples, differ from the planned job."""
    central = [(each.trial, each.planned.trial.steps) for each in sweep.candidates if not each.trial.rounds]
    noisy = [trial for trial, _ in central if trial.mechanism != "none"]
    if shrunk := sorted({(trial.drawn_batch, trial.batch_size) for trial in noisy if trial.drawn_batch}):
        batches = ", ".join(f"{drawn:,} for {whole:,}" for drawn, whole in shrunk)
        yield (
            f"The trials are miniatures of that job, with a smaller batch ({batches}) and the same noise on "
            "the mean gradient. So they are far less private than it is."
        )
    unclipped = [trial for trial, _ in central if not trial.is_private]
    if any((trial.drawn_batch or size) < size for trial in unclipped):
        yield (
            "Warning: on such batches, a row that clips nothing can score several points below its job. "
            "Raise `epochs` or, for the baseline, leave `lr` out."
        )
    if cut := [(trial, steps) for trial, steps in central if trial.steps < steps]:
        needed = max(_epochs_for(steps, trial.batch_size, size) for trial, steps in cut)
        trial, steps = cut[0]
        yield (
            f"Warning: a trial takes only {trial.steps:,} of the job's {steps:,} steps, which misjudges its "
            f"score and favours a high `lr` and `clip`. With `epochs` {needed} it takes all."
        )


def near_root(size: int) -> int:
    """The power of two nearest to the root of `size`, which is the batch that Abadi et al. advise."""
    return 1 << round(math.log2(size) / 2)


def _default_batch(sizes: tuple[int, ...], most: int) -> int:
    mean = sum(sizes) // len(sizes)
    # A round averages several clients' batches, so each can be smaller, which leaves more steps.
    least = 64 if len(sizes) == 1 else 32
    return min(max(least, near_root(mean)), mean, most)


def _in_steps(tried: Job, planned: Job, settings: Settings) -> Candidate:
    (size,), (planned_size,), batch_size = tried.sizes, planned.sizes, tried.trial.batch_size
    if batch_size > planned_size:
        raise InputError(
            f"`batch_size` {batch_size:,} is above the {planned_size:,} training examples of the job. "
            "Lower it, or give the job's real size as `target_size`."
        )
    # Small data needs more passes for as many steps.
    usual = 3 if settings.fine_tunes else min(max(40_000 // size, 5), 30)
    epochs = settings.epochs or max(Fraction(usual), (settings.target_epochs or 0) * _LEAST_SHARE)
    if settings.target_epochs:
        steps = accounting.steps_of(planned.trial, planned_size, epochs=settings.target_epochs, steps=None)
    else:
        steps = accounting.steps_of(planned.trial, planned_size, epochs=epochs, steps=settings.steps)
    if settings.steps:
        tried = tried.changed(steps=settings.steps, drawn_batch=size if size < batch_size else None)
    else:
        afforded = math.ceil(epochs * accounting.epoch_steps(tried.trial, size))
        if size < batch_size and not settings.epochs:
            afforded = max(
                afforded, math.ceil(_LEAST_STEPS_ON_A_SMALL_PROXY * _least_share(batch_size, size))
            )
        tried = _miniature(tried.of_length(afforded), steps)
    return Candidate(tried=tried, planned=planned.of_length(steps))


def _miniature(short: Job, steps: int) -> Job:
    """As many of the `steps` as can be imitated with the examples that `short` draws."""
    afforded, batch_size, (size,) = short.trial.steps, short.trial.batch_size, short.sizes
    share = max(Fraction(afforded, steps), _least_share(batch_size, size))
    share = min(share, Fraction(min(size, batch_size), batch_size))
    drawn = math.ceil(batch_size * share)
    return short.changed(
        steps=min(math.ceil(afforded / share), steps), drawn_batch=drawn if drawn < batch_size else None
    )


def _epochs_for(steps: int, batch_size: int, size: int) -> int:
    """The fewest with which a miniature takes all the `steps`. Epochs round up to whole steps."""
    return (math.ceil(steps * _least_share(batch_size, size)) - 1) * batch_size // size + 1


def _least_share(batch_size: int, size: int) -> Fraction:
    """Of the batch. No step can draw more than the `size` examples that there are."""
    return (
        min(max(_LEAST_SHARE * batch_size, Fraction(_LEAST_BATCH)), Fraction(min(size, batch_size)))
        / batch_size
    )


def _in_rounds(job: Job, settings: FederationSettings, count: int) -> Job:
    clients, batch_size = len(job.sizes), job.trial.batch_size
    if batch_size > max(job.sizes):
        raise InputError(
            f"`batch_size` {batch_size:,} is above the {max(job.sizes):,} training examples of the largest "
            "client. Lower it, or use fewer `clients`."
        )
    rounds = Rounds(
        count=count,
        clients=clients,
        per_round=accounting.per_round(settings, job.sizes, batch_size, count),
        local_epochs=str(settings.local_epochs),
        level=settings.level,
        stop_at_accuracy=settings.stop_at_accuracy,
    )
    if not rounds.turns(clients - 1):
        raise InputError(
            f"With {rounds.per_round:,} of {clients:,} clients in a round, some would never train. "
            f"Raise `fraction`, or give {math.ceil(clients / rounds.per_round):,} `rounds` or more."
        )
    partition = f"{settings.partition}, {clients} clients, seed {job.trial.seed}"
    return job.changed(rounds=rounds, partition=partition).of_length(count)
