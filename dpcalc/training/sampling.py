"""Which examples are taken."""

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
_TOKENS_AT_ONCE = {"cpu": 512, "cuda": 4096}


class TakesTokens(nn.Module):
    """A model whose outputs do not depend on how much `PADDING` its rows have."""


def batches_of(trial: Trial, size: int, random: np.random.Generator) -> Iterator[Tensor]:
    """The positions among `size` examples that each step reads, without end. `trial` is as it is run."""
    batch = trial.batch_size
    match trial.sampling:
        case "poisson":
            while True:
                yield poisson_batch(size, batch / size, random)
        case "fixed":
            while True:
                yield torch.from_numpy(random.choice(size, batch, replace=False, shuffle=False))
        case "shuffle":
            while True:  # A last, short batch is dropped.
                yield from torch.from_numpy(random.permutation(size)[size % batch :]).view(-1, batch)
        case "fixed-order":
            order, places = torch.from_numpy(random.permutation(size)), torch.arange(batch)
            while True:  # Round and round, so a record's steps are at least size // batch apart.
                yield order[places % size]
                places += batch
    sampler = _sampler(trial, size, seed=int(random.integers(2**63)))
    while True:
        yield from (torch.tensor(each, dtype=torch.int64) for each in sampler)


def _sampler(trial: Trial, size: int, seed: int) -> samplers.Sampler:
    match trial.sampling, trial.column:
        case "balls-in-bins", _:
            return samplers.BallsInBins(size, trial.batch_size, seed)
        case "truncated", _:
            return samplers.TruncatedPoisson(
                size, trial.batch_size, seed, max_batch_size=trial.max_batch_size
            )
        case "cyclic", tuple(coefficients):
            return samplers.Cyclic(size, trial.batch_size, seed, bands=len(coefficients))
    raise ValueError(f"No sampler draws {trial.sampling} batches for {trial.mechanism}")


def poisson_batch(size: int, q: float, random: np.random.Generator) -> Tensor:
    """Positions that each join with probability `q`, independently; maybe none.

    A binomial count of them, chosen uniformly, has that law and costs the batch rather than the data set.
    """
    return torch.from_numpy(random.choice(size, random.binomial(size, q), replace=False, shuffle=False))


def chunks(model: nn.Module, x: Tensor, y: Tensor, most: int) -> Iterable[tuple[Tensor, Tensor]]:
    """A batch in parts of at most `most` examples, in any order. An empty batch has none."""
    if isinstance(model, TakesTokens):
        return ((rows, y[places]) for places, rows in by_length(x, most))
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
    lengths, order = (rows != PADDING).sum(dim=1).sort(descending=True, stable=True)
    widths, start = lengths.tolist(), 0
    while start < len(rows):
        count = max(1, min(most, _TOKENS_AT_ONCE[rows.device.type] // widths[start]))
        places = order[start : start + count]
        yield places, rows[places, : widths[start]]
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
