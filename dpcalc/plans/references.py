"""Values that a plan takes from the job's own config, so that the two cannot drift apart."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import path_of, within
from dpcalc.options.option import require_known
from dpcalc.plans import documents
from dpcalc.plans.values import MOST_DEPTH, Unclear, as_number, is_harmless, is_open
from dpcalc.runs import limits
from dpcalc.runs.parsing import closest, shown

MOST_FACTORS = 10
_SECRET_NAME = re.compile(r"(?:token|password|passwd|secret|key|credentials?)$", re.IGNORECASE)

Keys = tuple[str | int, ...]
"""The way to a value in a document. A number is a place in a list."""


@dataclass(frozen=True, kw_only=True)
class Reference:
    """One key of a config, and its value."""

    path: Path
    keys: Keys
    value: object

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.keys))} in {self.path}"


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """Follows the references of one plan, and reads each file once."""

    folder: Path
    loaded: dict[tuple[str, str], Any] = field(default_factory=dict)

    def resolve(self, name: str, value: object, *, several: bool = False) -> tuple[object, list[Reference]]:
        """The value of the plan's key `name`, and each config key that it came from.

        With `several`, the value can be a list, or a table of values by name.
        """
        if isinstance(value, dict) and "product" in value:
            return self._product(name, value)
        if several and isinstance(value, list):
            items = [self._one(name, item) for item in value]
            return [item for item, _ in items], [source for _, sources in items for source in sources]
        if several and isinstance(value, dict) and not value.keys() & {"file", "key"}:
            sizes, sources = self.resolve(name, list(value.values()), several=True)
            assert isinstance(sizes, list)
            return dict(zip(value, sizes, strict=True)), sources
        return self._one(name, value, several=several)

    def document(self, path: Path) -> Any:
        """The content of a config or of a saved state."""
        # By the file itself, so that many spellings of one path cost one reading.
        file = os.path.realpath(path)
        if (file, path.suffix) not in self.loaded:
            self.loaded[file, path.suffix] = documents.load(path)
        return self.loaded[file, path.suffix]

    def find(self, file: object, key: object, *, may_be_absent: bool = False) -> Reference:
        """The value at a key of a file. One that may be absent, and is, has the value None."""
        path, parts = self.folder / path_of("file", file), _parts(key)
        reached = list(_walk(self.document(path), parts, 0, (), literal=isinstance(key, list)))
        found = [
            Reference(path=path, keys=keys, value=at) for used, keys, at in reached if used == len(parts)
        ]
        if len(found) > 1:
            raise InputError(
                f"{'.'.join(parts)} matches more than one value in {path}, as a key there has a dot in its "
                'name. Give the exact keys as a list, as in key = ["dp", "sigma"].'
            )
        if found:
            return found[0]
        used, keys, last = max(reached, key=lambda step: step[0])
        if may_be_absent and not is_open(last):
            return Reference(path=path, keys=(*keys, *parts[used:]), value=None)
        raise InputError(f"There is no key {'.'.join(parts)} in {path}. {_why_absent(parts, used, last)}")

    def _one(self, name: str, value: object, *, several: bool = False) -> tuple[object, list[Reference]]:
        if isinstance(value, str):
            return value, []
        if not isinstance(value, dict):
            return _usable(value, f"`{name}`"), []
        require_known(value, ("file", "key"), where=f" in the reference of `{name}`")
        if len(value) < 2:
            raise InputError(
                f'`{name}` needs both a file and a key, as in {{ file = "a.yaml", key = "a.b" }}.'
            )
        with within(f"`{name}`"):
            source = self.find(value["file"], value["key"])
        found = source.value
        if isinstance(found, str) and as_number(found) is None and _SECRET_NAME.search(str(source.keys[-1])):
            raise InputError(f"`{name}` comes from {source}, which looks like a secret. Name another key.")
        items = list(found.values()) if isinstance(found, dict) else found
        for item in items if several and isinstance(items, list) else [found]:
            _usable(item, f"`{name}` comes from {source}, which")
        return found, [source]

    def _product(self, name: str, value: dict[str, object]) -> tuple[object, list[Reference]]:
        require_known(value, ("product",), where=f" in the product of `{name}`")
        factors = value["product"]
        if not isinstance(factors, list) or not 0 < len(factors) <= MOST_FACTORS:
            raise InputError(
                f"The product of `{name}` must list from 1 to {MOST_FACTORS} counts or references."
            )
        product, sources = 1, []
        for factor in factors:
            count, origin = self._one(name, factor)
            try:
                # Counts only, so that two of Lightning's -1 ("all devices") cannot make a 1.
                product *= limits.RECORDS.count(name, count)
            except InputError as error:
                raise InputError(
                    f"{error} It is a factor, from {origin[0] if origin else 'the plan'}."
                ) from None
            sources += origin
        return product, sources


def _parts(key: object) -> list[str]:
    """A dotted key, in which a[0] is a.0, or a list of the exact keys."""
    if isinstance(key, str):
        parts = re.sub(r"\[(\d+)\]", r".\1", key).removeprefix(".").split(".")
    else:
        parts = (
            [str(part) if type(part) in (str, int) else "" for part in key] if isinstance(key, list) else []
        )
    if not 0 < len(parts) <= MOST_DEPTH or not all(parts):
        raise InputError(f'`key` must be a path such as "dp.sigma" or "phases[0].sigma", not {shown(key)}.')
    return parts


def _why_absent(parts: Sequence[str], used: int, last: object) -> str:
    """`last` is the value that the first `used` parts lead to."""
    place = ".".join(parts[:used]) or "The file"
    if isinstance(last, dict):
        close = closest(parts[used][:100], (name for name in islice(last, 1000) if isinstance(name, str)))
        hint = f"Did you mean {'.'.join([*parts[:used], close, *parts[used + 1 :]])}?" if close else ""
        return hint or f"{place} has no {shown(parts[used])}."
    if isinstance(last, list):
        return f"{place} is a list of {len(last)}, numbered from 0."
    return f"{place} {_fault(last) or 'is a single value'}."


def _walk(
    value: object, parts: Sequence[str], used: int, keys: Keys, *, literal: bool
) -> Iterator[tuple[int, Keys, object]]:
    """Every value that the parts lead to on the way, with how many of them it took, and its keys."""
    yield used, keys, value
    if used == len(parts):
        return
    if isinstance(value, dict):
        for end in range(used + 1, (used + 1 if literal else len(parts)) + 1):
            if (key := ".".join(parts[used:end])) in value:
                yield from _walk(value[key], parts, end, (*keys, key), literal=literal)
    elif (
        isinstance(value, list) and re.fullmatch("[0-9]{1,9}", parts[used]) and int(parts[used]) < len(value)
    ):
        index = int(parts[used])
        yield from _walk(value[index], parts, used + 1, (*keys, index), literal=literal)


def _usable(value: object, subject: str) -> object:
    if fault := _fault(value):
        raise InputError(f"{subject} {fault}. Write the plain value there.")
    if isinstance(value, Mapping | list):
        kind = "list" if isinstance(value, list) else "table"
        raise InputError(f"{subject} is a {kind}, and one value belongs there. Name one of its items.")
    return value


def _fault(value: object) -> str | None:
    # An empty value must not count as "not given": the default would take the place of the job's own.
    if value is None:
        return "is empty"
    if isinstance(value, Unclear):
        return value.reason
    if is_open(value):
        text = f"{shown(value)}, " if is_harmless(value) else ""
        return f"is {text}an unresolved placeholder that only the job fills in"
    return None
