"""The files that a Hydra `defaults` list merges, in order, to see what could replace a plan's value.

This guards a plain `file` reference, also where Hydra is not installed. No value is taken from here.
An entry that cannot be followed is kept as a gap.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from dpcalc.errors import InputError
from dpcalc.files import read_bytes
from dpcalc.plans.references import Composition, Keys, Reference, Resolver

_MOST_LAYERS = 1000
_MOST_OPEN_FILES = 30
_GROUP_DEPTHS = (1, 2, 3)
_ENTRY = re.compile(
    r"(?P<override>override +)?(?P<optional>optional +)?(?P<group>[^@]*)(?:@(?P<package>.*))?"
)
_PACKAGE_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*#\s*@[^\n]*\n)*?\s*#\s*@package +(\S+)")


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One file, whose content Hydra puts under `package`."""

    path: Path
    package: Keys
    document: object
    composition: Composition | None = None


@dataclass(frozen=True, kw_only=True)
class _Choice:
    """An entry of a defaults list: the options that it selects in a group."""

    entry: Reference
    group: str
    package: Keys
    names_package: bool
    optional: bool
    overrides: bool


@dataclass(kw_only=True)
class Merge:
    """What a primary config merges. A later layer wins."""

    layers: list[Layer | Reference] = field(default_factory=list)
    """A reference is a gap: the entry of a defaults list whose file could not be read."""
    choices: list[tuple[Path, Reference]] = field(default_factory=list)
    """Each group's folder, with the entry that selects in it."""


def merges_around(path: Path, resolver: Resolver) -> list[Merge]:
    """The merge of each primary config that takes in the file, or that selects another in its group.

    A file that no config above it merges is a primary config itself.
    """
    if path.suffix.lower() not in (".yaml", ".yml"):
        return [Merge(layers=[Layer(path=path, package=(), document=resolver.document(path))])]
    above = [merge for depth in _GROUP_DEPTHS for merge in _merges_in(path, depth, resolver)]
    # Where one primary config merges the file, those that select another belong to other jobs.
    if merging := [merge for merge in above if position_of(path, merge) is not None]:
        return merging
    return [
        _Walk(path.parent, resolver).merge(path),
        *(merge for merge in _merges_in(path, 0, resolver) if position_of(path, merge) is not None),
        *(merge for merge in above if choices_beside(path, merge)),
    ]


def _merges_in(path: Path, depth: int, resolver: Resolver) -> list[Merge]:
    """Those of the other configs in the folder that is `depth` above the file's own."""
    root = Path(os.path.normpath(path.parent.joinpath(*[".."] * depth)))
    others = (each for each in sorted(root.glob("*.yaml")) if not _is(each, path))
    return [_Walk(root, resolver).merge(each) for each in others if _has_defaults(each, resolver)]


def position_of(path: Path, merge: Merge) -> int | None:
    """Where the file first stands among the layers."""
    places = (
        place
        for place, layer in enumerate(merge.layers)
        if isinstance(layer, Layer) and _is(layer.path, path)
    )
    return next(places, None)


def choices_beside(path: Path, merge: Merge) -> list[Reference]:
    """The entries that select in the file's group."""
    return [entry for group, entry in merge.choices if _is(group, path.parent)]


def is_config_name(option: object) -> bool:
    """Whether an entry's value plainly names a file."""
    return isinstance(option, str) and bool(re.fullmatch(r"[\w./@+-]{1,100}", option))


def _is(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _has_defaults(path: Path, resolver: Resolver) -> bool:
    try:
        return b"defaults" in read_bytes(path) and bool(_defaults(resolver.document(path)))
    except InputError:  # A neighbour that the plan never named, such as a template, is no fault of the plan.
        return False


def _is_readable(path: Path, resolver: Resolver) -> bool:
    try:
        resolver.document(path)
    except InputError:
        return False
    return True


def _defaults(document: object) -> list[object]:
    entries = document.get("defaults") if isinstance(document, dict) else None
    return entries if isinstance(entries, list) else []


class _Walk:
    """Goes through the lists backwards, as Hydra does, so that the last override of a group wins."""

    def __init__(self, root: Path, resolver: Resolver) -> None:
        self.root, self.resolver = root, resolver
        self.found = Merge()
        self.overrides: dict[tuple[str, Keys], Reference] = {}
        self.open_files: list[Path] = []

    def merge(self, primary: Path) -> Merge:
        self._file(primary, "", _header_package(primary, "") or ())
        self.found.layers.reverse()
        return self.found

    def _file(self, path: Path, group: str, package: Keys) -> None:
        document = self.resolver.document(path)
        entries = _defaults(document)
        if entries:
            document = {key: value for key, value in document.items() if key != "defaults"}
        own = Layer(path=path, package=package, document=document)
        choices = [_choice(path, place, entry, group, package) for place, entry in enumerate(entries)]
        for choice in reversed(choices):
            if choice.overrides:
                self.overrides.setdefault((choice.group, choice.package), choice.entry)
        if "_self_" not in entries:
            self.found.layers.append(own)
        self.open_files.append(path)
        for entry, choice in zip(reversed(entries), reversed(choices), strict=True):
            if entry == "_self_":
                self.found.layers.append(own)
            elif isinstance(entry, str):
                self._option(choice, choice.entry, entry.partition("@")[0].rpartition("/")[2])
            elif not choice.overrides:
                self._group(choice)
        self.open_files.pop()

    def _group(self, choice: _Choice) -> None:
        entry = self.overrides.get((choice.group, choice.package), choice.entry)
        if is_config_name(choice.group):
            self.found.choices.append((self.root / choice.group, entry))
        if entry.value is None:
            return
        for option in reversed(entry.value if isinstance(entry.value, list) else [entry.value]):
            self._option(choice, entry, option)

    def _option(self, choice: _Choice, entry: Reference, option: object) -> None:
        path = self.root / choice.group / f"{str(option).removesuffix('.yaml')}.yaml"
        is_name = is_config_name(option) and is_config_name(choice.group or ".")
        is_built_in = choice.group.startswith("hydra/")
        has_room = len(self.found.layers) < _MOST_LAYERS and len(self.open_files) < _MOST_OPEN_FILES
        if is_name and has_room and _is_readable(path, self.resolver):
            header = None if choice.names_package else _header_package(path, choice.group)
            self._file(path, choice.group, choice.package if header is None else header)
        elif not (is_name and choice.optional and not os.path.lexists(path)) and not is_built_in:
            self.found.layers.append(entry)


def _choice(path: Path, place: int, entry: object, parent_group: str, parent_package: Keys) -> _Choice:
    keys: Keys = ("defaults", place)
    text, value = str(entry), entry
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, value),) = entry.items()
        text, keys = str(name), (*keys, str(name))
    parts = _ENTRY.match(text)
    assert parts is not None
    written = parts["group"] if isinstance(entry, dict) else "".join(parts["group"].rpartition("/")[:2])
    group = written if written.startswith("/") else f"{parent_group}/{written}"
    package = written.replace("/", ".") if parts["package"] is None else parts["package"]
    return _Choice(
        entry=Reference(path=path, keys=keys, value=value),
        group=group.strip("/"),
        package=_package(package.replace("_group_", group.replace("/", ".")), parent_package),
        names_package=parts["package"] is not None,
        optional=bool(parts["optional"]),
        overrides=bool(parts["override"]),
    )


def _package(text: str, parent: Keys) -> Keys:
    keys = list(parent)
    for name in text.split("."):
        if name == "_global_":
            keys = []
        elif name not in ("", "_here_"):
            keys.append(name)
    return tuple(keys)


def _header_package(path: Path, group: str) -> Keys | None:
    header = _PACKAGE_HEADER.match(read_bytes(path)[:2000])
    if header is None:
        return None
    text = header[1].decode(errors="replace")
    return _package(text.replace("_group_", group.replace("/", ".")).replace("_name_", path.stem), ())
