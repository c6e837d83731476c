"""Which examples are taken."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc import samplers
from dpcalc.calibration.trials import Trial

PADDING = -1
"""Fills a row of token ids up, after the end of its text."""
TOKENS_TRIED = 8
"""As much of a text as it takes to try a model out."""
BY_SUBSET = ("poisson", "fixed", "truncated", "cyclic")
"""The samplers whose batch, given its length, is a fresh uniform subset."""
_TOKENS_AT_ONCE = {"cpu": 512, "cuda": 4096}


class TakesTokens(nn.Module):
    """A model whose outputs do not depend on how much `PADDING` its rows have."""


def batches_of(trial: Trial, size: int, random: np.random.Generator) -> Iterator[samplers.Indices]:
    """The positions among `size` examples that each step reads, without end. `trial` is as it is run."""
    batch = trial.batch_size
    match trial.sampling:
        case "shuffle":
            while True:  # A last, short batch is dropped.
                yield from random.permutation(size)[size % batch :].reshape(-1, batch)
        case "balls-in-bins":
            bins = -(-size // batch)
            while True:  # Given the bins' sizes, every way to fill them is as likely.
                ends = random.multinomial(size, np.full(bins, 1 / bins)).cumsum()
                yield from np.split(random.permutation(size), ends[:-1])
        case "fixed-order":
            order = np.resize(random.permutation(size), size + batch)
            for start in itertools.count(step=batch):
                # Round and round, so a record's steps are at least size // batch apart.
                yield order[start % size :][:batch]
    for among, count in subsets_of(trial, size, random):
        chosen = random.choice(len(among), count, replace=False, shuffle=False)
        yield chosen if among.step == 1 else among.start + among.step * chosen


def subsets_of(trial: Trial, size: int, random: np.random.Generator) -> Iterator[tuple[range, int]]:
    """For a sampler of `BY_SUBSET`: the positions that each step chooses among, and how many it takes.

    A binomial count of them has the law of Poisson sampling, and costs the batch rather than the data set.
    """
    batch, everyone = trial.batch_size, range(size)
    match trial.sampling, trial.column:
        case "poisson", _:
            while True:
                yield everyone, random.binomial(size, batch / size)
        case "fixed", _:
            while True:
                yield everyone, batch
        case "truncated", _:
            cap = samplers.TruncatedPoisson(size, batch, max_batch_size=trial.max_batch_size).max_batch_size
            while True:
                yield everyone, min(random.binomial(size, batch / size), cap)
        case "cyclic", tuple(coefficients):
            bands = len(coefficients)
            for part in itertools.cycle(everyone[start::bands] for start in range(bands)):
                yield part, random.binomial(len(part), batch / (size // bands))
    raise ValueError(f"No sampler draws {trial.sampling} batches for {trial.mechanism}")


def chunks(model: nn.Module, x: Tensor, y: Tensor, most: int) -> Iterable[tuple[Tensor, Tensor]]:
    """A batch in parts of at most `most` examples, in any order. An empty batch has none."""
    if isinstance(model, TakesTokens):
        return ((rows, y[places]) for places, rows in by_length(x, most))
    return even_chunks(x, y, most)


def even_chunks(x: Tensor, y: Tensor, most: int) -> Iterable[tuple[Tensor, Tensor]]:
    parts = -(-len(x) // most)
    if parts <= 1:
        return [(x, y)] * parts
    return zip(x.tensor_split(parts), y.tensor_split(parts), strict=True)


def by_length(rows: Tensor, most: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Texts of like length together, so that little work goes on padding: their places, and their rows.

    >>> rows = torch.tensor([[7, -1, -1], [7, 8, 9], [7, 8, -1]])
    >>> [(places.tolist(), part.tolist()) for places, part in by_length(rows, 2)]
    [([1, 2], [[7, 8, 9], [7, 8, -1]]), ([0], [[7]])]
    """
    for places, width in like_lengths((rows != PADDING).sum(dim=1), most, rows.device):
        yield places, rows[places, :width]


def like_lengths(lengths: Tensor, most: int, device: torch.device) -> Iterator[tuple[Tensor, int]]:
    """The places of the texts that `device` takes at once, and the length of their longest."""
    ordered, order = lengths.sort(descending=True, stable=True)
    widths, start = ordered.tolist(), 0
    while start < len(widths):
        count = max(1, min(most, _TOKENS_AT_ONCE[device.type] // widths[start]))
        yield order[start : start + count], widths[start]
        start += count


def padded(x: Tensor) -> Tensor:
    """The batch, with up to a sixteenth of it repeated at the end. Leave those out of the loss.

    Kernels are compiled for each size of batch, and Poisson batches come in hundreds.

    >>> [len(padded(torch.zeros(size))) for size in (31, 241, 248, 257)]
    [31, 248, 248, 272]
    """
    extra = -len(x) % (1 << max(len(x).bit_length() - 5, 0))
    return torch.cat([x, x[:extra]]) if extra else x


def spaced(size: int, most: int) -> Tensor:
    """At most `most` positions at even steps, which keeps the classes' shares in sorted data.

    >>> spaced(10, 3).tolist()
    [0, 3, 6]
    """
    count = min(size, most)
    return torch.arange(count) * size // count


def a_few(x: Tensor) -> Tensor:
    """Three examples to try a model on. They differ where they can, since equal ones would hide a fault."""
    distinct: Tensor = torch.unique(x[spaced(len(x), 32)], dim=0)
    return distinct[torch.arange(3) * len(distinct) // 3]
