"""What one column holds: numbers, categories, or something that is no feature."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpcalc.errors import InputError
from dpcalc.training.data.labels import is_number, listed
from dpcalc.training.data.records import Array
from dpcalc.training.data.tables.numerals import MISSING_WORDS, Reading, plain_numbers, read_numbers, sample
from dpcalc.training.data.tables.table import Table

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|idx|row[\W_]?(number|no)|#)|.*[a-z](Id|ID)")
_UNNAMED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
_TIME_NAME = re.compile(r"(.*[\W_])?(time|timestamp|date|datetime|ts)([\W_].*)?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = re.compile(
    rf"\d{{4}}([-/.])\d\d?\1\d\d?(\D|$)|\d\d?([-/.])\d\d?\3\d\d(\d\d)?(\D|$)|\d\d?:\d\d(\D|$)"
    rf"|(\w+, )?(\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?\w*)\W+\d\d",
    re.IGNORECASE,
)
# Fewer rows could count up by chance.
_LEAST_COUNTED_ROWS = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Categories:
    """A column of text, as indices into its distinct cells. An empty cell is ""."""

    codes: Array
    cells: pa.Array

    @property
    def missing(self) -> Array:
        return np.asarray(pc.equal(self.cells, "").to_numpy(zero_copy_only=False)[self.codes])


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(column.type in (pa.string(), pa.large_string(), pa.string_view()))


def categories(table: Table, name: str) -> Categories:
    column = table.cells[name]
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{table.title}, column {listed([name])} holds values of type {column.type}, which are neither "
            "numbers nor text. Spread them over several columns, or leave the column out with `drop`."
        ) from None
    coded = text.combine_chunks().dictionary_encode()
    return Categories(codes=coded.indices.to_numpy(), cells=coded.dictionary)


def absent_names(column: Categories) -> Array:
    """Where a label or group is missing. "NA" is a name like any other, except among numbers."""
    cells = column.cells.to_pylist()
    absent = np.array([cell.lower() in MISSING_WORDS for cell in cells], dtype=bool)
    if all(gap or is_number(cell) for cell, gap in zip(cells, absent, strict=True)) and (~absent).sum() > 1:
        return np.asarray(absent[column.codes])
    return column.missing


def numbers(table: Table, name: str, mark: str | None, *, required: bool = False) -> Array | None:
    """The column as numbers, with NaN where one is missing, or None if it holds categories."""
    column = table.cells[name]
    if any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        values = np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    elif is_text(column) or required:
        reading = _reading(table, name, mark)
        if reading.stray.any():
            if required or _mostly_numbers(column, reading):
                position = int(reading.stray.argmax())
                raise InputError(
                    f"{table.cell(name, position)} holds text among numbers. Correct "
                    "the cell, or name the column in `categorical` or in `drop`."
                )
            return None
        values = reading.values
    else:
        return None
    if np.isinf(values).any():
        raise InputError(f"{table.cell(name, int(np.isinf(values).argmax()))} is infinite. Correct the cell.")
    return values


def _reading(table: Table, name: str, mark: str | None) -> Reading:
    text = table.cells[name].cast(pa.string())
    first = read_numbers(text, mark or ".")
    if mark and not first.stray.any():
        return first
    other = read_numbers(text, "." if mark == "," else ",")
    if first.stray.any() or other.stray.any():
        return min(first, other, key=lambda reading: np.count_nonzero(reading.stray))
    differs = np.abs(first.values - other.values) > 0
    # A mark that changes every value changes only the column's scale.
    mixed = differs.any() and (~differs & (np.abs(first.values) > 0)).any()
    if mixed and (table.separator == ";" or plain_numbers(text) is None):
        position = int(differs.argmax())
        raise InputError(
            f"{table.cell(name, position)} holds a number whose mark could be a decimal mark or a "
            "thousands separator. Set `decimal` to point or comma."
        )
    return first


def _mostly_numbers(column: pa.ChunkedArray, reading: Reading) -> bool:
    """By cells or by distinct values, so that a word used for most rows cannot hide the numbers."""
    found = reading.values[~np.isnan(reading.values)]
    if len(found) == 0 or len(found) >= np.count_nonzero(reading.stray):
        return len(found) > 0
    return bool(len(np.unique(found)) > pc.count_distinct(column.filter(reading.stray)).as_py())


def why_no_feature(table: Table, name: str) -> str | None:
    """Why a column is left out for its name or its kind of cells, if it is."""
    column = table.cells[name]
    if column.null_count == len(column):
        return "empty"
    if _UNNAMED_INDEX.fullmatch(name) or _ID_NAME.fullmatch(name):
        return "an ID"
    cells = sample(column.cast(pa.string())) if is_text(column) else []
    if (
        pa.types.is_temporal(column.type)
        or sum(_TIME.match(cell) is not None for cell in cells) > len(cells) / 2
    ):
        return "a time"
    return None


def why_no_measurement(name: str, values: Array) -> str | None:
    """Why numbers are left out, if they are. Where rows are sorted by class, their place gives it away."""
    if np.isnan(values).all():
        return "empty"
    if len(values) < _LEAST_COUNTED_ROWS:
        return None
    steps = np.diff(values)
    if (steps == 1).all():
        return "a row number"
    if _TIME_NAME.fullmatch(name) and (steps > 0).any() and (steps < 0).sum() <= (steps > 0).sum() / 10:
        return "a time"
    return None
