"""Each step's examples, on the device.

A batch's length decides how many parts a step has, so the host draws that. A GPU draws the positions of a
uniform subset itself. Other positions are sent to it many steps ahead, so no step waits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpcalc.calibration.trials import Trial
from dpcalc.samplers import Indices
from dpcalc.training.devices import in_whole_lanes
from dpcalc.training.sampling import BY_SUBSET, PADDING, batches_of, like_lengths, subsets_of
from dpcalc.training.subsets import uniform_subsets

_POSITIONS_AT_ONCE, _POSITIONS_AT_ONCE_ON_GPU = 1 << 17, 1 << 20
_MOST_STEPS_AT_ONCE = 64
# About one Poisson batch in a hundred is longer than its mean plus so many deviations.
_DEVIATIONS = 2.5
# And one in ten thousand. Padding costs a GPU little, and a step with a longer batch is not replayed.
_DEVIATIONS_ON_GPU = 4


class Part(NamedTuple):
    """Some or all of a step's examples."""

    x: Tensor
    y: Tensor
    drawn: Tensor | None = None
    """1 for an example of the batch, and 0 for padding. In a stack, it is (members, rows)."""
    reaches: Sequence[bool] | None = None
    """Set in a part for what the first had no room for: whether each member has an example in it."""


class Source(NamedTuple):
    """Where a member's batches come from."""

    random: np.random.Generator
    share: Tensor | None
    """The positions of its examples, where it has only some."""

    def positions(self, trial: Trial, size: int) -> Iterator[Indices]:
        if self.share is None:
            return batches_of(trial, size, self.random)
        return map(self.share.numpy().take, batches_of(trial, len(self.share), self.random))

    def recipes(self, trial: Trial, size: int) -> Iterator[tuple[int, ...]]:
        """What a GPU needs to draw each step's subset."""
        bits = self.random.bit_generator.random_raw
        for among, count in subsets_of(trial, size if self.share is None else len(self.share), self.random):
            yield count, len(among), among.start, among.step, bits() >> 1


def rows_for(trial: Trial, *, on_cpu: bool) -> int:
    """The rows of a member in a padded first part. They, and so its rounding, depend on no other member."""
    batch = trial.as_run().batch_size
    varies = trial.sampling not in ("fixed", "shuffle", "fixed-order")
    deviations = _DEVIATIONS if on_cpu else _DEVIATIONS_ON_GPU
    return in_whole_lanes(batch + deviations * math.sqrt(batch) if varies else batch)


def plain_parts(x: Tensor, y: Tensor, trial: Trial, source: Source, steps: int) -> Iterator[list[Part]]:
    """A lone trial's batches as they are. `trial` is as it is run, and exactly `steps` are drawn."""
    for lengths, places in _blocks(x, trial, [source], steps):
        for length, row in zip(lengths[0].tolist(), places[0], strict=True):
            batch = row[:length]
            yield [Part(x.index_select(0, batch), y.index_select(0, batch))]


def text_parts(x: Tensor, y: Tensor, trial: Trial, source: Source, steps: int) -> Iterator[list[Part]]:
    """Texts of like length together. Their lengths decide shapes, so the host keeps them, and draws."""
    lengths = (x != PADDING).sum(dim=1).cpu()
    for batch in map(torch.from_numpy, islice(source.positions(trial, len(x)), steps)):
        parts = []
        for places, width in like_lengths(lengths[batch], len(batch), x.device):
            texts = _sent(batch[places], x.device)
            parts.append(Part(x[texts, :width], y[texts]))
        yield parts or [Part(x[:0], y[:0])]


def padded_parts(
    x: Tensor, y: Tensor, trial: Trial, sources: Sequence[Source], steps: int, *, stacked: bool
) -> Iterator[list[Part]]:
    """The first part always has one shape. A longer batch goes on in further ones, so none is cut short."""
    rows = rows_for(trial, on_cpu=x.is_cpu)
    further = _further_rows(rows)
    for lengths, places in _blocks(x, trial, sources, steps):
        columns = torch.arange(places.shape[2], device=x.device)
        weights = (columns < _sent(torch.from_numpy(lengths.T), x.device)[..., None]).to(x.dtype)
        for step, (own, drawn) in enumerate(
            zip(lengths.T, weights if stacked else weights[:, 0], strict=True)
        ):
            parts = []
            for start in (0, *range(rows, own.max(), further)):
                span = slice(start, start + further if start else rows)
                batch = places[:, step, span].flatten()
                reaches = (own > start).tolist() if start else None
                parts.append(
                    Part(x.index_select(0, batch), y.index_select(0, batch), drawn[..., span], reaches)
                )
            yield parts


def _further_rows(rows: int) -> int:
    return in_whole_lanes(math.sqrt(rows))


def _blocks(
    x: Tensor, trial: Trial, sources: Sequence[Source], steps: int
) -> Iterator[tuple[Indices, Tensor]]:
    """Many steps' lengths, as (members, steps), and their positions, filled up to whole parts."""
    rows = rows_for(trial, on_cpu=x.is_cpu)
    room = _POSITIONS_AT_ONCE if x.is_cpu else _POSITIONS_AT_ONCE_ON_GPU
    at_once = min(max(room // (rows * len(sources)), 1), _MOST_STEPS_AT_ONCE)
    counts = (min(at_once, steps - start) for start in range(0, steps, at_once))
    drawn = _drawn_on_host if x.is_cpu or trial.sampling not in BY_SUBSET else _drawn_on_device
    return drawn(x, trial, sources, counts, rows)


def _drawn_on_host(
    x: Tensor, trial: Trial, sources: Sequence[Source], counts: Iterable[int], rows: int
) -> Iterator[tuple[Indices, Tensor]]:
    draws = [source.positions(trial, len(x)) for source in sources]
    for count in counts:
        batches = [batch for each in draws for batch in islice(each, count)]
        lengths = np.array(list(map(len, batches))).reshape(-1, count)
        drawn = np.arange(_width(lengths, rows)) < lengths[..., None]
        positions = np.zeros(drawn.shape, np.int64)
        positions[drawn] = np.concatenate(batches)
        yield lengths, _sent(torch.from_numpy(positions), x.device)


def _drawn_on_device(
    x: Tensor, trial: Trial, sources: Sequence[Source], counts: Iterable[int], rows: int
) -> Iterator[tuple[Indices, Tensor]]:
    draws = [source.recipes(trial, len(x)) for source in sources]
    shares = {
        share: _sent(share, x.device) for share in {each.share for each in sources} if share is not None
    }
    for count in counts:
        recipes = np.array([list(islice(each, count)) for each in draws], np.int64)
        lengths, sizes, starts, strides, keys = _sent(torch.from_numpy(recipes), x.device).chunk(5, dim=2)
        places = starts + strides * uniform_subsets(sizes, lengths, keys, _width(recipes[..., 0], rows))
        for member, (_, share) in enumerate(sources):
            if share is not None:
                places[member] = shares[share][places[member]]
        yield recipes[..., 0], places


def _width(lengths: Indices, rows: int) -> int:
    further = _further_rows(rows)
    return rows + further * max(math.ceil((lengths.max() - rows) / further), 0)


def _sent(values: Tensor, device: torch.device) -> Tensor:
    # Only a copy from pinned memory leaves the host free.
    return (values.contiguous().pin_memory() if device.type == "cuda" else values).to(
        device, non_blocking=True
    )
