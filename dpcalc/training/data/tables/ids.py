"""The columns of a table that say whose a row is, or which slice it is in."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code
from dpcalc.training.data.records import Array, Coded
from dpcalc.training.data.tables import columns, counters
from dpcalc.training.data.tables.table import DataTable, fold


def coded(table: DataTable, name: str, keep: Array | slice) -> Coded:
    """The column in the rows to `keep`. A gap has the code -1."""
    column = columns.categories(table, name)
    found = code(column.codes[keep], column.cells.to_pylist())
    return replace(found, codes=np.where(columns.absent_names(column)[keep], -1, found.codes))


def repeated(
    table: DataTable, names: Iterable[str], keep: Array | slice, window: int | None
) -> dict[str, Coded]:
    """Those of the columns in which rows share a value. Under a `window`, the rows must fill one."""
    found = {}
    for name in people_first(names):
        with suppress(InputError):  # Cells that are neither numbers nor text cannot be compared.
            if len(columns.categories(table, name).cells) == len(table.rows):
                continue
            column = coded(table, name, keep)
            stretches = np.count_nonzero(np.diff(column.codes)) + 1
            shared = 1 < np.bincount(column.codes + 1)[1:].max(initial=0) < len(column.codes)
            if shared and stretches * (window or 1) <= len(column.codes):
                # Windows overlap, so those without an ID must not be split one by one.
                found[name] = _with_gaps_as_one(column) if window and column.codes.min() < 0 else column
    return found


def people_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: not counters.names_people(name))


def present(table: DataTable, names: Iterable[str], keep: Array | slice) -> dict[str, Coded]:
    """Those of the training data's columns that a held-out table has too."""
    own = {fold(name): name for name in table.cells.column_names}
    return {name: coded(table, own[fold(name)], keep) for name in names if fold(name) in own}


def slices(table: DataTable, name: str, keep: Array | slice) -> Coded:
    personal = counters.names_people(name) or counters.is_id(name, table.cells[name])
    return replace(_with_gaps_as_one(coded(table, name, keep)), personal=personal)


def _with_gaps_as_one(column: Coded) -> Coded:
    names = (*column.names, "(no value)")
    return Coded(codes=column.codes % len(names), names=names)
