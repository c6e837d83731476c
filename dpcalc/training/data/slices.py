"""The values of one column, each of which is also scored alone."""

from dataclasses import replace

import numpy as np

from dpcalc.calibration.subject import Slices
from dpcalc.errors import InputError
from dpcalc.training.data.labels import rare_classes
from dpcalc.training.data.records import Array, Examples

_MOST_SLICES = 1000
# Beside the gaps. A column with more values may well list people, whatever it is called.
_MOST_NAMED = 20


def slices_of(column: str, main: Examples, test: Examples, positions: Array) -> tuple[Slices, Array]:
    """The values that the test examples at `positions` have, and each one's index into those."""
    assert main.slices is not None
    assert test.slices is not None
    present, indices, sizes = np.unique(test.slices.codes[positions], return_inverse=True, return_counts=True)
    if len(present) > _MOST_SLICES:
        raise InputError(
            f"`slices` has {len(present):,} values in the test split, and the limit is {_MOST_SLICES:,}. "
            "Name a column of categories, or put its numbers into bands."
        )
    values = tuple(test.slices.names[code] for code in present)
    common = set(main.slices.names) - set(rare_classes(replace(main, labels=main.slices)))
    if len(main.slices.names) > _MOST_NAMED + 1 or main.slices.personal:
        common = set()
    found = Slices(
        column=column,
        sizes=dict(zip(values, sizes.tolist(), strict=True)),
        rare=tuple(value for value in values if value not in common),
    )
    return found, indices
