"""The columns of a table that say whose a row is."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code
from dpcalc.training.data.records import Array, Coded
from dpcalc.training.data.tables import columns, counters
from dpcalc.training.data.tables.table import Table


def coded(table: Table, name: str, keep: Array | slice) -> Coded:
    """The column in the rows to `keep`. A gap has the code -1."""
    column = columns.categories(table, name)
    found = code(column.codes[keep], column.cells.to_pylist())
    return replace(found, codes=np.where(columns.absent_names(column)[keep], -1, found.codes))


def repeated(table: Table, names: Iterable[str], keep: Array | slice, window: int | None) -> dict[str, Coded]:
    """Those of the columns in which rows share a value. Under a `window`, the rows must fill one."""
    found = {}
    for name in sorted(names, key=lambda name: not counters.names_people(name)):
        with suppress(InputError):  # Cells that are neither numbers nor text cannot be compared.
            if len(columns.categories(table, name).cells) == len(table.rows):
                continue
            column = coded(table, name, keep)
            stretches = np.count_nonzero(np.diff(column.codes)) + 1
            shared = 1 < np.bincount(column.codes + 1)[1:].max(initial=0) < len(column.codes)
            if shared and stretches * (window or 1) <= len(column.codes):
                found[name] = column
    return found
