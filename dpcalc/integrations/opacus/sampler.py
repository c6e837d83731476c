"""Takes over the draws of Opacus's Poisson samplers, and logs them.

Opacus's own draws are not quite the ones that are accounted. Its 24-bit random numbers round a small rate up,
and its distributed sampler leaves out empty batches.
"""

import inspect
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from opacus.utils.batch_memory_manager import BatchSplittingSampler
from opacus.utils.uniform_sampler import (
    DistributedUniformWithReplacementSampler,
    UniformWithReplacementSampler,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from dpcalc.errors import InputError
from dpcalc.integrations.opacus.batches import Epoch
from dpcalc.integrations.opacus.streams import Streams


class Draws:
    """What one sampler has drawn. Without `streams` it draws from its own generator, as secure mode needs."""

    def __init__(self, *, is_sharded: bool) -> None:
        self.is_sharded = is_sharded
        self.streams: Streams | None = None
        self.epochs: list[Epoch] = []

    def epoch(self, sampler: Any) -> Iterator[list[int]]:
        epoch, has_reader = self._start_epoch()
        try:
            for _ in range(len(sampler)):
                q = float(sampler.sample_rate)
                batch = self._draw(sampler, q)
                epoch.add(len(batch), q)
                yield batch
        finally:
            if not has_reader:
                epoch.close()

    def _start_epoch(self) -> tuple[Epoch, bool]:
        reader, splitter = _callers()
        # Persistent workers keep one reader for all epochs.
        self.epochs[:] = [epoch for epoch in self.epochs if not epoch.is_read_by(reader)]
        if splitter and not any(epoch.is_open and epoch.part_size for epoch in self.epochs):
            # After a `break` or an evaluation, what is left would join parts of different batches.
            splitter.optimizer._step_skip_queue.clear()
            if splitter.optimizer._is_last_step_skipped:
                discard_sum(splitter.optimizer)
        self.epochs.append(Epoch(reader, splitter.max_batch_size if splitter else None))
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
    is_sharded = isinstance(sampler, DistributedUniformWithReplacementSampler)
    return _DRAWS.setdefault(sampler, Draws(is_sharded=is_sharded))


class WatchedSampler(UniformWithReplacementSampler):  # type: ignore[misc]
    def __iter__(self) -> Iterator[list[int]]:
        return _draws_of(self).epoch(self)


class WatchedDistributedSampler(DistributedUniformWithReplacementSampler):  # type: ignore[misc]
    def __iter__(self) -> Iterator[list[int]]:
        return _draws_of(self).epoch(self)


_WATCHED = {
    UniformWithReplacementSampler: WatchedSampler,
    WatchedSampler: WatchedSampler,
    DistributedUniformWithReplacementSampler: WatchedDistributedSampler,
    WatchedDistributedSampler: WatchedDistributedSampler,
}


def poisson_sampler(data_loader: object) -> Any:
    """The loader's sampler. A subclass of Opacus's could draw in any way, so it is refused too."""
    sampler = getattr(data_loader, "batch_sampler", None)
    if type(sampler) not in _WATCHED:
        raise InputError(
            "The loader does not draw Poisson samples with one of Opacus's samplers, so an epsilon from its "
            "sampling rate could be far too low. Leave poisson_sampling=True or, for a loader that shuffles, "
            'record each epoch in a dpcalc.Accountant with sampling="shuffle".'
        )
    return sampler


def watch_sampler(data_loader: object, streams: Streams | None) -> Draws:
    sampler = poisson_sampler(data_loader)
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
