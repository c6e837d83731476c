"""The kinds of value that an option can take. Each reads what a user gave, or refuses it."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, SupportsFloat

from dpcalc.errors import InputError
from dpcalc.files import path_of
from dpcalc.runs import parsing
from dpcalc.runs.limits import Limit
from dpcalc.runs.parsing import shown

# What Python callers may pass. None always counts as not given.
Number = SupportsFloat | str | None
"""A Python or NumPy number, or text such as "1e-5", "10^-5", "256/60000", "60_000", "60k" or "1%"."""
Numbers = Number | Iterable[Number]
"""One number, several, or text with commas between them."""
Word = str | None
Words = str | Iterable[str] | None
Flag = bool | None
File = str | os.PathLike[str] | None


class Kind:
    """A value that a function of its own reads. The other kinds also tell the schema what they take."""

    def __init__(
        self, read: Callable[[str, object], Any], metavar: str, choices: Collection[str] = ()
    ) -> None:
        self.read = read
        """From the option's name and a user's value to the value that dpcalc works with."""
        self.metavar = metavar
        self.choices = choices
        """What shell completion offers."""
        self.in_gate = self
        """The kind that reads the option where a budget is to be checked."""


class Real(Kind):
    """A number inside `limit`, as a float."""

    def __init__(self, limit: Limit) -> None:
        super().__init__(limit.number, "NUMBER")
        self.limit = limit


class NoiseLevel(Real):
    """In a gate, noise below the limit is no bad input. It counts as none, and so is over any budget."""

    def __init__(self, limit: Limit) -> None:
        super().__init__(limit)
        self.in_gate = Real(replace(limit, least=0, or_zero=False))


class Count(Real):
    def __init__(self, limit: Limit, metavar: str = "COUNT") -> None:
        super().__init__(limit)
        self.read, self.metavar = limit.count, metavar


class Exact(Real):
    """A `Fraction`, for a number whose rounding could add a step."""

    def __init__(self, limit: Limit) -> None:
        super().__init__(limit)
        self.read = limit.fraction


class Rate(Real):
    """A `Ratio`, which remembers the N of B/N."""

    def __init__(self, limit: Limit) -> None:
        super().__init__(limit)
        self.read = limit.ratio


class Choice(Kind):
    def __init__(self, choices: Collection[str]) -> None:
        super().__init__(lambda name, value: parsing.choice(name, value, choices), "NAME", choices)


class OrAuto(Kind):
    """A value of another kind, or the word auto, which is read as `auto`."""

    def __init__(self, other: Kind, auto: object = "auto") -> None:
        def read(name: str, value: object) -> object:
            return auto if str(value).strip().lower() == "auto" else other.read(name, value)

        super().__init__(read, other.metavar)
        self.other = other


class Several(Kind):
    """A tuple of one value or more."""

    def __init__(self, each: Kind, *, distinct: bool = False, most: int = 10**6) -> None:
        super().__init__(self._read, "LIST", each.choices)
        self.each, self.distinct, self.most = each, distinct, most
        if each.in_gate is not each:
            self.in_gate = type(self)(each.in_gate, distinct=distinct, most=most)

    def _read(self, name: str, value: object) -> object:
        items = self._listed(name, value)
        values = [self.each.read(name, item) for item in items]
        return tuple(dict.fromkeys(values) if self.distinct else values)

    def _listed(self, name: str, value: object) -> tuple[object, ...]:
        items = parsing.numbers(name, value, lambda _, item: item)
        if len(items) > self.most:
            raise InputError(f"`{name}` lists {len(items):,} values. Give at most {self.most:,}.")
        return items


class Named(Several):
    """A dictionary, from a mapping or from a list. An item can be "name=value"; others are named by place."""

    def _read(self, name: str, value: object) -> object:
        values = {}
        for place, item in enumerate(
            self._listed(name, value.items() if isinstance(value, Mapping) else value)
        ):
            if isinstance(item, str):
                item = item.rpartition("=")[::2]
            label, each = item if isinstance(item, tuple) and len(item) == 2 else ("", item)
            if (label := str(label).strip() or str(place + 1)) in values:
                raise InputError(f"`{name}` has the name {shown(label)} twice. Give each its own name.")
            values[label] = self.each.read(name, each)
        return values


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False, not {shown(value)}.")
    return value


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"`{name}` must be text that is not empty, not {shown(value)}.")
    return value


SWITCH = Kind(_switch, "")
TEXT = Kind(_text, "TEXT")
PATH = Kind(path_of, "PATH")
