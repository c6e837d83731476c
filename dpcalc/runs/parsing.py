"""Values as people type them. Flags, Python keywords and files all come through here.

Each function takes the option's name first, for its messages.
"""

import math
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeVar

from dpcalc.errors import InputError

_SUFFIXES = {"%": Fraction(1, 100), "k": Fraction(1000), "K": Fraction(1000), "M": Fraction(10**6)}

POINTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})*\.\d\d0")

_Value = TypeVar("_Value")
_Word = TypeVar("_Word", bound=str)


def number(name: str, value: object) -> float:
    """A finite number.

    >>> number("delta", "1/200_000"), number("q", "1%")
    (5e-06, 0.01)
    """
    return float(_read(name, value))


def fraction(name: str, value: object) -> Fraction:
    """The exact number that was meant, where a float's rounding could add a step.

    >>> fraction("q", 0.7), fraction("q", 256 / 60000)
    (Fraction(7, 10), Fraction(8, 1875))
    """
    return _exact(_read(name, value))


class Ratio(NamedTuple):
    """A rate, and the N that it was typed with as B/N, or else 1."""

    value: Fraction
    denominator: int


def ratio(name: str, value: object) -> Ratio:
    """As `fraction`, without forgetting a denominator that cancels.

    >>> ratio("q", "1000/10M").denominator
    10000000
    """
    exact = fraction(name, value)
    bottom = value.partition("/")[2] if isinstance(value, str) else ""
    return Ratio(exact, int(number(name, bottom)) if bottom else 1)


def require_plain_thousands(name: str, value: object) -> None:
    """Refuse a count such as 60.000, which is sixty in some countries and sixty thousand in others."""
    if isinstance(value, str) and POINTED_THOUSANDS.fullmatch(text := value.strip()):
        raise InputError(
            f"`{name}` is ambiguous: in {shown(text)} the point could mark thousands or decimals. "
            f"Write {text.replace('.', '')} for thousands, and leave out a decimal's last zeros."
        )


def numbers(name: str, value: object, each: Callable[[str, object], _Value]) -> tuple[_Value, ...]:
    """One value or more, each read by `each`.

    >>> numbers("epochs", "100, 4e2", number)
    (100.0, 400.0)
    """
    items: list[object]
    if isinstance(value, str):
        parts = [part.strip() for part in value.split(",")]
        if len(parts) > 1 and not all(parts):
            raise InputError(f"`{name}` has a stray comma in {shown(value)}. Write a list as 1,2,3.")
        if any(len(part) > 1 and part[0] == "0" and part[1].isdigit() for part in parts[1:]):
            raise InputError(
                f"`{name}` is a list, so each comma in {shown(value)} starts a new number. "
                "Write thousands as 60000 or 60_000, and decimals with a point."
            )
        items = list(parts)
    else:
        items = list(value) if _is_list(value) and isinstance(value, Iterable) else [value]
    if not items:
        raise InputError(f"`{name}` is empty. Give at least one number.")
    return tuple(each(name, item) for item in items)


def choice(name: str, value: object, choices: Collection[_Word]) -> _Word:
    """One of `choices`, in any letter case, and with _ for -.

    >>> choice("adjacency", "Zero_Out", ["add-remove", "zero-out"])
    'zero-out'
    """
    typed = value.strip().lower().replace("_", "-") if isinstance(value, str) else ""
    for word in choices:
        if word == typed:
            return word
    hint = f" Did you mean {close}?" if (close := closest(typed, choices)) else ""
    raise InputError(f"`{name}` must be {either(choices)}, not {shown(value)}.{hint}")


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a slip for."""
    from difflib import get_close_matches  # Only a mistake pays for this import.

    return next(iter(get_close_matches(word.lower(), list(known), n=1)), None)


def either(words: Iterable[str], joined_by: str = "or") -> str:
    """The words as alternatives: a, b or c."""
    *others, last = words
    return f"{', '.join(others)} {joined_by} {last}" if others else last


def shown(value: object) -> str:
    """A user's value for a message: quoted, and cut short if it is long."""
    # Python refuses to print an integer of thousands of digits.
    return "a huge number" if isinstance(value, int) and abs(value) > 1e300 else reprlib.repr(value)


def _read(name: str, value: object) -> float | Fraction:
    try:
        if isinstance(value, float | int | Fraction) and not isinstance(value, bool):
            read = value
        elif _is_list(value):
            raise InputError(f"`{name}` takes one number, not the list {shown(value)}.")
        else:
            # The text of a NumPy float32 is the number that was meant; its bits are not.
            read = _from_text(name, str(value))
        if math.isfinite(read):
            return read + 0  # No negative zero.
    except InputError:
        raise
    except ValueError:
        raise InputError(
            f"`{name}` must be a number, such as 0.01, 1e-5, 60_000 or 256/60000, not {shown(value)}."
        ) from None
    except ArithmeticError:
        pass
    raise InputError(f"`{name}` must be a finite number, not {shown(value)}.")


def _from_text(name: str, text: str) -> float | Fraction:
    if "," in text:
        raise InputError(
            f"`{name}` takes one number, and {shown(text)} has a comma. "
            "Write decimals with a point (0.5), and thousands as 60000 or 60_000."
        )
    # A paper's minus sign is not the keyboard's.
    top, slash, bottom = text.replace("\N{MINUS SIGN}", "-").partition("/")
    require_plain_thousands(name, bottom.partition("^")[0])
    return _exact(_term(top)) / _exact(_term(bottom)) if slash else _term(top)


def _term(text: str) -> float | Fraction:
    base, caret, exponent = text.strip().replace("**", "^").partition("^")
    if caret:
        if float(base) < 0:  # It could be a negative number's power, or a power's negative.
            raise ValueError(text)
        # pow() can miss a power of ten by a bit.
        if float(base) == 10 and float(exponent).is_integer():
            return float(f"1e{float(exponent):.0f}")
        return math.pow(float(base), float(exponent))
    if base[-1:] in _SUFFIXES:
        return _meant(float(base[:-1])) * _SUFFIXES[base[-1]]
    return float(base)


def _exact(value: float | Fraction) -> Fraction:
    return _meant(value) if isinstance(value, float) else Fraction(value)


@lru_cache(maxsize=256)  # Thousands of stages can share one rate.
def _meant(value: float) -> Fraction:
    """The short decimal, or else the simple ratio, that rounds to `value`."""
    if value.is_integer():
        return Fraction(int(value))
    text = f"{value:.12g}"
    if float(text) == value:
        return Fraction(text)
    bits = Fraction(value)
    for largest in (10**6, 10**8, 10**10):
        if float(ratio := bits.limit_denominator(largest)) == value:
            return ratio
    return bits


def _is_list(value: object) -> bool:
    if isinstance(value, str | bytes | Mapping):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
