"""The batches that a loader has handed to the training loop, and which of them an update has used.

An update shows only how many records it holds, so batches are matched by their order and their size.
"""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from dpcalc.errors import InputError

_PASSED_OVER = (
    "The loop passed over a batch, and which batches are left out can reveal their records. Make an update "
    "on every batch, even an empty one, and evaluate in a loop of its own."
)
_EMPTY_PEEKS_PER_OTHER = 3
"""Well above the 0.6 that chance gives at a batch size of 1."""


class Batch(NamedTuple):
    size: int
    q: float
    parts_so_far: int
    """How many items the loader has yielded once this batch is complete. BatchMemoryManager makes several."""


class Epoch:
    """One iteration over a sampler. `reader` is the loader's iterator, if a loader reads the sampler."""

    def __init__(
        self, reader: object | None, part_size: int | None, description: dict[str, Any] | None
    ) -> None:
        self.part_size = part_size
        self.description = description
        """Of a sampler of dpcalc's whose batches are no plain Poisson samples."""
        self.shared_draw: int | None = None
        """The fingerprint of its draw, if all ranks must make the same one."""
        self.is_open = True
        self._batches: list[Batch] = []
        self._next: set[int] | None = None
        """Where training goes on: several places if equal sizes leave a doubt, and None before it starts."""
        self._reader_state = None if reader is None else vars(reader)
        self._parts_yielded = 0
        if reader is not None:
            # A reference to the reader itself would keep its workers running after a `break`.
            weakref.finalize(reader, self.close)

    def add(self, size: int, q: float) -> None:
        parts = max(1, -(-size // self.part_size)) if self.part_size else 1
        before = self._batches[-1].parts_so_far if self._batches else 0
        self._batches.append(Batch(size=size, q=q, parts_so_far=before + parts))
        if self._reader_state is None:
            self._parts_yielded = before + parts

    def is_read_by(self, reader: object | None) -> bool:
        return reader is not None and self._reader_state is vars(reader)

    def close(self) -> None:
        self._count_yielded()
        self._reader_state = None
        self.is_open = False

    def places_of(self, size: int) -> set[int]:
        """Where an update of `size` records can have its batch."""
        yielded = self._count_yielded()
        places = self._next
        if places is None:
            # Training starts at the first batch or, on resuming, at the latest. A wrapper may read one ahead.
            places = {0, yielded - 2, yielded - 1} if self.is_open else {0}
        else:
            # Every draw at a rate of 1 is the same, so the last one serves again.
            places = places | {place - 1 for place in places if self._batches[place - 1].q == 1}
        return {place for place in places if 0 <= place < yielded and self._batches[place].size == size}

    def use(self, places: set[int], *, surely: bool) -> float:
        """Move past the batch at one of `places`, and return its rate."""
        after = {place + 1 for place in places}
        if surely:
            self._next = after
        elif self._next is not None:
            self._next |= after
        return max(self._batches[place].q for place in places)

    @property
    def is_used(self) -> bool:
        return self._next is not None

    def waiting_sizes(self) -> list[int]:
        """The sizes of the batches that the loop has had since this epoch's last update."""
        return [batch.size for batch in self._batches[max(self._next or {0}) : self._count_yielded()]]

    def _count_yielded(self) -> int:
        """How many batches the loop has had in full. Workers draw more than that, ahead of time."""
        if self._reader_state is not None:
            self._parts_yielded = self._reader_state["_num_yielded"]
        count = len(self._batches)
        while count and self._batches[count - 1].parts_so_far > self._parts_yielded:
            count -= 1
        return count


class FreshIterators:
    """Follows a loop that takes each batch by `next(iter(loader))`, where no order shows a gap.

    A dropped batch may be a peek. But most peeks are not empty, and an honest loop has empty updates too.
    """

    def __init__(self) -> None:
        self._was_first_batch = False
        self._has_empty_update = False
        self._dropped_empty = self._dropped_others = 0

    def check(self, size: int, *, is_first_batch: bool, dropped: Iterable[Epoch]) -> None:
        self._has_empty_update |= size == 0
        if is_first_batch and self._was_first_batch and not self._has_empty_update:
            sizes = [waiting[0] for epoch in dropped if len(waiting := epoch.waiting_sizes()) == 1]
            self._dropped_empty += sizes.count(0)
            self._dropped_others += len(sizes) - sizes.count(0)
            if 0 in sizes and self._dropped_empty > _EMPTY_PEEKS_PER_OTHER * self._dropped_others:
                raise InputError(_PASSED_OVER)
        self._was_first_batch = is_first_batch


def use_batch(
    epochs_by_sampler: Iterable[list[Epoch]], size: int, fresh_iterators: FreshIterators
) -> tuple[Epoch, float]:
    """Mark a fresh batch of `size` records as used, and return its epoch and its rate."""
    lists = list(epochs_by_sampler)
    newest_first = [epoch for epochs in reversed(lists) for epoch in reversed(epochs)]
    matches = {epoch: places for epoch in newest_first if (places := epoch.places_of(size))}
    if not matches:
        raise InputError(_mismatch(newest_first, size))
    # Where several epochs fit, one gives up its batch, and each other may have been the true source.
    first = next(iter(matches))
    dropped = (epoch for epoch in newest_first if not (epoch.is_open or epoch.is_used or epoch in matches))
    fresh_iterators.check(size, is_first_batch=matches[first] == {0}, dropped=dropped)
    q = max(epoch.use(places, surely=epoch is first) for epoch, places in matches.items())
    for epochs in lists:
        epochs[:] = [epoch for epoch in epochs if epoch.is_open or epoch in matches]
    return first, q


def _mismatch(epochs: list[Epoch], size: int) -> str:
    waiting = next(filter(None, (epoch.waiting_sizes() for epoch in epochs)), None)
    if waiting is None and any(epoch.is_used for epoch in epochs):
        return (
            "This update has no fresh batch, so it is no Poisson sample. Make one update, by one optimiser, "
            "on each batch of the loader that make_private returned. Iterate it anew for each epoch, since "
            "itertools.cycle or a list repeats the first epoch's batches."
        )
    if waiting is None:
        return (
            "This update has no fresh batch, so it is no Poisson sample. Iterate the loader that "
            "make_private returned, not the one that you passed in."
        )
    if len(waiting) > 1 and size == waiting[-1]:
        return _PASSED_OVER
    if len(waiting) > 1 and size == sum(waiting):
        return (
            "This update adds up several batches, which can hold a record more than once, so it is no "
            "Poisson sample. Split one large batch with Opacus's BatchMemoryManager instead."
        )
    return (
        "This update does not hold one clipped gradient for each record of the loader's next batch. Give the "
        "model each batch of the loader that make_private returned once and whole, with a row for each "
        "record. To leave a record out, multiply its loss by 0. Leave rand_on_empty=False."
    )
