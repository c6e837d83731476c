"""From the settings and the sizes of the data to the rows that a sweep will have."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import product

from dpcalc import rounding
from dpcalc.api.calibrate import miniature, privacy
from dpcalc.calibration.federation_settings import ROUNDS
from dpcalc.calibration.jobs import CentralJob, FederatedJob, Job
from dpcalc.calibration.levels import Level, Sweep
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial
from dpcalc.errors import InputError, UnreachableError
from dpcalc.runs.describe import default_delta, describe, steps_in

_PRIVATE_SIGMAS = (0.7, 1.0, 1.5, 2.5, 4.0, 8.0, 16.0)
_OTHER_SIGMAS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
_AROUND_SOLVED = (0.7, 1.0, 1.4, 2.0)
_MOST_STEPS_UNTIL_SPENT = 1_000_000
_MOST_TRIALS = 10_000


Jobs = Callable[[int], tuple[Job, Job]]
"""From a batch size to the trial and the planned job, without noise yet."""


def plan_sweep(settings: Settings, size: int) -> Sweep:
    """The sweep for `size` training examples in one place."""
    batch_size = default_batch(min(size, settings.target_size or size), size)
    return sweep_of(settings, partial(central_jobs, settings, size), batch_size)


def sweep_of(settings: Settings, jobs: Jobs, usual_batch: int, copies: int = 1) -> Sweep:
    """Each combination of the settings' lists. `copies` such sweeps will run."""
    lists = (
        settings.batch_size,
        settings.lr,
        settings.clip,
        settings.mechanism,
        settings.sigmas or _PRIVATE_SIGMAS,
    )
    count = copies * settings.seeds * math.prod(len(values) or 1 for values in lists)
    if count > _MOST_TRIALS:
        sources = "The lists, the `clients` and `seeds`" if copies > 1 else "The lists and `seeds`"
        raise InputError(f"{sources} make {count:,} trials; the limit is {_MOST_TRIALS:,}. Shorten one.")
    levels: list[Level] = []
    notes: list[str] = []
    for batch_size in settings.batch_size or (usual_batch,):
        tried, planned = jobs(batch_size)
        private = list(_private_jobs(settings, batch_size, tried, planned, notes))
        for lr in settings.lr or (_default_lr(settings),):
            noisy = [*_noisy_levels(settings, batch_size, lr, private, tried, planned)]
            if noisy:
                longest = max(noisy, key=lambda level: level.trial.steps)
                series = _series("baseline", settings, lr=lr, batch_size=batch_size)
                levels += [
                    replace(longest, trial=longest.trial.baseline(), series=series, epsilons=()),
                    *noisy,
                ]
    if not levels:
        raise UnreachableError(
            f"At every sigma, one {_unit(settings)} spends more than `epsilon`. Raise `sigmas` or the budget."
        )
    return Sweep(levels=tuple(levels), seeds=settings.each_seed, delta=planned.delta, notes=tuple(notes))


def default_batch(most: int, size: int, least: int = 64) -> int:
    """Near the root of the size, as Abadi et al. advise."""
    root = 1 << round(math.log2(size) / 2)
    return min(max(least, root), most)


def _default_epochs(size: int) -> int:
    """Small data needs more passes for as many steps."""
    return min(max(40_000 // size, 5), 30)


def _default_lr(settings: Settings) -> float:
    # Momentum multiplies a steady step by 1 / (1 - momentum).
    return 0.005 if settings.optimizer == "adam" else float(f"{0.4 * (1 - settings.momentum):.3g}")


def central_jobs(settings: Settings, size: int, batch_size: int) -> tuple[Job, Job]:
    delta = settings.delta or default_delta(settings.target_size or size)
    for limit, what in ((size, "training examples"), (settings.target_size or size, "of `target_size`")):
        if batch_size > limit:
            raise InputError(f"`batch_size` {batch_size:,} is above the {limit:,} {what}. Lower it.")
    epochs = settings.epochs or max(
        _default_epochs(size), (settings.target_epochs or 0) * miniature.LEAST_SHARE
    )
    length = {"steps": settings.steps} if settings.steps else {"epochs": epochs}
    target = {"epochs": settings.target_epochs} if settings.target_epochs else length
    shared = {"batch_size": batch_size, "sigma": 0, "delta": delta}
    pca_sigma = None if settings.pca is None else settings.pca_sigma
    tried, planned = (
        CentralJob(training=describe({**shared, **own, "dataset_size": records}), pca_sigma=pca_sigma)
        for own, records in ((length, size), (target, settings.target_size or size))
    )
    return tried if settings.steps else miniature.fitted(tried, planned, batch_size), planned


def _private_jobs(
    settings: Settings, batch_size: int, tried: Job, planned: Job, notes: list[str]
) -> Iterator[tuple[float, Job, Job]]:
    """Each sigma of dp-sgd, with its trial and its planned job."""
    if "dp-sgd" not in settings.mechanism:
        return
    unit, most = _unit(settings), int(ROUNDS.most) if settings.federation else _MOST_STEPS_UNTIL_SPENT
    for sigma in sorted(set(_private_sigmas(settings, planned)) - {0}):
        trial, job = tried.at_sigma(sigma), planned.at_sigma(sigma)
        if settings.until_spent and settings.epsilon:
            length = privacy.longest(job, settings.epsilon)
            if length > most:
                raise InputError(
                    f"At sigma {rounding.exact(sigma)} the budget lasts {length:,} {unit}s, and "
                    f"`until_spent` takes at most {most:,}. Lower `sigmas` or `epsilon`."
                )
            if length == 0:
                notes.append(
                    f"Sigma {rounding.exact(sigma)} at batch {batch_size} is left out: "
                    f"one {unit} spends more than the budget."
                )
                continue
            trial = job = job.of_length(length)
        yield sigma, trial, job


def _unit(settings: Settings) -> str:
    return "round" if settings.federation else "step"


def _private_sigmas(settings: Settings, planned: Job) -> Sequence[float]:
    if settings.epsilon is None or (settings.until_spent and settings.sigmas):
        return settings.sigmas or _PRIVATE_SIGMAS
    solved = privacy.least_sigma(planned, settings.epsilon)
    if settings.until_spent:
        return [max(float(rounding.up(solved * factor, 3)), 0.05) for factor in _AROUND_SOLVED]
    return [*(settings.sigmas or _PRIVATE_SIGMAS), solved]


def _noisy_levels(
    settings: Settings,
    batch_size: int,
    lr: float,
    private: Sequence[tuple[float, Job, Job]],
    tried: Job,
    planned: Job,
) -> Iterator[Level]:
    for mechanism in settings.mechanism:
        if mechanism == "dp-sgd":
            for clip, (sigma, job, planned_job) in product(settings.clip, private):
                trial = replace(
                    _baseline(settings, batch_size, lr, job, planned_job),
                    mechanism=mechanism,
                    sigma=sigma,
                    clip=clip,
                    clipping=settings.clipping,
                    pca_sigma=job.pca_sigma or 0.0,
                )
                series = _series(mechanism, settings, clip=clip, lr=lr, batch_size=batch_size)
                spent = privacy.spent(planned_job)
                yield Level(trial=trial, series=series, tried=job, planned=planned_job, epsilons=spent)
            continue
        layers = settings.noise_layers if mechanism == "hidden" else None
        for sigma in sorted(set(settings.sigmas or _OTHER_SIGMAS) - {0}):
            baseline = _baseline(settings, batch_size, lr, tried, planned)
            trial = replace(baseline, mechanism=mechanism, sigma=sigma, noise_layers=layers)
            series = _series(mechanism, settings, lr=lr, batch_size=batch_size)
            yield Level(trial=trial, series=series, tried=tried, planned=planned)


def _baseline(settings: Settings, batch_size: int, lr: float, job: Job, planned: Job) -> Trial:
    rounds = drawn_batch = None
    if isinstance(job, FederatedJob):
        rounds, largest = job.rounds, max(client.size or 0 for client in job.federation.clients)
        steps = rounds.count * rounds.local_steps(largest, batch_size)
        rate = rounds.count * Fraction(rounds.local_epochs) / steps
    else:
        assert isinstance(planned, CentralJob)
        steps, rate = job.training.steps, planned.training.rate
        drawn_batch = int(batch_size * job.share) if job.share < 1 else None
    decay_steps = steps_in(settings.decay_epochs, rate) if settings.decay_epochs else steps
    return Trial(
        steps=steps,
        batch_size=batch_size,
        lr=lr,
        drawn_batch=drawn_batch,
        seed=settings.seed,
        optimizer=settings.optimizer,
        momentum=settings.momentum,
        lr_decay=settings.lr_decay,
        decay_steps=0 if settings.lr_decay == 1 else decay_steps,
        pca=settings.pca,
        rounds=rounds,
        partition=_partition(settings, rounds.clients) if rounds else None,
    )


def _partition(settings: Settings, clients: int) -> str:
    assert settings.federation is not None
    return f"{settings.federation.partition}, {clients} clients, seed {settings.seed}"


def _series(first: str, settings: Settings, **values: float | str) -> str:
    """A name with those of the values that the sweep varies."""
    varied = [
        f"{name.removesuffix('_size')} {value if isinstance(value, str) else rounding.exact(value)}"
        for name, value in values.items()
        if len(getattr(settings, name)) > 1
    ]
    return ", ".join([first, *varied])
