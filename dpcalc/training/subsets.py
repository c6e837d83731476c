"""Uniform subsets, many at once and in tensors of a fixed shape, so that a GPU draws them without a wait."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def uniform_subsets(sizes: Tensor, counts: Tensor, keys: Tensor, width: int) -> Tensor:
    """Rows of `width` numbers. The first `count` of each are a uniform subset of range(size), the rest 0.

    The arguments have a last axis of length 1. A row depends on nothing but its size, count and random key.

    This is Floyd's algorithm (Bentley and Floyd, 1987). Place j picks a number up to its own top,
    size - count + j, and takes that top instead if an earlier place has the number.

    >>> three = torch.tensor([3])
    >>> sorted(uniform_subsets(three, three, keys=torch.tensor([7]), width=4).tolist())
    [0, 0, 1, 2]
    """
    places = torch.arange(width, device=keys.device)
    first_top = sizes - counts
    tops = first_top + places
    picks = _splitmix(keys, places + 1) % (tops + 1)
    # An earlier place has the number if it picked the same,
    ordered, order = picks.sort(stable=True)
    repeats = pad(ordered[..., 1:] == ordered[..., :-1], (1, 0))
    is_taken = torch.zeros_like(repeats).scatter_(-1, order, repeats)
    # or if the number is its top and its own pick was taken. Each pass follows such chains twice as far.
    earlier = torch.where(picks >= first_top, picks - first_top, places)
    for _ in range(width.bit_length()):
        is_taken |= is_taken.gather(-1, earlier)
        earlier = earlier.gather(-1, earlier)
    return torch.where(is_taken, tops, picks) * (places < counts)


def _splitmix(seeds: Tensor, numbers: Tensor) -> Tensor:
    """The top 63 bits of these outputs of SplitMix64 (Steele, Lea and Flood, 2014).

    Torch's generators would take a call for each member. The constants are written as signed numbers.

    >>> _splitmix(torch.tensor(0), torch.tensor([1, 2])).tolist() == [
    ...     0xE220A8397B1DCDAF >> 1,
    ...     0x6E789E6AA1B965F4 >> 1,
    ... ]
    True
    """
    bits = seeds + numbers * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ _shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ _shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return _shifted(bits ^ _shifted(bits, 31), 1)


def _shifted(bits: Tensor, places: int) -> Tensor:
    """To the right, as an unsigned number."""
    return (bits >> places) & ((1 << (64 - places)) - 1)
