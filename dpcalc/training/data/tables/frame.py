"""pandas DataFrames."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import as_array
from dpcalc.training.data.tables.table import DataTable, distinct_names

if TYPE_CHECKING:
    import pandas as pd

GIVEN_LABELS = "(labels)"


def read_frame(frame: "pd.DataFrame") -> DataTable:
    """An index with a name is a column, as in a file that pandas saves. It often says whose a row is."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    header = tuple(map(str, frame.columns))
    columns = [_column(column) for _, column in frame.items()]
    return DataTable(
        title="The DataFrame",
        header=header,
        cells=pa.table(columns, names=distinct_names(header)),
        rows=np.arange(len(frame)),  # The index may name people.
    )


def read_frame_and_labels(frame: "pd.DataFrame", labels: Any) -> DataTable:
    """The table of scikit-learn's (X, y), with y as the column `GIVEN_LABELS`."""
    values = as_array(labels, "labels")
    if values.size != len(frame):
        raise InputError(f"The DataFrame has {len(frame):,} rows, but the labels have shape {values.shape}.")
    return read_frame(frame.assign(**{GIVEN_LABELS: values.reshape(-1)}))


def _column(column: "pd.Series[Any]") -> pa.Array:
    if column.dtype.name == "category":  # Arrow cannot print some kinds, such as the intervals of `cut`.
        column = column.astype("string").astype("category")
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Values of several types are read as text.
        return pa.array(column.astype("string"), from_pandas=True)
