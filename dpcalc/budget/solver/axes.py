"""The values that an unknown can take. Each prints exactly, so what is tried is what is reported."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from dpcalc import rounding
from dpcalc.runs import limits

Value = TypeVar("Value", int, float)


@dataclass(frozen=True, kw_only=True)
class Axis(Generic[Value]):
    """Positive values from `least` to `most`, along which a cost is monotone."""

    least: Value
    most: Value
    slope: float
    """A first guess at d log(cost) / d log(value). Its sign says which way the cost rises."""
    floor: Callable[[float], Value]
    """The largest value of the axis that is not above a number."""
    after: Callable[[Value], Value]
    """The next value up."""
    exhaustive: bool
    """Whether to go on until the next value fails, or to stop within the tolerance of it."""
    steep: bool = False
    """Whether the cost is known to change, in proportion, at least as fast as the value.

    Then a cost just under the target ends the search. Otherwise it may be a plateau, and only a
    failure close by does.
    """


def sigmas(tolerance: float, *, steep: bool = False) -> Axis[float]:
    """Noise levels inside the limits, at the digits that `tolerance` calls for."""
    digits = rounding.digits_for(tolerance)
    return Axis(
        least=limits.SIGMA.least,
        most=limits.SIGMA.most,
        slope=-1.5,
        floor=lambda sigma: float(rounding.down(sigma, digits)),
        after=lambda sigma: float(rounding.up(math.nextafter(sigma, math.inf), digits)),
        exhaustive=False,
        steep=steep,
    )


def counts(least: int = 1, most: int = int(limits.STEPS.most), slope: float = 0.55) -> Axis[int]:
    """Whole numbers that raise the cost. The defaults suit steps."""
    return Axis(
        least=least, most=most, slope=slope, floor=math.floor, after=lambda count: count + 1, exhaustive=True
    )


def milestones(axis: Axis[int], spacing: float) -> Axis[int]:
    """Both ends of `axis`, and values between them that are about the relative `spacing` apart or more.

    >>> coarse = milestones(counts(), 0.1)
    >>> [coarse.floor(7), coarse.floor(1000), coarse.after(960)]
    [7, 960, 1024]
    """
    bits = math.ceil(-math.log2(spacing))

    def stride(count: int) -> int:
        return 1 << max(count.bit_length() - bits, 0)

    def floor(number: float) -> int:
        last = axis.after(axis.floor(number)) - 1
        return axis.most if number >= axis.most else axis.floor(max(last - last % stride(last), axis.least))

    def after(count: int) -> int:
        first = axis.after(count)
        return axis.floor(min(first + -first % stride(first), axis.most))

    return replace(axis, floor=floor, after=after)
