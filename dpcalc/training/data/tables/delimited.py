"""Tables in text, as spreadsheets and programs save them."""

import csv
import io
import re
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpcalc.errors import InputError
from dpcalc.rounding import counted
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables.header import check_header, find_header
from dpcalc.training.data.tables.table import DataTable, distinct_names, fold

_HEAD_CHARACTERS = 1 << 22
_LINED_UP = re.compile(r"(?![^\n]*[,;|])[^\n]*\S  ")
_ROWS_IN_QUOTES = re.compile(r'("(?:[^"\n]|"")*+"\r?\n){3}')


def read_delimited(text: str, title: str, settings: DataSettings, separators: str = ",;\t| ") -> DataTable:
    """Every cell as text, so that a column's type is decided with all of it in view."""
    head = text[:_HEAD_CHARACTERS]
    if _ROWS_IN_QUOTES.match(head):
        raise InputError(
            f"{title} has each whole row in quotes, as one cell. Split the rows into columns (in a "
            "spreadsheet, with Text to Columns), and save it again."
        )
    found = [find_header(head, each, settings) for each in separators if each != " "]
    header = max(filter(None, found), key=lambda header: header.fit, default=None)
    # Spaces also stand inside cells, so they must explain the file better, or be lined up in columns.
    spaced = find_header(_spaced(head), " ", settings) if " " in separators else None
    compared = 4 if _LINED_UP.match(head) else 3
    if spaced and (header is None or spaced.fit[:compared] > header.fit[:compared]):
        header = spaced
    if header is None:
        raise InputError(
            f"{title} holds no table. It needs a header and rows, in two or more columns that are separated "
            "by commas, semicolons, tabs, bars or spaces."
        )
    sure_of_header = settings.no_header or check_header(header, title)
    content = (_spaced(text) if header.separator == " " else text).encode()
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
            raise InputError(f"{title} cannot be read. Look for a quote that is not closed.") from None
        raise InputError(
            f"{title}, row {ragged[0].number - header.last_line + header.row} has "
            f"{counted(ragged[0].actual_columns, 'cell')}, but the table has {len(names)} columns. "
            f"Complete or remove the row, and put quotes around any value that holds {header.separator!r}."
        ) from None
    rows = np.delete(np.arange(len(cells) + len(blank)), blank) + header.row + 1
    notes = ["Spaces are taken to separate the cells."] if header.separator == " " else []
    if skipped := header.row - (0 if settings.no_header else 1):
        notes.append(f"Rows skipped above the table: {skipped:,}.")
    table = DataTable(
        title=title,
        header=tuple(header.names),
        cells=cells,
        rows=rows,
        separator=header.separator,
        sure_of_header=sure_of_header,
        notes=tuple(notes),
    )
    if content.count(b"\n") > rows.max(initial=0):
        prose = settings.text_column
        _check_quotes(table, prose if prose and _quotes_pair_up(text, header.separator) else None)
    return table


def _spaced(text: str) -> str:
    """With one space between cells, however they were aligned."""
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def _quotes_pair_up(text: str, separator: str) -> bool:
    try:
        deque(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _check_quotes(table: DataTable, prose: str | None) -> None:
    """Refuse a cell that has swallowed whole rows. In the column of `prose`, lines often look like rows."""
    cell = rf"[^\n{table.separator}]*"
    whole_row = rf"\n{cell}([{table.separator}]{cell}){{{min(len(table.header) - 1, 999)}}}"
    for name in table.cells.column_names:
        if prose and fold(name) == fold(prose):
            continue
        swallowed = pc.match_substring_regex(table.cells[name], rf"^[^\n]*({whole_row})+(\n[^\n]*)?$")
        if (position := pc.index(swallowed, True).as_py()) >= 0:
            raise InputError(
                f"{table.cell(name, position)} opens a quote that runs over the next rows. Close it."
            )
