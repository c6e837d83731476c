"""Logs the draws of dpcalc's samplers, and takes over those of Opacus's Poisson samplers.

Opacus's own draws are not quite the ones that are accounted. Its 24-bit random numbers round a small rate up,
and its distributed sampler leaves out empty batches.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from opacus.data_loader import CollateFnWithEmpty
from opacus.utils.batch_memory_manager import BatchSplittingSampler
from opacus.utils.uniform_sampler import (
    DistributedUniformWithReplacementSampler,
    UniformWithReplacementSampler,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from dpcalc import samplers
from dpcalc.errors import InputError
from dpcalc.integrations.opacus.batches import Epoch
from dpcalc.integrations.opacus.streams import Streams


class Draws:
    """What one sampler has drawn. Without `streams` it draws from its own generator, as secure mode needs."""

    def __init__(self, *, is_sharded: bool) -> None:
        self.is_sharded = is_sharded
        self.streams: Streams | None = None
        self.salt: Callable[[], tuple[int, ...]] = tuple
        """Keeps the seed of one of dpcalc's samplers from replaying batches. All ranks have the same."""
        self.epochs: list[Epoch] = []

    def epoch(self, sampler: Any) -> Iterator[list[int]]:
        epoch, has_reader = self._start_epoch(description_of(sampler))
        try:
            for batch, q in self._batches(sampler):
                if isinstance(sampler, samplers.TruncatedPoisson):
                    epoch.shared_draw = epoch.shared_draw or sampler.draw_fingerprint
                epoch.add(len(batch), q)
                yield batch
        finally:
            if not has_reader:
                epoch.close()

    def _batches(self, sampler: Any) -> Iterator[tuple[list[int], float]]:
        if isinstance(sampler, samplers.Sampler):
            yield from ((batch, rate_of(sampler)) for batch in sampler.draw(*self.salt()))
        else:
            for _ in range(len(sampler)):
                q = rate_of(sampler)
                yield self._draw(sampler, q), q

    def _start_epoch(self, description: dict[str, Any] | None) -> tuple[Epoch, bool]:
        reader, splitter = _callers()
        # Persistent workers keep one reader for all epochs.
        self.epochs[:] = [epoch for epoch in self.epochs if not epoch.is_read_by(reader)]
        if splitter and not any(epoch.is_open and epoch.part_size for epoch in self.epochs):
            # After a `break` or an evaluation, what is left would join parts of different batches.
            splitter.optimizer._step_skip_queue.clear()
            if splitter.optimizer._is_last_step_skipped:
                discard_sum(splitter.optimizer)
        self.epochs.append(Epoch(reader, splitter.max_batch_size if splitter else None, description))
        return self.epochs[-1], reader is not None

    def _draw(self, sampler: Any, q: float) -> list[int]:
        if self.streams is None:
            chances = torch.rand(
                sampler.num_samples, generator=sampler.generator, dtype=torch.float64
            ).numpy()
        else:
            chances = self.streams.for_batches(sampler.generator).random(sampler.num_samples)
        (chosen,) = (chances < q).nonzero()
        if self.is_sharded:
            # Any split into shards gives the same samples, and the ranks cannot disagree about this one.
            chosen = chosen * sampler.num_replicas + sampler.rank
        batch: list[int] = chosen.tolist()
        return batch


_DRAWS: WeakKeyDictionary[object, Draws] = WeakKeyDictionary()


def _draws_of(sampler: object) -> Draws:
    is_sharded = isinstance(sampler, DistributedUniformWithReplacementSampler) or (
        isinstance(sampler, samplers.Sampler) and sampler.world_size > 1
    )
    return _DRAWS.setdefault(sampler, Draws(is_sharded=is_sharded))


def _watched_epoch(sampler: object) -> Iterator[list[int]]:
    return _draws_of(sampler).epoch(sampler)


class WatchedSampler(UniformWithReplacementSampler):  # type: ignore[misc]
    __iter__ = _watched_epoch


class WatchedDistributedSampler(DistributedUniformWithReplacementSampler):  # type: ignore[misc]
    __iter__ = _watched_epoch


class WatchedPoisson(samplers.Poisson):
    __iter__ = _watched_epoch


class WatchedTruncatedPoisson(samplers.TruncatedPoisson):
    __iter__ = _watched_epoch


class WatchedBallsInBins(samplers.BallsInBins):
    __iter__ = _watched_epoch


class WatchedCyclic(samplers.Cyclic):
    __iter__ = _watched_epoch


_WATCHED = {
    kind: watched
    for watched in (
        WatchedSampler,
        WatchedDistributedSampler,
        WatchedPoisson,
        WatchedTruncatedPoisson,
        WatchedBallsInBins,
        WatchedCyclic,
    )
    for kind in (watched, watched.__base__)
}


def known_sampler(data_loader: object) -> Any:
    """The loader's sampler. A subclass could draw in any way, so it is refused too."""
    sampler = getattr(data_loader, "batch_sampler", None)
    if type(sampler) not in _WATCHED:
        raise InputError(
            "The loader does not draw Poisson samples with one of Opacus's samplers, so an epsilon from its "
            "sampling rate could be far too low. Leave poisson_sampling=True, give it a batch_sampler from "
            "dpcalc.samplers or, for a loader that shuffles, record each epoch in a dpcalc.Accountant with "
            'sampling="shuffle".'
        )
    return sampler


def rate_of(sampler: Any) -> float:
    if isinstance(sampler, samplers.Sampler):
        return sampler.batch_size / sampler.dataset_size
    return float(sampler.sample_rate)


def description_of(sampler: object) -> dict[str, Any] | None:
    """The keys that say how it draws, or None for plain Poisson samples, which their rate describes."""
    if isinstance(sampler, samplers.Sampler) and not isinstance(sampler, samplers.Poisson):
        return sampler.description()
    return None


def watch_sampler(data_loader: Any, optimizer: object, streams: Streams | None) -> Draws:
    sampler = known_sampler(data_loader)
    if isinstance(sampler, samplers.Sampler):
        rank, world_size = getattr(optimizer, "rank", 0), getattr(optimizer, "world_size", 1)
        if (sampler.rank, sampler.world_size) != (rank, world_size):
            raise InputError(
                f"The optimiser is rank {rank} of {world_size}. Give the sampler that `rank` and "
                "`world_size`, so that the ranks' shards make one batch."
            )
        if isinstance(sampler, samplers.TruncatedPoisson) and sampler.pad:
            try:
                data_loader.dataset[sampler.dataset_size]
            except LookupError:
                raise InputError(
                    "With `pad`, batches hold an index that the data set lacks. "
                    "Wrap it in dpcalc.samplers.Padded."
                ) from None
        if not isinstance(data_loader.collate_fn, CollateFnWithEmpty):
            data_loader.collate_fn = CollateFnWithEmpty(data_loader.collate_fn)
            # It shapes an empty batch like the first that it saw, and a worker's first can be empty.
            data_loader.collate_fn([data_loader.dataset[0]])
    # A loader's sampler cannot be replaced, and other loaders may share it.
    sampler.__class__ = _WATCHED[type(sampler)]
    draws = _draws_of(sampler)
    draws.streams = streams
    return draws


def discard_sum(optimizer: Any) -> None:
    """Drop the clipped gradients that wait for an update. After a skipped step, `zero_grad` keeps them."""
    optimizer._is_last_step_skipped = False
    optimizer.zero_grad()


def _callers() -> tuple[object | None, Any]:
    """The loader's iterator and the splitter of a BatchMemoryManager that ask for a batch, if any do.

    A loader can be built around the sampler at any time, so only the stack shows them.
    """
    splitter = None
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is _BaseDataLoaderIter._next_index.__code__:
            return frame.f_locals["self"], splitter
        if frame.f_code is BatchSplittingSampler.__iter__.__code__:
            splitter = frame.f_locals["self"]
    return None, splitter
