"""Scales that are fitted to the training split and applied to every split."""

from collections.abc import Callable, Iterator

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.records import Array

# Normalised images stay well inside this; pixel counts do not.
_LARGEST_SCALED_PIXEL = 10
_VALUES_AT_ONCE = 1 << 16
MAX_SPLIT_BYTES = 8e9
BYTE_PEAK = 255.0


def check_size(values: int) -> None:
    """Refuse a split that windows, categories or decoding would blow up to this many float32 values."""
    if 4 * values > MAX_SPLIT_BYTES:
        raise InputError(
            f"One split needs {4 * values / 1e9:,.1f} GB, and the limit is {MAX_SPLIT_BYTES / 1e9:g} GB. "
            "Calibrate on a subset with `limit`, and give the real size as `target_size`."
        )


def standardiser(source: Array, train: Array) -> Callable[[Array], Array]:
    """Give each slice along axis 1 mean 0 and deviation 1 over the positions `train`, or 0 if constant."""

    def pieces() -> Iterator[Array]:
        return (source[train[part]] for part in chunks(len(train), source[0].size))

    axes = tuple(axis for axis in range(source.ndim) if axis != 1)
    low, high = (
        extreme([extreme(piece, axis=axes, keepdims=True) for piece in pieces()], axis=0).astype(np.float64)
        for extreme in (np.min, np.max)
    )
    # Working in double precision on values of at most 1 keeps large offsets exact and squares finite.
    size = np.maximum(np.maximum(-low, high), np.finfo(np.float64).tiny)
    count = len(train) * source[0].size / source.shape[1]
    mean = sum((piece / size).sum(axis=axes, keepdims=True) for piece in pieces()) / count
    squares = sum(((piece / size - mean) ** 2).sum(axis=axes, keepdims=True) for piece in pieces())
    varies = (high > low) & (squares > 0)
    factor = varies / np.sqrt(np.where(varies, squares / count, 1))
    size = np.where(varies, size, np.inf)

    def standardise(values: Array) -> Array:
        scaled = np.empty(values.shape, dtype=np.float32)
        for part in chunks(len(values), source[0].size):
            scaled[part] = (values[part] / size - mean) * factor + 0.0  # Adding 0 turns -0.0 into 0.0.
        return scaled

    return standardise


def divisor(values: Array, train: Array, largest_scaled: float = _LARGEST_SCALED_PIXEL) -> float:
    """What images are divided by, from those at the positions `train`."""
    if values.dtype == np.uint8:
        return BYTE_PEAK
    pieces = (values[train[part]] for part in chunks(len(train), values[0].size))
    peak = max(max(float(piece.max()), -float(piece.min())) for piece in pieces)
    return peak if peak > largest_scaled else 1


def chunks(count: int, width: int) -> list[slice]:
    """Stretches of `count` examples of `width` values, each small enough for the cache."""
    step = max(_VALUES_AT_ONCE // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]
