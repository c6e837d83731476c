"""A table's cells, whichever reader they came from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow as pa

from dpcalc.errors import InputError
from dpcalc.training.data.labels import listed, tidy
from dpcalc.training.data.records import Array

USUAL_LABELS = ("label", "class", "target", "y")


@dataclass(frozen=True, kw_only=True, eq=False)
class DataTable:
    title: str
    """What messages call the table."""
    header: tuple[str, ...]
    """The columns' names as given, repeats and blanks included."""
    cells: pa.Table
    """The columns, under the names of `distinct_names`."""
    rows: Array
    """What the user's own tools call each row."""
    separator: str = ","
    sure_of_header: bool = True
    """False where the header might be a record, which no message may print."""
    notes: tuple[str, ...] = ()
    """What the reader had to guess."""

    @property
    def listing(self) -> str:
        """The columns, for a message."""
        if self.sure_of_header:
            return f"Its header has {listed(self.cells.column_names, 20)}."
        return "If its first row does not name the columns, set `no_header`."

    def cell(self, name: str, position: int) -> str:
        """Where a cell is, for a message."""
        return f"{self.title}, row {self.rows[position]}, column {listed([name])}"

    def find(self, wanted: str, option: str) -> str:
        """The column that the user means, whatever the letter case."""
        names: list[str] = self.cells.column_names
        if wanted in names:
            return wanted
        alike = [name for name in names if fold(name) == fold(wanted)]
        if len(alike) == 1:
            return alike[0]
        close = alike or get_close_matches(wanted, names if self.sure_of_header else [], n=1)
        raise InputError(
            f"{self.title} has no column {listed([wanted])} ({option}). "
            + (f"Did you mean {listed(close)}? " if close else "")
            + self.listing
        )

    def find_all(self, wanted: Iterable[str], option: str) -> list[str]:
        """The columns of a list. A comma separates names, unless it is part of one."""
        known = set(map(fold, self.cells.column_names))
        names = [part for text in wanted for part in ([text] if fold(text) in known else text.split(","))]
        return [self.find(name.strip(), option) for name in names if name.strip()]


def remarked(remarks: dict[str, str]) -> list[str]:
    """One note for each remark, with the columns that it is about."""
    about = {
        remark: [name for name in remarks if remarks[name] == remark] for remark in set(remarks.values())
    }
    return [f"{remark}: {listed(names, 100)}." for remark, names in sorted(about.items()) if remark]


def fold(name: str) -> str:
    return tidy(name).casefold()


def distinct_names(header: Iterable[str]) -> list[str]:
    """Name blank and repeated columns as pandas does.

    >>> distinct_names(["", "speed", " speed"])
    ['Unnamed: 0', 'speed', 'speed.1']
    """
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, text in enumerate(header):
        name = base = text.strip() or f"Unnamed: {position}"
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)
