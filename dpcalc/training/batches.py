"""Each step's examples, on the device."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpcalc.calibration.trials import Trial
from dpcalc.training.devices import in_whole_lanes

_POSITIONS_AT_ONCE = 1 << 17
_MOST_STEPS_AT_ONCE = 64
# About one Poisson batch in a hundred is longer than its mean plus so many deviations.
_DEVIATIONS = 2.5


class Part(NamedTuple):
    """Some or all of a step's examples."""

    x: Tensor
    y: Tensor
    drawn: Tensor | None = None
    """In a stack, (members, rows): 1 for an example of the member's batch, and 0 for padding."""
    reaches: Sequence[bool] | None = None
    """Set in a part for what a stack's first had no room for: whether each member has an example in it."""


def rows_for(trial: Trial) -> int:
    """The rows of a member in a stack's first part. They, and so its rounding, depend on no other member."""
    batch = trial.as_run().batch_size
    varies = trial.sampling not in ("fixed", "shuffle", "fixed-order")
    return in_whole_lanes(batch + _DEVIATIONS * math.sqrt(batch) if varies else batch)


def parts_by_step(
    x: Tensor, y: Tensor, draws: Sequence[Iterator[Tensor]], steps: int, trial: Trial, *, stacked: bool
) -> Iterator[list[Part]]:
    """`draws` has the positions that each member reads. Exactly `steps` are taken from each.

    A batch's length decides shapes, so the host must know it. It therefore draws the positions, for many
    steps at once, and sends them ahead: no step waits for the device.
    """
    rows = rows_for(trial)
    at_once = min(max(_POSITIONS_AT_ONCE // (rows * len(draws)), 1), _MOST_STEPS_AT_ONCE)
    for start in range(0, steps, at_once):
        block = [list(islice(each, min(at_once, steps - start))) for each in draws]
        if stacked:
            yield from _side_by_side(x, y, block, rows)
        else:
            lengths = [batch.numel() for batch in block[0]]
            for batch in _sent(torch.cat(block[0]), x.device).split_with_sizes(lengths):
                yield [Part(x.index_select(0, batch), y.index_select(0, batch))]


def _side_by_side(x: Tensor, y: Tensor, block: list[list[Tensor]], rows: int) -> Iterator[list[Part]]:
    """A batch that is longer than `rows` goes on in further parts, so none is ever cut short."""
    lengths = np.array([[batch.numel() for batch in member] for member in block])
    further = in_whole_lanes(math.sqrt(rows))
    width = rows + further * max(math.ceil((lengths.max() - rows) / further), 0)
    drawn = np.arange(width) < lengths[..., None]
    positions = np.zeros(drawn.shape, np.int64)
    positions[drawn] = torch.cat([batch for member in block for batch in member]).numpy()
    places = _sent(torch.from_numpy(positions), x.device)
    weights = _sent(torch.from_numpy(drawn), x.device).to(x.dtype)

    def part(step: int, start: int, count: int, reaches: list[bool] | None = None) -> Part:
        where = slice(None), step, slice(start, start + count)
        batch = places[where].flatten()
        return Part(x.index_select(0, batch), y.index_select(0, batch), weights[where], reaches)

    for step, own in enumerate(lengths.T):
        starts = range(rows, own.max(), further)
        yield [part(step, 0, rows), *(part(step, at, further, (own > at).tolist()) for at in starts)]


def _sent(values: Tensor, device: torch.device) -> Tensor:
    # Only a copy from pinned memory leaves the host free.
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)
