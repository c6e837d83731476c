"""Drawing a few epochs from the user's loader, and keeping only which records each batch has."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset

from dpcalc.auditing import ranks
from dpcalc.auditing.bench import Bench, batches_of, iterate

Records = NDArray[np.int64]
_BATCHES = 600
_EPOCHS = 3
_MOST_RECORDS = 50_000
"""Of one epoch, where each record has to be loaded."""


@dataclass(frozen=True, kw_only=True)
class Drawn:
    epochs: list[list[Records]]
    """The batches of each update. A long epoch is cut short."""
    are_whole: bool
    are_indices: bool
    """If not, records are known by their content, so equal ones look like one."""
    dataset_size: int | None

    @cached_property
    def batches(self) -> list[Records]:
        return list(chain.from_iterable(self.epochs))

    @cached_property
    def sizes(self) -> Records:
        return np.array(list(map(len, self.batches)))

    @cached_property
    def has_record_twice_in_a_batch(self) -> bool:
        return any(len(np.unique(batch)) < len(batch) for batch in self.batches)

    @cached_property
    def joins(self) -> Records:
        """How many batches each record that was seen is in."""
        return np.unique(np.concatenate(self.batches), return_counts=True)[1]


def draw(bench: Bench) -> Drawn:
    loader = bench.build().loader
    epochs: list[list[Records]] = []
    are_whole = True
    while len(epochs) < _EPOCHS or (sum(map(len, epochs)) < _BATCHES and _is_cheap(loader, epochs)):
        epoch, is_whole = _epoch(loader)
        if not epoch:  # A generator serves only once.
            loader = bench.build(seed=len(epochs)).loader
            epoch, is_whole = _epoch(loader)
            if epochs and len(epoch) == len(epochs[0]) and all(map(np.array_equal, epoch, epochs[0])):
                break
        epochs.append(epoch)
        are_whole &= is_whole
        if not epoch:
            break
    # An update holds the batches of each rank, and of each call of a step that accumulates.
    shards = zip(*ranks.of_each(epochs), strict=False)
    joined = [
        list(map(np.concatenate, zip_longest(*each, fillvalue=np.zeros(0, np.int64)))) for each in shards
    ]
    dataset = getattr(loader, "dataset", None)
    return Drawn(
        epochs=[_grouped(epoch, bench.calls) for epoch in joined],
        are_whole=are_whole,
        are_indices=_index_sampler(loader) is not None,
        dataset_size=len(dataset) if isinstance(dataset, Sized) else None,
    )


def _is_cheap(loader: Any, epochs: list[list[Records]]) -> bool:
    records = sum(len(batch) for epoch in epochs for batch in epoch)
    return records < _MOST_RECORDS * (1 if _index_sampler(loader) is None else 20)


def _epoch(loader: Any) -> tuple[list[Records], bool]:
    batches: list[Records] = []
    most, records = _MOST_RECORDS * (1 if _index_sampler(loader) is None else 20), 0
    for batch in _records_of(loader):
        if len(batches) >= _BATCHES or (records > most and len(batches) >= 20):
            return batches, False
        batches.append(np.asarray(batch, dtype=np.int64).reshape(-1))
        records += len(batch)
    return batches, True


def _records_of(loader: Any) -> Iterator[Any]:
    if (sampler := _index_sampler(loader)) is None:
        return (batch.fingerprints() for batch in batches_of(loader))
    # An index past the end is padding, as `dpcalc.samplers.TruncatedPoisson` adds it.
    end = len(loader.dataset) if isinstance(loader.dataset, Sized) else np.inf
    return (batch[batch < end] for batch in map(np.asarray, iterate(sampler)))


def _index_sampler(loader: Any) -> Any:
    """What draws the indices of a plain `DataLoader`'s batches, or None."""
    if getattr(type(loader), "__iter__", None) is not DataLoader.__iter__:
        return None
    sampler: Any = None if isinstance(loader.dataset, IterableDataset) else loader.batch_sampler
    # Opacus's BatchMemoryManager cuts each batch into parts, which make one update together.
    return sampler.sampler if type(sampler).__name__ == "BatchSplittingSampler" else sampler


def _grouped(epoch: list[Records], calls: int) -> list[Records]:
    starts = range(0, max(len(epoch) - calls + 1, min(len(epoch), 1)), calls)
    return [np.concatenate(epoch[start : start + calls]) for start in starts]
