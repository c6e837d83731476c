"""Texts, from a table's column. They stay as they are until a pretrained model reads them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dpcalc.training.data.records import Examples
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables.examples import table_examples
from dpcalc.training.data.tables.table import DataTable

_NO_LABEL = "(no label)"


def text_examples(table: DataTable, settings: DataSettings, like: Examples | None) -> Examples:
    """One example for each row, with the text as its only feature."""
    text = table.find(str(settings.text_column), "`text`")
    if settings.task != "next-token":
        examples = table_examples(table, replace(settings, columns=(text,), categorical=(text,)), like)
        return replace(examples, kind="text")
    # A text is its own label. To be split as any other, the rows all get one class.
    label = pa.array(np.zeros(len(table.rows)))
    table = replace(table, cells=table.cells.append_column(_NO_LABEL, label))
    examples = table_examples(
        table, replace(settings, label=_NO_LABEL, columns=(text,), categorical=(text,)), like
    )
    notes = tuple(note for note in examples.notes if _NO_LABEL not in note)
    return replace(examples, kind="text", label=None, notes=notes)
