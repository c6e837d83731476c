"""Numbers as people read them, rounded in the direction that keeps a claim true.

Upper bounds and noise levels round up; lower bounds, epochs and batch sizes round down.
"""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction

DIGITS = 5
"""Significant digits that resolve the default tolerance."""


def digits_for(tolerance: float) -> int:
    """The significant digits at which rounding costs a small part of `tolerance`."""
    return max(DIGITS, math.ceil(math.log10(50 / tolerance) - 1e-9))


def up(value: float, digits: int = DIGITS, *, within: float | None = None) -> str:
    """`value` rounded up. A value that is inside the budget `within` gets the digits to show so.

    >>> up(0.946871), up(3.0), up(1.23441e-7, 3), up(1.234551, within=1.23456)
    ('0.94688', '3', '1.24e-7', '1.23456')
    """
    while within is not None and value <= within < float(_rounded(value, digits, ROUND_CEILING)):
        digits += 1
    return _text(_rounded(value, digits, ROUND_CEILING))


def down(value: float, digits: int = DIGITS) -> str:
    """`value` rounded down.

    >>> down(0.946879), down(123456.7)
    ('0.94687', '123450')
    """
    return _text(_rounded(value, digits, ROUND_FLOOR))


def nearest(value: float, digits: int = DIGITS) -> str:
    """`value` rounded to the nearest, for a figure that is no bound."""
    return _text(_rounded(value, digits, ROUND_HALF_EVEN))


def exact(value: float) -> str:
    """The shortest text that reads back as `value`, for what the user gave.

    >>> exact(1e-05), exact(4.0), exact(0.1)
    ('1e-5', '4', '0.1')
    """
    return nearest(value, 17)


def percent_up(rate: float, digits: int = 3) -> str:
    """A rate as a percentage, rounded up.

    >>> percent_up(0.22341), percent_up(0.07)
    ('22.4%', '7%')
    """
    return _text(_rounded(rate, digits, ROUND_CEILING).scaleb(2, _context())) + "%"


def float_below(exact: Fraction) -> float:
    """The largest float that is not above `exact`."""
    nearest = float(exact)
    return nearest if nearest <= exact else math.nextafter(nearest, -math.inf)


def decimal_above(exact: Fraction) -> float:
    """The float nearest to `exact` whose shortest text is not below it, so that 0.1 and 0.2 make 0.3."""
    nearest = float(exact)
    return nearest if Fraction(repr(nearest)) >= exact else math.nextafter(nearest, math.inf)


def counted(number: float, noun: str) -> str:
    """A number with its noun.

    >>> counted(10000, "step"), counted(1, "epoch"), counted(0.25, "epoch")
    ('10,000 steps', '1 epoch', '0.25 epochs')
    """
    text = f"{int(number):,}" if number == int(number) else exact(number)
    return f"{text} {noun}" + ("" if number == 1 else "s")


def _rounded(value: float, digits: int, direction: str) -> Decimal:
    # Starting from the shortest text keeps 0.1 from rounding up to 0.10001.
    shortest = repr(float(value)).removesuffix(".0")
    return _context(digits, direction).create_decimal(shortest)


def _context(digits: int = 28, direction: str = ROUND_HALF_EVEN) -> Context:
    # A setting that is left out would come from decimal.DefaultContext, which the caller may have changed.
    return Context(prec=digits, rounding=direction, Emin=-999, Emax=999, capitals=1, clamp=0, traps=[])


def _text(number: Decimal) -> str:
    if not number.is_finite():
        return str(float(number))
    if -4 <= number.adjusted() < 10:
        return f"{number:f}"
    return f"{number.normalize(_context()):e}".replace("e+", "e")
