"""Rows that are copies of one another, as in a table whose rare class was upsampled."""

import numpy as np
import pandas as pd

from dpcalc.training.data.records import Array
from dpcalc.training.data.tables.columns import Categories

_LEAST_SHARE = 0.02


def copies(features: list[Array | Categories]) -> Array | None:
    """A number for each row that its copies share. None where few rows are equal, or chance explains them."""
    columns = [column.codes if isinstance(column, Categories) else column for column in features]
    size = len(columns[0])
    numbers, chance, most_values = np.zeros(size, dtype=np.int64), 1.0, 0
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(values) + codes)[0]
        if size - (numbers.max() + 1) < _LEAST_SHARE * size:
            return None
        chance *= float(np.square(np.bincount(codes) / size).sum())
        most_values = max(most_values, len(values))
    distinct = int(numbers.max()) + 1
    # Related columns agree more often than `chance` says, so one of them must be a fine measurement.
    is_fine = most_values >= 50
    return numbers if is_fine and chance * size**2 < 0.1 * (size - distinct) else None
