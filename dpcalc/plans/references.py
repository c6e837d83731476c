"""Values that a plan takes from the job's own config, so that the two cannot drift apart."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import path_of, within
from dpcalc.plans import documents
from dpcalc.runs import limits
from dpcalc.runs.parsing import closest, shown

MOST_FACTORS = 10


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """Follows the references of one plan, and reads each file once."""

    folder: Path
    loaded: dict[tuple[str, str], Any] = field(default_factory=dict)

    def resolve(self, name: str, value: object, *, several: bool = False) -> tuple[object, list[str]]:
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
            self.loaded[file, path.suffix] = document = documents.load(path)
            _require_final(document, path)
        return self.loaded[file, path.suffix]

    def _one(self, name: str, value: object, *, several: bool = False) -> tuple[object, list[str]]:
        if isinstance(value, str):
            return value, []
        if not isinstance(value, dict):
            return _usable(value, f"`{name}`"), []
        require_known(value, ("file", "key"), f" in the reference of `{name}`")
        if len(value) < 2:
            raise InputError(
                f'`{name}` needs both a file and a key, as in {{ file = "a.yaml", key = "a.b" }}.'
            )
        with within(f"`{name}`"):
            path, parts = self.folder / path_of("file", value["file"]), _parts(value["key"])
            found = _look_up(self.document(path), parts, path, literal=isinstance(value["key"], list))
        source = f"{'.'.join(parts)} in {path}"
        items = list(found.values()) if isinstance(found, dict) else found
        for item in items if several and isinstance(items, list) else [found]:
            _usable(item, f"`{name}` comes from {source}, which")
        return found, [source]

    def _product(self, name: str, value: dict[str, object]) -> tuple[object, list[str]]:
        require_known(value, ("product",), f" in the product of `{name}`")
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


def require_known(keys: Collection[Any], known: Collection[str], where: str = "") -> None:
    """Refuse a key that is not `known`, and name the nearest one that is."""
    for key in keys:
        if key not in known:
            close = closest(str(key)[:100], known)
            fix = f"Did you mean `{close}`?" if close else f"The keys are {', '.join(known)}."
            raise InputError(f"There is no key {shown(key)}{where}. {fix}")


def _parts(key: object) -> list[str]:
    """A dotted key, in which a[0] is a.0, or a list of the exact keys."""
    if isinstance(key, str):
        parts = re.sub(r"\[(\d+)\]", r".\1", key).removeprefix(".").split(".")
    else:
        parts = (
            [str(part) if type(part) in (str, int) else "" for part in key] if isinstance(key, list) else []
        )
    if not 0 < len(parts) <= documents.MOST_DEPTH or not all(parts):
        raise InputError(f'`key` must be a path such as "dp.sigma" or "phases[0].sigma", not {shown(key)}.')
    return parts


def _look_up(document: object, parts: Sequence[str], path: Path, *, literal: bool) -> object:
    reached = list(_walk(document, parts, 0, literal=literal))
    found = [value for used, value in reached if used == len(parts)]
    key = ".".join(parts)
    if len(found) > 1:
        raise InputError(
            f"{key} matches more than one value in {path}, as a key there has a dot in its name. "
            'Give the exact keys as a list, as in key = ["dp", "sigma"].'
        )
    if found:
        return found[0]
    used, last = max(reached, key=lambda pair: pair[0])
    place = ".".join(parts[:used]) or "The file"
    if isinstance(last, dict):
        close = closest(parts[used][:100], (name for name in islice(last, 1000) if isinstance(name, str)))
        hint = f"Did you mean {'.'.join([*parts[:used], close, *parts[used + 1 :]])}?" if close else ""
        reason = hint or f"{place} has no {shown(parts[used])}."
    elif isinstance(last, list):
        reason = f"{place} is a list of {len(last)}, numbered from 0."
    else:
        reason = f"{place} {_fault(last) or 'is a single value'}."
    raise InputError(f"There is no key {key} in {path}. {reason}")


def _walk(value: object, parts: Sequence[str], used: int, *, literal: bool) -> Iterator[tuple[int, object]]:
    """Every value that the parts lead to on the way, with how many of them it took."""
    yield used, value
    if used == len(parts):
        return
    if isinstance(value, dict):
        for end in range(used + 1, (used + 1 if literal else len(parts)) + 1):
            if (key := ".".join(parts[used:end])) in value:
                yield from _walk(value[key], parts, end, literal=literal)
    elif (
        isinstance(value, list) and re.fullmatch("[0-9]{1,9}", parts[used]) and int(parts[used]) < len(value)
    ):
        yield from _walk(value[int(parts[used])], parts, used + 1, literal=literal)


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
    if isinstance(value, documents.Unclear):
        return value.reason
    if isinstance(value, str) and ("${" in value or value.strip() == "???"):
        return f"is {shown(value)}, an unresolved placeholder that only the job fills in"
    return None


def _require_final(document: object, path: Path) -> None:
    """Refuse a Hydra config whose own values the entries after `_self_` can override."""
    defaults = document.get("defaults") if isinstance(document, dict) else None
    if not isinstance(defaults, list) or "_self_" not in defaults:
        return
    for entry in defaults[defaults.index("_self_") + 1 :]:
        options = entry.items() if isinstance(entry, dict) else [(entry, entry)]
        for group, option in options:
            if option is not None and not str(group).startswith("override "):
                raise InputError(
                    f"{path} lists {shown(group)} after _self_ in its defaults, so Hydra may override its "
                    "values. Put _self_ last, or use the output of 'python train.py --cfg job --resolve'."
                )
