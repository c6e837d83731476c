"""How far one record can move C x, for a lower-triangular Toeplitz C. Proofs has the argument.

Magnitudes are rounded up to whole multiples of a tiny unit, and all sums of them are exact.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

_BITS = 120
"""The unit is 2 to the minus this, which is far below the least first coefficient."""


@dataclass(frozen=True, kw_only=True)
class Blt:
    """A buffered linear Toeplitz matrix: c[0] = 1, and c[j] is the sum of scale * decay^(j - 1)."""

    decays: tuple[float, ...]
    scales: tuple[float, ...]


Column = tuple[float, ...] | Blt
"""C's first column: its leading coefficients, after which it is 0, or a BLT."""


@lru_cache(maxsize=64)  # A search for sigma asks the same at each try.
def sensitivity(column: Column, steps: int, separation: int, participations: int) -> tuple[Fraction, bool]:
    """At least the norm of C x, in clip norms, and whether some record attains it.

    x is 0 but for at most `participations` of the `steps`, which are at least `separation` apart.

    >>> norm, attained = sensitivity((4.0, 3.0), steps=10, separation=2, participations=4)
    >>> float(norm), attained
    (10.0, True)
    """
    sizes = _blt_sizes(column, steps) if isinstance(column, Blt) else list(map(_size, column[:steps]))
    participations = min(participations, -(-steps // separation))
    if participations == 1 or not any(sizes[separation:]):
        # A record's columns share no row, so their signs and their shape do not matter.
        squares = list(accumulate(size * size for size in sizes))
        lengths = (min(steps - turn * separation, len(sizes)) for turn in range(participations))
        return _root(sum(squares[length - 1] for length in lengths)), True
    falling = list(accumulate(reversed(sizes), max))[::-1]
    attained = falling == sizes and (isinstance(column, Blt) or min(column[:steps]) >= 0)
    return _root(_squared_sum_of_columns(falling, steps, separation, participations)), attained


def _squared_sum_of_columns(sizes: Sequence[int], steps: int, separation: int, participations: int) -> int:
    """The squared norm of the sum of the columns 0, `separation`, and so on."""
    rows = min(steps, (participations - 1) * separation + len(sizes))
    padded = [*sizes, *[0] * (rows - len(sizes))]
    total = 0
    for offset in range(min(separation, rows)):
        sums = list(accumulate(padded[offset::separation]))
        sums[participations:] = map(operator.sub, sums[participations:], sums[:-participations])
        total += sum(map(operator.mul, sums, sums))
    return total


def _blt_sizes(blt: Blt, steps: int) -> list[int]:
    sizes = [_size(1.0), *[0] * (steps - 1)]
    for decay, scale in zip(blt.decays, blt.scales, strict=True):
        (numerator, denominator), term = decay.as_integer_ratio(), _size(scale)
        shift = denominator.bit_length() - 1
        for index in range(1, steps):
            sizes[index] += term
            term = -(-term * numerator >> shift)
    return sizes


def _size(coefficient: float) -> int:
    return math.ceil(math.ldexp(abs(coefficient), _BITS))


def _root(square: int) -> Fraction:
    return Fraction(math.isqrt(square - 1) + 1, 1 << _BITS)
