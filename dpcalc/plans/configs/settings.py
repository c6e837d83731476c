"""A config as a flat table of settings, each with the file and the key that have the last word on it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from dpcalc.errors import InputError
from dpcalc.plans.configs.hydra_layers import Layer
from dpcalc.plans.documents import flags_in
from dpcalc.plans.references import MOST_ALIAS_HOPS, Keys, Reference, alias_target

_WORD_START = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_MOST_DEPTH = 200

Words = frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """A value that is no table."""

    keys: Keys
    """Its place in the merged config."""
    written: Reference
    value: object
    """With a plain `${alias}` followed."""

    @property
    def names(self) -> list[Words]:
        """The words of each key, the setting's own last. A dot in a key starts a new one."""
        return [words(name) for key in self.keys if isinstance(key, str) for name in key.split(".")]


@lru_cache(maxsize=4096)
def words(name: str) -> Words:
    """The words of a name in any style.

    >>> words("useDP") == words("DPUse") == words("use-dp") == {"use", "dp"}
    True
    """
    return frozenset(re.findall("[a-z0-9]+", _WORD_START.sub("_", name).lower()))


def settings_of(layers: Sequence[Layer]) -> dict[Keys, Setting]:
    """Merge tables key by key. Any other value, a list too, replaces what was there."""
    tree: dict[str | int, object] = {}
    for layer in layers:
        _merge(
            tree,
            ("", *layer.package),
            Reference(path=layer.path, keys=(), value=layer.document, composition=layer.composition),
        )
    found = {setting.keys: setting for setting in _flatten(tree.get(""), ())}
    return {keys: _followed(setting, found) for keys, setting in found.items()}


def _merge(tree: dict[str | int, object], keys: Keys, written: Reference) -> None:
    if written.value is None and not written.keys:  # An empty file.
        return
    tables = keys if isinstance(written.value, dict) else keys[:-1]
    for key in tables:
        inner = tree.get(key)
        if not isinstance(inner, dict):
            tree[key] = inner = {}
        tree = inner
    if isinstance(written.value, dict):
        for child in _children(written):
            _merge(tree, child.keys[-1:], child)
    else:
        tree[keys[-1]] = written


def _children(written: Reference) -> Iterator[Reference]:
    value = written.value
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if isinstance(key, str | int) and len(written.keys) < _MOST_DEPTH:
            yield written.child(key, item)


def _flatten(node: object, keys: Keys) -> Iterator[Setting]:
    if isinstance(node, dict):
        for key, inner in node.items():
            yield from _flatten(inner, (*keys, key))
    elif isinstance(node, Reference):
        if not isinstance(node.value, dict):
            yield Setting(keys=keys, written=node, value=node.value)
            with suppress(InputError):  # Prose can look like a command, with a quote that never closes.
                for flag, value in (flags_in(node.value) or {}).items():
                    yield Setting(keys=(*keys, flag), written=node.child(flag, value), value=value)
        for child in _children(node):
            # A list's plain items have no names, and the list stands for them.
            if isinstance(node.value, dict) or isinstance(child.value, dict | list):
                yield from _flatten(child, (*keys, child.keys[-1]))


def _followed(setting: Setting, settings: dict[Keys, Setting]) -> Setting:
    target = setting
    for _ in range(MOST_ALIAS_HOPS):
        if (keys := alias_target(target.keys, target.value)) is None:
            break
        target = settings.get(keys, target)
    return setting if target is setting else replace(setting, value=target.value)
