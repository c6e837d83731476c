"""YAML, built from the parser's events, so that depth and aliases are bounded before they cost anything.

Numbers stay text, for the one number parser to read: PyYAML would make `1e-5` text and `010` eight.
A tag is never run, and it spoils only the value that carries it.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from dpcalc.errors import InputError
from dpcalc.plans.values import MOST_DEPTH, TOO_DEEP, Unclear, as_number, twice
from dpcalc.runs.parsing import shown

MOST_ALIASED_VALUES = 1_000_000

_WORDS = {
    spelling: value
    for value, words in {
        None: ("", "~", "null"),
        True: ("true", "yes", "on"),
        False: ("false", "no", "off"),
    }.items()
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?(?:0_*[0-7][0-7_]*|\d[\d_]*(?::[0-5]?\d)+(?:\.[\d_]*)?)")
_STANDARD = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    yaml.ScalarEvent: {None, f"{_STANDARD}str", f"{_STANDARD}int", f"{_STANDARD}float"},
    yaml.SequenceStartEvent: {None, f"{_STANDARD}seq"},
    yaml.MappingStartEvent: {None, f"{_STANDARD}map"},
}
_IN_ANOTHER_BASE = re.compile(
    r"[-+]?(?:0[0-7]{1,20}|0x[0-9a-fA-F]{1,20}|0b[01]{1,64}|[1-9]{1,9}:[0-5]?[0-9])"
)
_TWIN = Unclear(reason="has a key that YAML can take for another key of its mapping")
_MERGE = object()


def parse(content: bytes) -> object:
    """The one document of a YAML file.

    >>> parse(b"base: &base {delta: 1e-5, sigma: 1}\\njob: {sigma: 2, <<: *base}")["job"]
    {'delta': '1e-5', 'sigma': '2'}
    """
    events = yaml.parse(content, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder = _Builder(events)
    try:
        documents = [
            builder.value(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        tabs = " Indent with spaces, not tabs." if re.search(rb"(?m)^ *\t", content) else ""
        raise InputError(f"This is not valid YAML: {error.problem}{line}.{tabs}") from None
    except yaml.YAMLError:
        raise InputError("The file is not text in UTF-8. Save it in that encoding.") from None
    filled = [document for document in documents if document is not None]
    if len(filled) > 1:
        raise InputError(
            f"The file holds {len(filled)} YAML documents, and the job could read any. Keep one to a file."
        )
    return filled[0] if filled else None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[object, int]] = {}
        """Each anchor's value, and how many values that holds."""
        self.written = 0
        self.aliased = 0

    def value(self, event: Any, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MOST_DEPTH:
            raise InputError(TOO_DEEP)
        before = self.written + self.aliased
        self.written += 1
        self.anchors.pop(event.anchor, None)
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._until_end()]
        else:
            value = self._mapping(depth)
        if event.tag not in _PLAIN_TAGS[type(event)]:
            value = Unclear(reason=f"has the tag {shown(event.tag)}, which only the job can read")
        if event.anchor in self.anchors:
            raise InputError(
                f"The anchor &{event.anchor}{_line(event)} is defined again inside itself. Rename one."
            )
        if event.anchor:
            self.anchors[event.anchor] = value, self.written + self.aliased - before
        return value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> object:
        if event.anchor not in self.anchors:
            raise InputError(f"The alias *{event.anchor}{_line(event)} has no finished anchor before it.")
        value, size = self.anchors[event.anchor]
        self.aliased += size
        if self.aliased > MOST_ALIASED_VALUES:
            raise InputError(
                f"Its aliases expand to more than {MOST_ALIASED_VALUES:,} values. Nest fewer of them."
            )
        return value

    def _mapping(self, depth: int) -> dict[object, object]:
        table: dict[object, object] = {}
        for event in self._until_end():
            key = self._key(event, depth)
            if key in table:
                raise twice(key if isinstance(key, str) else "<<", _line(event))
            table[key] = self.value(next(self.events), depth + 1)
        bases = table.pop(_MERGE, [])
        merged: dict[object, object] = {}
        # A mapping's own keys win wherever they stand, and then those of the earlier base.
        for base in reversed(bases if isinstance(bases, list) else [bases]):
            if not isinstance(base, dict):
                raise InputError("A merge key (<<) must name a mapping, or a list of mappings, of this file.")
            merged |= base
        return _without_twins(merged | table if merged else table)

    def _key(self, event: Any, depth: int) -> object:
        key = self.value(event, depth + 1)
        if isinstance(event, yaml.AliasEvent):
            if not isinstance(key, str) or key == "<<":
                raise InputError(
                    f"The alias *{event.anchor}{_line(event)} stands for a key. Write the key out."
                )
            return key
        if event.tag and (event.tag != f"{_STANDARD}str" or not isinstance(key, str)):
            raise InputError(
                f"A key has the tag {shown(event.tag)}{_line(event)}. Write a plain key, or << to merge."
            )
        if not isinstance(event, yaml.ScalarEvent):
            return object()  # No key of a plan can name a list or a mapping.
        return _MERGE if event.value == "<<" and not event.style and not event.tag else event.value


def _without_twins(table: dict[object, object]) -> dict[object, object]:
    """Spoil two spellings of one key, such as 1 and 1.0, or on and true, of which PyYAML keeps the last."""
    spellings: dict[object, list[str]] = {}
    for key in table:
        if isinstance(key, str):
            spellings.setdefault(_meaning(key), []).append(key)
    twins = {key for keys in spellings.values() if len(keys) > 1 for key in keys}
    return table | dict.fromkeys(twins, _TWIN) if twins else table


def _meaning(key: str) -> object:
    if _IN_ANOTHER_BASE.fullmatch(key):
        return yaml.safe_load(key)
    number = as_number(key.replace("_", ""))
    return _WORDS.get(key, key) if number is None else number


def _scalar(event: Any) -> object:
    text: str = event.value
    if event.tag == f"{_STANDARD}str" or (event.style and not event.tag):
        return text
    if _OCTAL_OR_BASE_60.fullmatch(text):
        return Unclear(reason=f"is {text[:30]}, which YAML 1.1 and YAML 1.2 read differently")
    return _WORDS.get(text, text)


def _line(event: Any) -> str:
    return f" (line {event.start_mark.line + 1})"
