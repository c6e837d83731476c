"""What one column holds: numbers or categories."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpcalc.errors import InputError
from dpcalc.training.data.labels import is_number, listed
from dpcalc.training.data.records import Array
from dpcalc.training.data.tables.numerals import MISSING_WORDS, Marks, Reading, read_numbers
from dpcalc.training.data.tables.table import DataTable

# Other words for a gap, such as "NA" and "None", are also names.
_GAP_SIGNS = ("?", "\\N", "#N/A", "<NA>")
_CODE = r"^[A-Z][^a-z]*$"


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


def categories(table: DataTable, name: str) -> Categories:
    column = table.cells[name]
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        kind = str(column.type).partition("<")[0]  # The names of its fields may be people's.
        raise InputError(
            f"{table.title}, column {listed([name])} holds values of type {kind}, which are neither "
            "numbers nor text. Spread them over several columns, or leave the column out with `drop`."
        ) from None
    coded = pc.if_else(pc.is_in(text, pa.array(_GAP_SIGNS)), "", text).combine_chunks().dictionary_encode()
    return Categories(codes=coded.indices.to_numpy(), cells=coded.dictionary)


def absent_names(column: Categories) -> Array:
    """Where a label or group is missing. "NA" is a name like any other, except among numbers."""
    cells = column.cells.to_pylist()
    absent = np.array([cell.lower() in MISSING_WORDS for cell in cells], dtype=bool)
    if all(gap or is_number(cell) for cell, gap in zip(cells, absent, strict=True)) and (~absent).sum() > 1:
        return np.asarray(absent[column.codes])
    return column.missing


def feature(
    table: DataTable, name: str, marks: Marks, *, numeric: bool = False
) -> tuple[Array | Categories, str]:
    """The column as numbers, with NaN for a gap, or else as categories; and a remark on any guess."""
    column, remark = table.cells[name], ""
    if any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        values = np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    elif is_text(column) or numeric:
        reading = _reading(table, name, marks)
        if reading.stray.any():
            if not numeric and not _mostly_numbers(column, reading):
                return categories(table, name), ""
            if not numeric and _codes(column, reading):
                return categories(table, name), "Taken for codes, as whole numbers mix with capitals"
            raise InputError(
                f"{table.cell(name, int(reading.stray.argmax()))} holds text among numbers. Correct the "
                "cell, or name the column in `categorical` or in `drop`."
            )
        if reading.currencies > 1:
            raise InputError(
                f"{table.title}, column {listed([name])} has amounts in {reading.currencies} currencies. "
                "Convert them to one, or name the column in `drop`."
            )
        values, remark = reading.values, reading.remark
    else:
        return categories(table, name), ""
    if np.isinf(values).any():
        raise InputError(f"{table.cell(name, int(np.isinf(values).argmax()))} is infinite. Correct the cell.")
    return values, remark


def _reading(table: DataTable, name: str, marks: Marks) -> Reading:
    text = table.cells[name].cast(pa.string())
    first = read_numbers(text, marks.likely)
    if marks.certain and not first.stray.any():
        return first
    other = read_numbers(text, "." if marks.likely == "," else ",")
    if first.stray.any() or other.stray.any():
        return min(first, other, key=lambda reading: np.count_nonzero(reading.stray))
    differs = np.abs(first.values - other.values) > 0
    # A point in every value changes only the column's scale, and is how programs write.
    mixed = not marks.seen and (~differs & (np.abs(first.values) > 0)).any()
    if differs.any() and (mixed or (np.abs(first.values) > np.abs(other.values)).any()):
        raise InputError(
            f"{table.cell(name, int(differs.argmax()))} holds a number whose mark could be a decimal mark or "
            "a thousands separator. Set `decimal` to point or comma."
        )
    return first


def _codes(column: pa.ChunkedArray, reading: Reading) -> bool:
    """Whether the words are too many to be slips, and look like "V57" among the likes of "250"."""
    capitals = pc.match_substring_regex(pc.utf8_trim_whitespace(column.filter(reading.stray)), _CODE)
    many = pc.sum(capitals).as_py() > max(len(capitals) / 2, len(column) / 100, 2)
    return bool(many and not (reading.values % 1 > 0).any())


def _mostly_numbers(column: pa.ChunkedArray, reading: Reading) -> bool:
    """By cells or by distinct values, so that a word used for most rows cannot hide the numbers."""
    found = reading.values[~np.isnan(reading.values)]
    if len(found) == 0 or len(found) >= np.count_nonzero(reading.stray):
        return len(found) > 0
    return bool(len(np.unique(found)) > pc.count_distinct(column.filter(reading.stray)).as_py())
