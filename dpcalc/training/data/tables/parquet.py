"""Parquet files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dpcalc.errors import InputError
from dpcalc.training.data.tables.table import Table, distinct_names


def read_parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            cells = file.read()
        cells.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write or copy it again.") from None
    header = tuple(cells.column_names)
    return Table(
        title=str(path),
        header=header,
        cells=cells.rename_columns(distinct_names(header)),
        rows=np.arange(1, len(cells) + 1),
    )
