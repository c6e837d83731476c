"""From a table's features to a matrix, with scales and categories taken from the training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code, listed, spelling_key
from dpcalc.training.data.records import Array
from dpcalc.training.data.scaling import check_size, standardiser
from dpcalc.training.data.tables.columns import Categories
from dpcalc.training.data.tables.examples import Features

MAX_CATEGORIES = 100
# Fewer names than this are categories even in a tiny table.
_LEAST_IDS = 20


@dataclass(frozen=True, kw_only=True)
class _Numbers:
    scale: Callable[[Array], Array]
    mean: float
    width = 1

    def write(self, column: Array, rows: Array, out: Array) -> None:
        values = column[rows].reshape(-1, 1)
        values[np.isnan(values)] = self.mean
        out[0] = self.scale(values).reshape(rows.shape)


@dataclass(frozen=True, kw_only=True)
class _OneHot:
    places: dict[str, int]

    @property
    def width(self) -> int:
        return len(self.places)

    def write(self, column: Categories, rows: Array, out: Array) -> None:
        coded = code(column.codes[rows].ravel(), column.cells.to_pylist())
        places = np.array([self.places.get(spelling_key(name), -1) for name in coded.names])[coded.codes]
        known = np.flatnonzero(places >= 0)
        out.reshape(self.width, -1)[places[known], known] = 1


class Encoder:
    """Standardises numbers and one-hot encodes categories. A category that training lacks is all zeros."""

    def __init__(self, features: Features, train_rows: Array, *, unscaled: bool) -> None:
        self._columns: list[_Numbers | _OneHot | None] = []
        remarks: dict[str, list[str]] = {}
        for name, column in features.items():
            if isinstance(column, Categories):
                fitted, remark = _fit_categories(column, train_rows)
            else:
                fitted, remark = _fit_numbers(column[train_rows], unscaled)
            self._columns.append(fitted)
            if remark:
                remarks.setdefault(remark, []).append(name)
        self.notes = tuple(f"{remark}: {listed(names)}." for remark, names in remarks.items())
        if not any(self._columns):
            raise InputError(" ".join(["No column is left to learn from.", *self.notes]))

    def __call__(self, features: Features, starts: Array, window: int | None) -> Array:
        """(N, F) for N rows, or (N, F, L) for the windows of L rows that start there."""
        width = sum(fitted.width for fitted in self._columns if fitted)
        check_size(width * len(starts) * (window or 1))
        rows = starts if window is None else starts[:, None] + np.arange(window)
        out = np.zeros((width, *rows.shape), dtype=np.float32)
        start = 0
        for fitted, column in zip(self._columns, features.values(), strict=True):
            if fitted:
                fitted.write(column, rows, out[start : start + fitted.width])  # type: ignore[arg-type]
                start += fitted.width
        return np.moveaxis(out, 0, 1)


def _fit_numbers(values: Array, unscaled: bool) -> tuple[_Numbers | _OneHot | None, str | None]:
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return None, "Left out, as empty in the training split"
    scale = (lambda values: values) if unscaled else standardiser(values[:, None], np.arange(len(values)))
    remark = "Constant in the training split" if values.min() == values.max() else None
    return _Numbers(scale=scale, mean=float((values / len(values)).sum())), remark


def _fit_categories(column: Categories, rows: Array) -> tuple[_Numbers | _OneHot | None, str | None]:
    codes = column.codes[rows]
    if np.count_nonzero(np.bincount(codes)) > max(len(rows) / 2, _LEAST_IDS):
        return None, "Left out, as text that differs in most rows"
    coded = code(codes, column.cells.to_pylist())
    commonest = np.sort(np.argsort(-np.bincount(coded.codes), kind="stable")[:MAX_CATEGORIES])
    fitted = _OneHot(
        places={spelling_key(coded.names[index]): place for place, index in enumerate(commonest)}
    )
    if len(coded.names) > MAX_CATEGORIES:
        return fitted, f"Read as categories, with all but the {MAX_CATEGORIES} commonest as one"
    return fitted, "Read as categories"
