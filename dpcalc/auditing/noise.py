"""Sampling a step's noise: the same batch at the same weights, again and again, with the job's own draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from dpcalc.auditing.batches import TensorBatch
from dpcalc.auditing.bench import SILENT, Bench
from dpcalc.auditing.controls import Control, Seen

Array = NDArray[np.float64]
STEPS = 24
"""Of one job, where its updates do not depend on its past."""
LEADING = 1024
"""A larger tensor is sampled at so many first weights, at as many spread over all, and at as many of
those that records move."""
_STEPS_WITH_MEMORY = 3


@dataclass(frozen=True, kw_only=True)
class NoiseSample:
    rows: Array
    """An update a row, at the sampled weights, and one job after another."""
    steps: int
    """The rows of one job."""
    columns: list[slice]
    """Of each tensor."""
    seen: list[Seen]
    """In the first job."""

    @cached_property
    def values(self) -> Array:
        """Each row less the mean of the earlier ones (Helmert). Of fresh Gaussian noise, these are too."""
        centred = self.rows - self.rows[0]
        earlier = np.arange(1, len(centred))[:, None]
        values: Array = (centred[1:] - centred.cumsum(0)[:-1] / earlier) * np.sqrt(earlier / (earlier + 1))
        return values

    @cached_property
    def is_noisy(self) -> NDArray[np.bool_]:
        """For each column. Threads may add a sum up in another order each time, which is no noise."""
        noisy: NDArray[np.bool_] = np.ptp(self.rows, axis=0) > 1e-5 * np.abs(self.rows).max(axis=0)
        return noisy

    def of_tensors(self) -> list[Array]:
        """The values of each tensor's noisy weights."""
        return [self.values[:, columns][:, self.is_noisy[columns]] for columns in self.columns]

    @cached_property
    def deviations(self) -> Array:
        return np.array([math.sqrt((each**2).mean()) if each.size else 0.0 for each in self.of_tensors()])

    @cached_property
    def counts(self) -> Array:
        return np.array([float(each.size) for each in self.of_tensors()])


class NoiseSampler:
    def __init__(self, bench: Bench, moved: torch.Tensor) -> None:
        self.bench = bench
        places = list(map(_sampled, bench.of_tensors(moved)))
        starts = accumulate(bench.sizes, initial=0)
        self.places = torch.cat([each + start for each, start in zip(places, starts, strict=False)])
        ends = list(accumulate(map(len, places), initial=0))
        self._columns = list(map(slice, ends, ends[1:]))
        self.steps = STEPS
        self._response: Array | None = None

    def allow_for_memory(self, batch: TensorBatch, other: TensorBatch, control: Control) -> None:
        """Hand-written momentum, or a schedule, filters the updates. Measure the filter, to undo it."""

        def run(steps: int, *others_at: int) -> Array:
            batches = (other if step in others_at else batch for step in range(steps))
            return np.stack([each.values[self.places].numpy() for each in self.bench.run(batches, control)])

        marked = run(STEPS, 0, STEPS - 1)
        if (marked[1:-1] == run(1)).all() and (marked[-1] == marked[0]).all():
            return
        plain = run(STEPS)
        echo = marked - plain
        if not (energy := echo[0] @ echo[0]):
            return
        gains = echo @ echo[0] / energy
        if np.abs(gains[1:-1]).max() > 2e-3 or abs(gains[-1] - 1) > 2e-3:
            steps = self.steps = _STEPS_WITH_MEMORY
            echoes = [run(steps, step) - plain[:steps] for step in range(steps)]
            self._response = np.linalg.pinv(np.stack([each @ echo[0] / energy for each in echoes], axis=1))

    def sample(self, batch: TensorBatch, values: int, least_rows: int) -> NoiseSample:
        """At least so many values, unless the job's seeds do not allow it."""
        wanted = max(math.ceil(values / len(self.places)) + 1, least_rows)
        steps = min(self.steps, wanted) if self._response is None else self.steps
        first, seen = self._job(batch, steps, 1, steered=True)
        steered = any(each.has_dropout for each in seen)
        jobs = [first]
        while len(jobs) * steps < wanted:
            rows, _ = self._job(batch, steps, len(jobs) + 1, steered=steered)
            if np.array_equal(rows, first):  # It seeds its noise from the step's number, or has none.
                if self.steps == STEPS and np.ptp(first, axis=0).any():
                    jobs, steps = [self._job(batch, wanted, 1, steered=steered)[0]], wanted
                break
            jobs.append(rows)
        return NoiseSample(rows=np.concatenate(jobs), steps=steps, columns=self._columns, seen=seen)

    def _job(self, batch: TensorBatch, steps: int, seed: int, *, steered: bool) -> tuple[Array, list[Seen]]:
        rows, seen = [], []
        for update in self.bench.run([batch] * steps, free(seed), steered=steered):
            rows.append(update.values[self.places].numpy())
            seen.append(update.seen)
        return np.stack(rows) if self._response is None else self._response @ np.stack(rows), seen


def free(seed: int | None) -> Control:
    """The job draws its noise itself."""
    return Control(seed=seed, held=False, level=None)


def held_noise(bench: Bench, batch: TensorBatch) -> torch.Tensor:
    """The difference of two draws of the noise, which are the same two for any batch."""
    first, second = (bench.update(batch, Control(seed=seed, level=None)).values for seed in (1, 2))
    return first - second


def is_additive(bench: Bench, batch: TensorBatch, other: TensorBatch) -> bool:
    """Whether the update is the noisy sum up to a factor, and not, say, Adam's function of it."""
    silent = bench.update(batch, SILENT)
    if silent.seen.gaussians:
        once, twice = (bench.update(batch, Control(level=level)) for level in (1, 2))
        noise, error = once.values - silent.values, twice.values - 2 * once.values + silent.values
    else:
        noise = held_noise(bench, batch)
        error = held_noise(bench, other) - noise
    return bool(error.norm() <= 1e-3 * noise.norm() + 4 * bench.update(batch, free(1)).rounding)


def relative_scales(bench: Bench, batch: TensorBatch) -> Array | None:
    """Each tensor's noise up to one factor, without sampling error, if torch draws it."""
    ones = bench.update(batch, Control(level=1)).values - bench.update(batch, SILENT).values
    scales = np.array([float(part.square().mean().sqrt()) for part in bench.of_tensors(ones)])
    return scales if scales.any() else None


def _sampled(moved: torch.Tensor) -> torch.Tensor:
    """Records move few rows of a large embedding, and an even spread could miss them all."""
    every = torch.arange(len(moved))
    spread = [each[:: len(each) // LEADING + 1] for each in (every[LEADING:], every[moved])]
    return torch.from_numpy(np.unique(torch.cat([every[:LEADING], *spread])))
