"""Numbers as spreadsheets print them: decimal commas, thousands separators, currencies and units."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpcalc.training.data.records import Array

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", ".", "\\n")
_SAMPLE_SIZE = 200
_SPACES = " \u00a0\u202f"
_CURRENCIES = "$€£¥₹"
_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*((?:[^\W\d]|°)\D{0,11})")
# Fewer are names, such as "1st" and "2nd".
_LEAST_CELLS_WITH_A_UNIT = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """A column of text, read with one decimal mark."""

    values: Array
    """NaN where a cell is missing or stray."""
    stray: Array
    """Where a cell holds something that is no number."""
    remark: str = ""
    """What was taken off the cells, or read into them."""
    currencies: int = 0


@dataclass(frozen=True, kw_only=True)
class Marks:
    likely: str
    """The decimal mark of a column that could have either."""
    seen: bool
    """Whether some cell needs that mark."""
    certain: bool


def _thousands(mark: str) -> str:
    return "[" + ("," if mark == "." else ".") + _SPACES + "'\u2019]"


def _pattern(mark: str) -> str:
    group = _thousands(mark)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d\d?)*{group}\d\d\d)"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def sample(text: pa.ChunkedArray) -> list[str]:
    """Some filled cells from all along a column."""
    step = max(len(text) // _SAMPLE_SIZE, 1)
    chunks = [chunk.take(np.arange(0, len(chunk), step)) for chunk in text.chunks]
    return [cell.strip() for chunk in chunks for cell in chunk.to_pylist() if cell and cell.strip()]


def decimal_marks(texts: list[pa.ChunkedArray], separator: str, given: str | None) -> Marks:
    """What the user, the cells and the separator say of a table's decimal mark."""
    bare = _bare(pa.array([cell for text in texts for cell in sample(text)], pa.string()))
    point, comma = (
        pc.sum(pc.match_substring_regex(bare, _pattern(mark)), min_count=0).as_py() for mark in ".,"
    )
    likely, seen = given or ("," if comma > point else "."), point != comma
    # Semicolons are the mark of a country that writes decimal commas, whatever another column does.
    certain = bool(given) or separator == "," or (seen and (likely, separator) != (".", ";"))
    return Marks(likely=likely, seen=seen, certain=certain)


def _plain_numbers(text: pa.ChunkedArray) -> Array | None:
    """The column's numbers if it is written as programs write them, which is the fast case."""
    try:
        text[:_SAMPLE_SIZE].cast(pa.float64())  # A cast that fails is slow, so a short one goes first.
        return np.asarray(text.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None


def read_numbers(text: pa.ChunkedArray, mark: str) -> Reading:
    """Read every cell as a number with the given decimal mark."""
    values = _plain_numbers(text) if mark == "." else None
    if mark == "," and not pc.any(pc.match_substring(text, ".")).as_py():
        values = _plain_numbers(pc.replace_substring(text, ",", "."))
    if values is None:
        text = pc.utf8_trim_whitespace(text)
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS)), None, text)
        values = _plain_numbers(text) if mark == "." else None
    if values is not None:
        return Reading(
            values=values, stray=np.zeros(len(values), dtype=bool), remark=_remark(sample(text), mark)
        )
    coded = text.combine_chunks().dictionary_encode(null_encoding="encode")
    codes, cells = coded.indices.to_numpy(), coded.dictionary
    bare = _bare(_without_unit(cells))
    valid = pc.match_substring_regex(bare, _pattern(mark))
    digits = pc.replace_substring_regex(pc.if_else(valid, bare, None), rf"[^-+\deE{mark}]", "")
    values = pc.replace_substring(digits, mark, ".").cast(pa.float64())
    values = pc.if_else(pc.ends_with(cells, "%"), pc.divide(values, 100), values)
    stray = pc.invert(valid).fill_null(False).to_numpy(zero_copy_only=False)
    numerals = cells.filter(valid).to_pylist()
    return Reading(
        values=values.to_numpy(zero_copy_only=False)[codes],
        stray=stray[codes],
        remark=_remark(numerals, mark),
        currencies=len(set("".join(numerals)) & set(_CURRENCIES)),
    )


def _remark(numerals: list[str], mark: str) -> str:
    signs = {
        "decimal commas": "," if mark == "," else "(?!)",
        "thousands separators": rf"\d{_thousands(mark)}\d",
        "a currency": f"[{_CURRENCIES}]",
        "a unit": r"\d.*([^\W\d]|°)$",
        "percentages as fractions": "%",
        "brackets as a minus": r"^\W*\(",
    }
    text = "\n".join(numerals)
    found = [name for name, sign in signs.items() if re.search(sign, text, re.MULTILINE)]
    return f"Read as numbers, with {' and '.join(found)}" if found else ""


def _without_unit(cells: pa.Array) -> pa.Array:
    """Take off a unit, as in "12 kg", that the distinct cells share, so that any others show as stray."""
    some = cells[:_SAMPLE_SIZE].drop_null().to_pylist()
    units = Counter(match[1] for match in map(_UNIT.fullmatch, some) if match)
    for unit, count in units.most_common(1):
        if count == len(some) or count >= max(len(some) / 2, _LEAST_CELLS_WITH_A_UNIT):
            return pc.if_else(pc.ends_with(cells, unit), pc.utf8_slice_codeunits(cells, 0, -len(unit)), cells)
    return cells


def _bare(cells: pa.Array) -> pa.Array:
    """Cells without a currency or percent sign, and with a plain minus."""
    bare = pc.utf8_trim(pc.replace_substring(cells, "\u2212", "-"), _CURRENCIES + _SPACES + "%")
    money = f"[{_CURRENCIES}{_SPACES}]*"
    bare = pc.replace_substring_regex(bare, rf"^\({money}(.*\d){money}\)$", r"-\1")
    return pc.replace_substring_regex(bare, rf"^-{money}", "-")
