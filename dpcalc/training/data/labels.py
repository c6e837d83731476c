"""Classes and groups: from values of any type to indices into names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.records import Array, Coded, Examples, Source

MAX_CLASSES = 1000
FEW_CLASSES = 20
"""Up to so many different numbers are taken for classes."""
# Health statistics commonly suppress the counts below this.
_LEAST_NAMED = 11
_MERGED = "with spellings merged that differ in case, spacing or a final '.' or '.0'"
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, quoted, and cut short where they are many or long.

    >>> print(listed("abc", most=2))
    'a', 'b' and 1 more
    """
    texts = [str(name).replace("`", "'") for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def is_number(name: str) -> bool:
    return _NUMBER.fullmatch(name) is not None


def tidy(name: str) -> str:
    """A name without the differences that nobody sees: kinds of space, and ways to encode a letter."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\0", " ").split())


def plain_number(name: str) -> str:
    """A whole number without the zeros that a float or a spreadsheet gives it."""
    return re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", name)


def spelling_key(name: str) -> str:
    """What two spellings of one name share. Codes, such as letters, ratings and genotypes, keep their case.

    >>> [spelling_key(name) for name in ("Yes.", "NO", "Aaa", "AaBbCc")]
    ['yes', 'no', 'Aaa', 'AaBbCc']
    """
    name = name.removesuffix(".")
    folded = name.casefold()
    is_code = len(set(folded)) <= 2 or folded[::2] == folded[1::2]
    return name if is_code and folded not in ("no", "off") else folded


def spelling_remarks(column: Coded) -> list[str]:
    """What became of names that are nearly alike."""
    remarks = [_MERGED] if column.merged else []
    if len({name.casefold() for name in column.names}) < len(column.names):
        remarks.append("with codes kept apart that differ only in case")
    return remarks


def code(codes: Array, values: Sequence[object]) -> Coded:
    """Merge the values that are one name ("1" and "1.0", "Yes" and "yes"), and put the names in order.

    >>> code(np.array([0, 1, 2]), ["10", " 2.0", "2"]).names
    ('2', '10')
    """
    texts = [plain_number(tidy(str(value))) for value in values]
    counts = np.bincount(codes, minlength=len(texts))
    usual: dict[str, str] = {}
    for position in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        usual.setdefault(spelling_key(texts[position]), texts[position])
    if all(map(is_number, usual)):
        keys = sorted(usual, key=lambda key: (float(key.replace(",", ".")), key))
    else:
        keys = sorted(usual, key=lambda key: (key.casefold(), key))
    order = {key: position for position, key in enumerate(keys)}
    recode = np.array([order.get(spelling_key(text), -1) for text in texts], dtype=np.int64)
    names = tuple(usual[key] for key in keys)
    merged = np.flatnonzero(np.bincount(recode[counts > 0]) > 1)
    return Coded(codes=recode[codes], names=names, merged=tuple(names[index] for index in merged))


def code_array(values: Array, what: str) -> Coded:
    """Code an array that holds one name for each example."""
    if values.dtype.kind == "O":
        absent = np.array([value is None or str(value) in ("nan", "<NA>") for value in values], dtype=bool)
    else:
        absent = ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros(len(values), dtype=bool)
    if absent.any():
        raise InputError(f"The example at index {absent.argmax()} has no {what}. Give it one, or remove it.")
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    distinct, codes = np.unique(
        values.astype(str) if values.dtype.kind == "O" else values, return_inverse=True
    )
    return code(codes, distinct.tolist())


def check_classes(labels: Coded, what: str) -> None:
    """Refuse labels that make no classification task. `what` starts the message."""
    count, size = len(labels.names), len(labels.codes)
    if labels.amounts is not None:
        return
    if count < 2:
        raise InputError(f"{what} has a single class. Training needs two or more.")
    fractional = any(is_number(name) and not name.lstrip("+-").isdigit() for name in labels.names)
    if count > min(MAX_CLASSES, max(size / 2, 2)) or (fractional and count > FEW_CLASSES):
        raise InputError(
            f"{what} has {count:,} different values in {size:,} examples, so it "
            f"reads as a measurement or an ID. dpcalc trains classifiers of up to {MAX_CLASSES:,} classes: "
            "choose another label, bin the values into classes, or set `task` to regression."
        )


def label_notes(labels: Coded) -> list[str]:
    if labels.amounts is not None:
        return ["The label is an amount, so this is a regression. Losses are for the standardised label."]
    if len(labels.names) > FEW_CLASSES and all(map(is_number, labels.names)):
        return [
            f"The label's {len(labels.names):,} numbers are classes. For amounts, set `task` to regression."
        ]
    return []


def rare_classes(examples: Examples) -> tuple[str, ...]:
    """The classes of few examples, and those whose examples come from few of the groups or people."""
    labels, count = examples.labels, len(examples.labels.names)
    if labels.amounts is not None:
        return ()
    rare = np.bincount(labels.codes, minlength=count) < _LEAST_NAMED
    for groups in filter(None, (examples.groups, *examples.ids.values())):
        pairs = np.unique(groups.codes.astype(np.int64) * count + labels.codes)
        rare |= np.bincount(pairs % count, minlength=count) < min(_LEAST_NAMED, len(groups.names) // 2 + 1)
    return tuple(labels.names[index] for index in np.flatnonzero(rare))


def spelling_notes(source: Source) -> list[str]:
    """What became of labels and groups that are nearly alike. A rare class goes unnamed."""
    labels, groups, notes = source.train.labels, source.train.groups, []
    if remarks := spelling_remarks(labels):
        notes.append(f"Labels are read {', '.join(remarks)}.")
    if common := sorted(set(labels.merged) - set(rare_classes(source.train))):
        notes[-1] += f" Among the merged: {listed(common)}."
    if groups is not None and (remarks := spelling_remarks(groups)):
        notes.append(f"Groups are read {', '.join(remarks)}.")
    if any(set(part.labels.names) - set(labels.names) for part in (source.val, source.test) if part):
        notes.append(f"Held-out labels are matched to the training data's, {_MERGED}.")
    return notes


def recode(column: Coded, names: tuple[str, ...]) -> Array:
    """Held-out labels, as indices into the training data's classes."""
    known = {spelling_key(name): position for position, name in enumerate(names)}
    codes = np.array([known.get(spelling_key(name), -1) for name in column.names], dtype=np.int64)[
        column.codes
    ]
    if (unknown := np.flatnonzero(codes < 0)).size:
        raise InputError(
            f"The held-out data has a class that the training data lacks, in {len(unknown):,} examples "
            f"and first in number {unknown[0] + 1:,}. Correct the spelling, or remove those examples."
        )
    return np.asarray(codes)
