"""What a command has to say, in no format yet.

All text here is plain. Each writer escapes it, so a builder may put in a user's words as they are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "-"
NO_ANSWER = "no answer"


@dataclass(frozen=True, kw_only=True)
class Column:
    """One column, for every format that people read."""

    title: str
    value: str | Callable[[Any], object]
    """The attribute of a row that the column shows, or a function of the row."""
    show: Callable[[Any], str] = str
    """How a value prints, such as `rounding.up`. It is never called with None."""
    numeric: bool = True
    """Numbers align right, and words left."""
    attached: bool = False
    """Whether it stays with the column before it when a narrow terminal splits the table."""

    def cell(self, row: object) -> str:
        value = getattr(row, self.value) if isinstance(self.value, str) else self.value(row)
        return MISSING if value is None else self.show(value)


@dataclass(frozen=True, kw_only=True)
class Table:
    """Rows of a result, under their columns."""

    columns: Sequence[Column]
    rows: Sequence[object]
    keys: int = 1
    """How many leading columns name a row. They repeat when a narrow terminal splits the table."""

    def cells(self) -> list[list[str]]:
        """The titles, and then each row, as text."""
        titles = [column.title for column in self.columns]
        return [titles, *([column.cell(row) for column in self.columns] for row in self.rows)]


@dataclass(frozen=True, kw_only=True)
class Heading:
    """The title of the blocks that follow."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Lines to copy, which no format may break."""

    title: str
    lines: Sequence[str]
    shell: bool = False
    """Whether they are commands without quotes, which a backslash can continue."""


Facts = Mapping[str, str]
"""Short statements, by their labels."""

Block = str | Facts | Table | Heading | Listing | list[str]
"""A string is a paragraph, and a list is a bulleted one."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """An answer: JSON and CSV print the `result`, and the formats for people print the rest."""

    result: object
    """A dataclass, whose fields are the JSON keys. Its `rows`, if it has them, are the CSV's rows."""
    headline: str
    blocks: Sequence[Block] = ()
    notes: Sequence[str] = ()
    """Closing remarks. The command line prints the warnings among them on stderr."""


def is_warning(note: str) -> bool:
    """Whether a note calls for action. The manual promises that those start with this word."""
    return note.startswith("Warning:")
