"""Values that a plan takes from the job's own config, so that the two cannot drift apart."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import path_of, within
from dpcalc.options.option import require_known
from dpcalc.plans import documents
from dpcalc.plans.values import (
    MOST_DEPTH,
    UNSTATED,
    Unclear,
    as_number,
    described,
    is_harmless,
    is_open,
    quoted,
    same,
)
from dpcalc.runs import limits
from dpcalc.runs.parsing import closest, shown

MOST_FACTORS = 10
MOST_ALIAS_HOPS = 10
PLACE_KEYS = ("file", "key", "flag", "hydra", "config", "overrides")
"""Those by which a table says where a value is."""
_OF_HYDRA = {"config", "overrides"}
_ALIAS = re.compile(r"\$\{(\.*)([\w-]++(?:\.[\w-]++|\[\d++\])*+)\}")
_SECRET_NAME = re.compile(r"(?:token|password|passwd|secret|key|credentials?)$", re.IGNORECASE)

Keys = tuple[str | int, ...]
"""The way to a value in a document. A number is a place in a list."""


@dataclass(frozen=True, kw_only=True)
class Composition:
    """What Hydra is asked to compose."""

    folder: Path
    config: str
    overrides: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """One key of a config, and its value."""

    path: Path
    keys: Keys
    value: object
    composition: Composition | None = None
    """With this, the config is what Hydra makes of the file."""
    aliased: tuple[Keys, ...] = ()
    """The keys that its `${...}` led through."""

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.keys)) or 'the top'} in {self.path}"

    def child(self, key: str | int, value: object) -> "Reference":
        return replace(self, keys=(*self.keys, key), value=value)


@dataclass(frozen=True, kw_only=True)
class Resolver:
    """Follows the references of one plan, and reads each file once."""

    folder: Path
    loaded: dict[tuple[str, str], Any] = field(default_factory=dict)
    composed: dict[Composition, object] = field(default_factory=dict)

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

    def root(self, place: Mapping[str, object]) -> Reference:
        """The whole config that a table names, by `file` or by `hydra`."""
        if ("file" in place) == ("hydra" in place) or ("file" in place and place.keys() & _OF_HYDRA):
            raise InputError("Give either `file`, or `hydra` with `config` and any `overrides`.")
        if "file" in place:
            path = self.folder / path_of("file", place["file"])
            return Reference(path=path, keys=(), value=self.document(path))
        overrides = place.get("overrides", [])
        if not isinstance(overrides, list) or not all(isinstance(each, str) for each in overrides):
            raise InputError('`overrides` must be a list of texts, as in ["experiment=big", "epochs=3"].')
        folder = self.folder / path_of("hydra", place["hydra"])
        name = path_of("config", place.get("config", "config")).as_posix().removesuffix(".yaml")
        path = folder / f"{name}.yaml"
        composition = Composition(folder=folder, config=name, overrides=tuple(overrides))
        if composition not in self.composed:
            from dpcalc.plans.readers.hydra import compose

            with within(path):
                self.composed[composition] = compose(folder, name, overrides, self.document)
        return Reference(path=path, keys=(), value=self.composed[composition], composition=composition)

    def find(self, place: Mapping[str, object], *, may_be_absent: bool = False) -> Reference:
        """The value, as it is written, at a table's `key` and `flag`. One that is absent may be None."""
        root = self.root(place)
        parts = _parts(place["key"]) if "key" in place else []
        if "flag" in place:
            if not isinstance(flag := place["flag"], str) or not flag.strip():
                raise InputError(f'`flag` must be a flag such as "--batch-size", not {shown(flag)}.')
            parts.append(flag)
        with within(root.path):
            reached = list(_walk(root.value, parts, 0, (), literal=isinstance(place.get("key"), list)))
        found = [replace(root, keys=keys, value=at) for used, keys, at in reached if used == len(parts)]
        if len(found) > 1:
            raise InputError(
                f"{'.'.join(parts)} matches more than one value in {root.path}, as a key there has a dot in "
                'its name. Give the exact keys as a list, as in key = ["dp", "sigma"].'
            )
        if found:
            return found[0]
        used, keys, last = max(reached, key=lambda step: step[0])
        if may_be_absent and (not is_open(last) or documents.flags_in(last)):
            return replace(root, keys=(*keys, *parts[used:]), value=None)
        noun = "flag" if "flag" in place and used == len(parts) - 1 else "key"
        why = _why_absent(parts, used, documents.flags_in(last) or last)
        raise InputError(f"There is no {noun} {'.'.join(parts)} in {root.path}. {why}")

    def followed(self, source: Reference) -> Reference:
        """With the value that its `${alias}` stands for. One that leads to no value is left as it is."""
        document = self.composed[source.composition] if source.composition else self.document(source.path)
        keys, value = source.keys, source.value
        passed: list[Keys] = []
        while (target := alias_target(keys, value)) and len(passed) < MOST_ALIAS_HOPS:
            parts = list(map(str, target))
            *_, (used, keys, value) = _walk(document, parts, 0, (), literal=True)
            if used < len(parts):
                return source
            passed.append(keys)
        return source if alias_target(keys, value) else replace(source, value=value, aliased=tuple(passed))

    def usable(self, name: str, written: Reference, *, several: bool = False) -> Reference:
        """A config's value for the plan's key `name`, once it is clear that the job reads the same."""
        source = self.followed(written)
        found = source.value
        names = (str(keys[-1]) for keys in (source.keys, *source.aliased))
        if isinstance(found, str) and as_number(found) is None and any(map(_SECRET_NAME.search, names)):
            raise InputError(f"`{name}` comes from {source}, which looks like a secret. Name another key.")
        items = list(found.values()) if isinstance(found, dict) else found
        for item in items if several and isinstance(items, list) else [found]:
            _usable(item, f"`{name}` comes from {source}, which")
        return source

    def _one(self, name: str, value: object, *, several: bool = False) -> tuple[object, list[Reference]]:
        if value == UNSTATED:
            raise InputError(f"`{name}` is still {UNSTATED}, as in a draft. State its value.")
        if isinstance(value, str):
            return value, []
        if not isinstance(value, dict):
            return _usable(value, f"`{name}`"), []
        require_known(value, (*PLACE_KEYS, "map"), where=f" in the reference of `{name}`")
        if not names_a_value(value):
            raise InputError(
                f'`{name}` needs both a file and a key, as in {{ file = "a.yaml", key = "a.b" }}.'
            )
        with within(f"`{name}`"):
            written = self.find(value)
        source = self.usable(name, written, several=several)
        if name == "sampling" and isinstance(source.value, bool) and "map" not in value:
            raise InputError(
                f"`sampling` comes from {source}, which is a switch. Say what it means, as in "
                'map = { true = "poisson", false = "shuffle" }.'
            )
        return _mapped(name, source, value["map"]) if "map" in value else source.value, [source]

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


def names_a_value(place: Mapping[str, object]) -> bool:
    """Whether a table says both which config it means, and where in it."""
    return bool(place.keys() & {"file", "hydra"} and place.keys() & {"key", "flag"})


def place_of(reference: Reference, folder: Path) -> dict[str, str]:
    """The keys, with their values in TOML, by which a plan in `folder` names the reference."""

    def relative(path: Path) -> str:
        return quoted(Path(os.path.relpath(path, folder)).as_posix())

    place = {"file": relative(reference.path)}
    if hydra := reference.composition:
        place = {"hydra": relative(hydra.folder), "config": quoted(hydra.config)}
        place |= {"overrides": f"[{', '.join(map(quoted, hydra.overrides))}]"} if hydra.overrides else {}
    names = list(map(str, reference.keys))
    flag = {"flag": quoted(names.pop())} if names and names[-1].startswith("-") else {}
    if names:
        is_plain = all(name and not set(name) & set(".[") for name in names)
        place["key"] = quoted(".".join(names)) if is_plain else f"[{', '.join(map(quoted, names))}]"
    return place | flag


def alias_target(keys: Keys, value: object) -> Keys | None:
    """Where the value at `keys` points, if it is one plain alias. Dots in front go up from there.

    >>> alias_target(("dp", "sigma"), "${.noise}"), alias_target(("dp", "sigma"), "${oc.env:NOISE}")
    (('dp', 'noise'), None)
    """
    alias = _ALIAS.fullmatch(value) if isinstance(value, str) else None
    if alias is None or len(alias[1]) > len(keys):
        return None
    start = keys[: -len(alias[1])] if alias[1] else ()
    return (*start, *re.findall(r"[\w-]+", alias[2]))


def _mapped(name: str, source: Reference, mapping: object) -> object:
    if not isinstance(mapping, dict):
        raise InputError(f'The `map` of `{name}` must be a table, as in {{ true = "poisson" }}.')
    truths: dict[object, bool] = {"true": True, "false": False}
    matches = [value for key, value in mapping.items() if same(source.value, truths.get(key, key))]
    if len(matches) != 1:
        raise InputError(
            f"`{name}` comes from {source}, which is {described(source.value)}, and its `map` has "
            f"{len(matches) or 'no'} entries for that. Give it one."
        )
    return _usable(matches[0], f"The entry in the `map` of `{name}`")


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
    is_index = re.fullmatch("[0-9]{1,9}", parts[used])
    if not is_index and (flags := documents.flags_in(value)):
        value = flags
    if isinstance(value, dict):
        for end in range(used + 1, (used + 1 if literal else len(parts)) + 1):
            if (key := ".".join(parts[used:end])) in value:
                yield from _walk(value[key], parts, end, (*keys, key), literal=literal)
    elif isinstance(value, list) and is_index and int(parts[used]) < len(value):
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
