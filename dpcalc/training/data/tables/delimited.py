"""CSV and TSV files, as spreadsheets save them."""

import csv
import io
import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpcalc.errors import InputError
from dpcalc.rounding import counted
from dpcalc.runs.data_options import DataSettings
from dpcalc.training.data.labels import is_number
from dpcalc.training.data.tables.numerals import MISSING_WORDS, sample
from dpcalc.training.data.tables.table import USUAL_LABELS, Table, distinct_names, fold

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 22
_HEAD_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class _Header:
    separator: str
    names: tuple[str, ...]
    row: int
    last_line: int
    fit: tuple[bool, bool, float, int]
    """How well the separator explains the file. Larger is better."""


def read_delimited(path: Path, settings: DataSettings) -> Table:
    """Every cell as text, so that a column's type is decided with all of it in view."""
    content = _utf8(path, settings.encoding)
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    labels = {fold(settings.label)} if settings.label else set(USUAL_LABELS)
    headers = [header for separator in _SEPARATORS if (header := _header(head, separator, labels))]
    if not headers:
        raise InputError(
            f"{path} holds no table. It needs a header and rows, in two or more columns that are separated "
            "by commas, semicolons, tabs or bars."
        )
    header = max(headers, key=lambda header: header.fit)
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(header.separator, "").strip():
            ragged.append(row)
            return "error"
        blank.append(row.number - header.last_line - 1)
        return "skip"

    names = distinct_names(header.names)
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # Only a single thread knows the number of a ragged row.
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=header.last_line, use_threads=False, block_size=1 << 24
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise InputError(f"{path} cannot be read. Look for a quote that is not closed.") from None
        raise InputError(
            f"{path}, row {ragged[0].number - header.last_line + header.row} has "
            f"{counted(ragged[0].actual_columns, 'cell')}, but the table has {len(names)} columns. "
            f"Complete or remove the row, and put quotes around any value that holds {header.separator!r}."
        ) from None
    rows = np.delete(np.arange(len(cells) + len(blank)), blank) + header.row + 1
    table = Table(title=str(path), header=header.names, cells=cells, rows=rows, separator=header.separator)
    if content.count(b"\n") > rows.max(initial=0):
        _check_quotes(table)
    return replace(table, sure_of_header=_names_numbers(table))


def _names_numbers(table: Table) -> bool:
    """Whether the header has a word above numbers, and no cell that could be one of its column's."""
    words = []
    for name, column in zip(table.header, table.cells.columns, strict=True):
        cells = sample(column)
        if name.strip() in cells or (name.strip() and not re.search(r"[^\W\d]", name)):
            return False
        words.append(name.strip().lower() not in MISSING_WORDS and bool(cells) and all(map(is_number, cells)))
    return any(words)


def _utf8(path: Path, encoding: str) -> bytes:
    try:
        with pa.input_stream(path) as stream:
            text: str = stream.read().decode(encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as CSV in UTF-8, or name its `encoding`, "
            "such as cp1252 or utf-16."
        ) from None
    return text.removeprefix("\ufeff").encode()


def _header(head: str, separator: str, labels: set[str]) -> _Header | None:
    """The header if cells end at `separator`: the row that names the label, or else the first full one."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    lines: list[tuple[int, int, list[str]]] = []
    try:
        for row, cells in islice(enumerate(reader, 1), _HEAD_ROWS):
            if _filled(cells):
                lines.append((row, reader.line_num, cells))
    except csv.Error:
        pass  # An unclosed quote ends the sample here, and the full read names its row.
    wide = [line for line in lines if _filled(line[2]) > 1]
    if not wide:
        return None
    usual = mode(_filled(cells) for *_, cells in reversed(wide))
    full = [line for line in wide if _filled(line[2]) > usual / 2]
    named = [line for line in full if labels & set(map(fold, line[2]))]
    # A name that recurs down the rows is a class or a category, not a header.
    labelled = bool(named) and all(cells == named[0][2] for *_, cells in named)
    row, last_line, names = (named if labelled else full)[0]
    widths = [len(cells) for number, _, cells in wide if number > row]
    if not widths:
        return None
    width = mode(widths)
    # Some writers end only the header, or only the rows, with a separator.
    if len(names) > width and not _filled(names[width:]):
        names = names[:width]
    elif not any(_filled(cells[len(names) :]) for *_, cells in wide):
        names += [""] * (width - len(names))
    fit = (labelled, len(names) == width, (widths.count(width) + 1) / len(lines), width)
    return _Header(separator=separator, names=tuple(names), row=row, last_line=last_line, fit=fit)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _check_quotes(table: Table) -> None:
    """Refuse a cell that has swallowed whole rows."""
    cell = rf"[^\n{table.separator}]*"
    whole_row = rf"\n{cell}([{table.separator}]{cell}){{{min(len(table.header) - 1, 999)}}}"
    for name in table.cells.column_names:
        swallowed = pc.match_substring_regex(table.cells[name], rf"^[^\n]*({whole_row})+(\n[^\n]*)?$")
        if (position := pc.index(swallowed, True).as_py()) >= 0:
            raise InputError(
                f"{table.cell(name, position)} opens a quote that runs over the next rows. Close it."
            )
