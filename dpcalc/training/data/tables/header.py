"""Where a table starts in a text, what separates its cells, and whether its first row names them."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from dpcalc.errors import InputError
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables.numerals import MISSING_WORDS
from dpcalc.training.data.tables.table import USUAL_LABELS, fold

_HEAD_ROWS = 200
_NUMERAL = re.compile(r"[\W\d]*\d\W*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Header:
    separator: str
    names: list[str]
    row: int
    """The last row before the records, as a spreadsheet counts."""
    last_line: int
    labelled: bool
    """Whether it names the label."""
    records: list[list[str]]
    """The first few."""
    fit: tuple[bool, bool, float, int]
    """How well the separator explains the file. Larger is better."""


def find_header(head: str, separator: str, settings: DataSettings) -> Header | None:
    """The header if cells end at `separator`: the row that names the label, or else the first full one."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator)
    lines: list[tuple[int, int, list[str]]] = []
    with suppress(csv.Error):  # An unclosed quote ends the sample, and the full read names its row.
        for row, cells in islice(enumerate(reader, 1), _HEAD_ROWS):
            if _filled(cells):
                lines.append((row, reader.line_num, [cell.strip() for cell in cells]))
    wide = [line for line in lines if _filled(line[2]) > 1]
    if len(wide) < 2:
        return None
    usual = mode(_filled(cells) for *_, cells in reversed(wide))
    full = [line for line in wide if _filled(line[2]) > usual / 2]
    labels = {fold(settings.label)} if settings.label else set(USUAL_LABELS)
    named = [line for line in full if any(fold(cell) in labels and not _numeral(cell) for cell in line[2])]
    # A name that recurs down the rows is a class or a category, not a header.
    labelled = bool(named) and all(cells == named[0][2] for *_, cells in named) and not settings.no_header
    if labelled and named[0] != full[0]:  # A class or a person that is met once does not recur either.
        alike, unlike = _likeness(named[0][2], [cells for *_, cells in full])
        labelled = alike <= unlike
    row, last_line, names = (named if labelled else full)[0]
    if settings.no_header:
        row = last_line = wide[0][0] - 1
    records = [cells for number, _, cells in wide if number > row]
    if not records:
        return None
    widths = list(map(len, records))
    width = mode(widths)
    if settings.no_header:
        names = [str(place) for place in range(1, width + 1)]
    # Some writers end only the header, or only the rows, with a separator.
    elif len(names) > width and not _filled(names[width:]):
        names = names[:width]
    elif not any(_filled(cells[len(names) :]) for *_, cells in wide):
        names = names + [""] * (width - len(names))
    fit = (labelled, len(names) == width, widths.count(width) / len(lines), width)
    return Header(
        separator=separator,
        names=names,
        row=row,
        last_line=last_line,
        labelled=labelled,
        records=records,
        fit=fit,
    )


def check_header(header: Header, title: str) -> bool:
    """Refuse a header that is a record, or a record that is a header. True if the names are surely names."""
    alike, unlike = _likeness(header.names, header.records)
    given = [name for name in header.names if name]
    from_pandas = len(given) > 3 and given == [str(place) for place in range(len(given))]
    if alike > unlike and not (header.labelled or from_pandas):
        raise InputError(
            f"{title} seems to have no header, as row {header.row} is like the rows below it. Set "
            f"`no_header`, and give `label` as a column's number, from 1 to {len(header.names)}. "
            "If that row is the header, give `label` as a name in it that is no number."
        )
    second_alike, second_unlike = _likeness(header.records[0], header.records[1:])
    if second_alike == 0 and second_unlike > 1:
        raise InputError(
            f"{title} seems to have units or a second header below row {header.row}. Remove that row, or "
            "give `label` as it names it. If the table has no header, set `no_header`, and give `label` as a "
            f"column's number, from 1 to {len(header.names)}."
        )
    return from_pandas or (alike == 0 and (unlike > 1 or header.labelled))


def _likeness(row: list[str], records: list[list[str]]) -> tuple[int, int]:
    """How many of a row's cells could be among those below them, and how many could not."""
    alike = unlike = 0
    for cell, column in zip(
        row, zip(*(other for other in records if other != row), strict=False), strict=False
    ):
        below = [other for other in column if other.lower() not in MISSING_WORDS]
        numeric = sum(map(_numeral, below)) > len(below) / 2
        if cell in below or (numeric and _numeral(cell)):
            alike += 1
        elif cell.lower() not in MISSING_WORDS and (numeric or len(set(below)) < len(below) / 4):
            unlike += 1
    return alike, unlike


def _numeral(cell: str) -> bool:
    return len(cell) < 40 and _NUMERAL.fullmatch(cell) is not None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
