"""Plain text for a terminal or a pipe.

Laid out by hand: importing Rich takes longer than answering, and its tables cut figures short to fit.
"""

import os
import re
import textwrap

from dpcalc.report.model import Block, Facts, Heading, Listing, Report, Table
from dpcalc.report.text import inert

_PROSE_WIDTH = 80
_GAP = "  "


def write(report: Report, *, width: int | None = None, styled: bool = False) -> str:
    """`width` is the terminal's. Without one, as in a pipe, each row of a table stays on one line."""
    page = _Page(width, styled)
    parts = [[page.bold(line) for line in page.wrap(report.headline)], *map(page.block, report.blocks)]
    parts += map(page.wrap, report.notes)
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


class _Page:
    def __init__(self, width: int | None, styled: bool) -> None:
        self.width = width
        self.styled = styled

    def bold(self, text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m" if self.styled else text

    def wrap(self, text: str, lead: str = "") -> list[str]:
        room = max(min(self.width or _PROSE_WIDTH, _PROSE_WIDTH) - _length(lead), 20)
        first, *others = _wrapped(inert(text), room, break_words=False)
        return [(lead + first).rstrip(), *(" " * _length(lead) + line for line in others)]

    def block(self, block: Block) -> list[str]:
        if isinstance(block, str):
            return self.wrap(block) if block else []
        if isinstance(block, Heading):
            return [self.bold(inert(block.text))]
        if isinstance(block, Table):
            return self.table(block)
        if isinstance(block, Listing):
            return self.listing(block)
        if isinstance(block, list):
            return [line for item in block for line in self.wrap(item, "- ")]
        return self.facts(block)

    def facts(self, facts: Facts) -> list[str]:
        labels = _padded([inert(label) for label in facts], right=False)
        pairs = zip(labels, facts.values(), strict=True)
        return [line for label, text in pairs for line in self.wrap(text, _GAP + label + _GAP)]

    def listing(self, listing: Listing) -> list[str]:
        lines = [_GAP + inert(line) for line in listing.lines]
        # Windows's shells continue a line in other ways. A line that the terminal wraps pastes whole.
        if listing.shell and self.width and os.name != "nt":
            lines = [part for line in lines for part in _continued(line, self.width)]
        title = _GAP + inert(listing.title)
        rule = min(max(map(_length, [title, *lines])), self.width or _PROSE_WIDTH) - len(_GAP)
        return [self.bold(title), _GAP + "-" * rule, *map(str.rstrip, lines)]

    def table(self, table: Table) -> list[str]:
        cells = [[inert(cell) for cell in row] for row in table.cells()]
        columns = _columns(table, cells)
        if self.width and _width(columns) > self.width:
            # A long name goes over several lines, or it would leave no room for its figures.
            room = max(self.width - _width(columns[1:]) - len(_GAP), self.width // 3)
            folded = (line for name, *rest in cells[1:] for line in _folded(name, rest, room))
            columns = _columns(table, [cells[0], *folded])
        # Columns that do not fit go into a further table below, under the same keys.
        keys = columns[: table.keys]
        groups: list[list[list[str]]] = []
        for column, padded in list(zip(table.columns, columns, strict=True))[table.keys :]:
            if not column.attached:
                groups.append([])
            groups[-1].append(padded)
        panes = [list(keys)]
        for group in groups:
            if self.width and _width([*panes[-1], *group]) > self.width and len(panes[-1]) > len(keys):
                panes.append(list(keys))
            panes[-1] += group
        lines: list[str] = []
        for pane in panes:
            titles, *rows = ((_GAP + _GAP.join(row)).rstrip() for row in zip(*pane, strict=True))
            rule = "".join(_GAP + "-" * _length(cells[0]) for cells in pane)
            lines += ["", self.bold(titles), rule, *rows]
        return lines[1:]


def _continued(command: str, width: int) -> list[str]:
    """The command on lines that end in a backslash. A flag stays with its value."""
    first, *flags = re.split(" (?=--)", command)
    lines = [first]
    for flag in flags:
        if _length(f"{lines[-1]} {flag} \\") <= width:
            lines[-1] += f" {flag}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", 2 * _GAP + flag]
    return lines


def _columns(table: Table, rows: list[list[str]]) -> list[list[str]]:
    pairs = zip(table.columns, zip(*rows, strict=True), strict=True)
    return [_padded(list(cells), right=column.numeric) for column, cells in pairs]


def _width(columns: list[list[str]]) -> int:
    return sum(len(_GAP) + _length(cells[0]) for cells in columns)


def _folded(name: str, rest: list[str], room: int) -> list[list[str]]:
    # A word that is cut can leave "::" at the start of a line.
    first, *others = map(inert, _wrapped(name, room, break_words=True))
    return [[first, *rest], *([line] + [""] * len(rest) for line in others)]


def _wrapped(text: str, room: int, *, break_words: bool) -> list[str]:
    # textwrap counts characters, and some fill two cells.
    width = max(room - max(_length(text) - len(text), 0), room // 2, 1)
    return textwrap.wrap(text, width, break_long_words=break_words, break_on_hyphens=False) or [""]


def _padded(cells: list[str], *, right: bool) -> list[str]:
    width = max(map(_length, cells), default=0)
    gaps = (" " * (width - _length(cell)) for cell in cells)
    return [gap + cell if right else cell + gap for gap, cell in zip(gaps, cells, strict=True)]


def _length(text: str) -> int:
    """The terminal cells that `text` fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
