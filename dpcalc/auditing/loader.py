"""Drawing a few epochs from the user's loader, and keeping only which records each batch has."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset

from dpcalc.auditing import ranks
from dpcalc.auditing.bench import Bench, JobError, batches_of, iterate

Integers = NDArray[np.int64]
_BATCHES = 600
_EPOCHS = 3
_MOST_RECORDS = 50_000
"""Of one epoch, where each record has to be loaded."""
_MOST_INDICES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Drawn:
    epochs: list[list[Integers]]
    """The batches of each update. A long epoch is cut short."""
    are_indices: bool
    """If not, records are known by their content, so equal ones look like one."""
    dataset_size: int | None

    @cached_property
    def batches(self) -> list[Integers]:
        return list(chain.from_iterable(self.epochs))

    @cached_property
    def sizes(self) -> Integers:
        return np.array(list(map(len, self.batches)))

    @cached_property
    def has_record_twice_in_a_batch(self) -> bool:
        return any(len(np.unique(batch)) < len(batch) for batch in self.batches)

    @cached_property
    def joins(self) -> Integers:
        """How many batches each record that was seen is in."""
        return np.unique(np.concatenate(self.batches), return_counts=True)[1]


def draw(bench: Bench) -> Drawn:
    loader = bench.build().loader
    epochs: list[list[Integers]] = []
    are_indices = _has_indices(loader)
    most = _MOST_INDICES if are_indices else _MOST_RECORDS
    while len(epochs) < _EPOCHS or not _is_enough(list(chain.from_iterable(epochs)), most):
        epoch = _epoch(_records_of(loader, by_index=are_indices), most)
        if not epoch:  # A generator serves only once.
            loader = bench.build(seed=len(epochs)).loader
            epoch = _epoch(_records_of(loader, by_index=are_indices), most)
            if epochs and len(epoch) == len(epochs[0]) and all(map(np.array_equal, epoch, epochs[0])):
                break
        epochs.append(epoch)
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
        are_indices=are_indices,
        dataset_size=len(dataset) if isinstance(dataset, Sized) else None,
    )


def _is_enough(batches: list[Integers], most: int) -> bool:
    return len(batches) >= _BATCHES or sum(map(len, batches)) >= most


def _epoch(drawn: Iterator[Any], most: int) -> list[Integers]:
    batches: list[Integers] = []
    records = 0
    for batch in islice(drawn, _BATCHES):
        batches.append(np.asarray(batch, dtype=np.int64).reshape(-1))
        records += len(batch)
        if records > most and len(batches) >= 20:
            break
    return batches


def _records_of(loader: Any, *, by_index: bool) -> Iterator[Any]:
    if not by_index:
        return (batch.fingerprints() for batch in batches_of(loader))
    # An index past the end is padding, as `dpcalc.samplers.TruncatedPoisson` adds it.
    end = len(loader.dataset) if isinstance(loader.dataset, Sized) else np.inf
    return (batch[batch < end] for batch in map(np.asarray, iterate(_index_sampler(loader))))


def _has_indices(loader: Any) -> bool:
    """Whether it is a plain `DataLoader`, that makes no more than one record of an index."""
    if getattr(type(loader), "__iter__", None) is not DataLoader.__iter__:
        return False
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        return False
    # By the difference, as a `collate_fn` may pad a batch.
    probe = DataLoader(loader.dataset, batch_sampler=[[0, 1, 2], [0, 1, 2, 3]], collate_fn=loader.collate_fn)
    try:
        three, four = map(len, batches_of(probe))
    except JobError:  # Its indices are of its own kind, or it needs its workers.
        return False
    return four - three <= 1


def _index_sampler(loader: Any) -> Any:
    # Opacus's BatchMemoryManager cuts each batch into parts, which make one update together.
    sampler = loader.batch_sampler
    return sampler.sampler if type(sampler).__name__ == "BatchSplittingSampler" else sampler


def _grouped(epoch: list[Integers], calls: int) -> list[Integers]:
    starts = range(0, max(len(epoch) - calls + 1, min(len(epoch), 1)), calls)
    return [np.concatenate(epoch[start : start + calls]) for start in starts]
