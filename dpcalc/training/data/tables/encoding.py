"""From a table's features to a matrix, with scales and categories taken from the training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code, spelling_key, spelling_remarks
from dpcalc.training.data.records import Array
from dpcalc.training.data.scaling import check_size, standardiser
from dpcalc.training.data.selected import Selected
from dpcalc.training.data.tables.columns import Categories
from dpcalc.training.data.tables.examples import Features
from dpcalc.training.data.tables.numerals import MISSING_WORDS
from dpcalc.training.data.tables.table import remarked

MAX_CATEGORIES = 100
# Fewer names than this are categories even in a tiny table.
_LEAST_IDS = 20
_MOST_SPREAD_VALUES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class _Numbers:
    scale: Callable[[Array], Array]
    mean: float
    width = 1

    def encode(self, column: Array, rows: Array) -> Array:
        values = column[rows].reshape(-1, 1)
        values[np.isnan(values)] = self.mean
        return self.scale(values).ravel()


@dataclass(frozen=True, kw_only=True)
class _OneHot:
    places: dict[str, int]

    @property
    def width(self) -> int:
        return len(self.places)

    def encode(self, column: Categories, rows: Array) -> Array:
        """Each row's place among the categories, or -1."""
        coded = code(column.codes[rows], column.cells.to_pylist())
        return np.array([self.places.get(spelling_key(name), -1) for name in coded.names])[coded.codes]


@dataclass(frozen=True, eq=False)
class PackedRows:
    """A matrix that holds each category as one number, and spreads out only the rows that are taken."""

    packed: Array
    starts: Array
    """Where each packed column starts in a row. The last item is the row's width."""
    one_hot: Array
    """Which packed columns hold the place of a one."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.packed), int(self.starts[-1])

    def __getitem__(self, rows: Array) -> "PackedRows":
        return replace(self, packed=self.packed[rows])

    def take(self, rows: Array, axis: Literal[0]) -> Array:
        packed = self.packed[rows]
        if not self.one_hot.any():
            return packed
        places = np.where(self.one_hot, packed, 0).astype(np.int64)
        spread = np.zeros((len(packed), self.shape[1]), dtype=np.float32)
        values = np.where(self.one_hot, places >= 0, packed)
        np.put_along_axis(spread, self.starts[:-1] + places.clip(0), values, axis=1)
        return spread


class Encoder:
    """Standardises numbers and one-hot encodes categories. A category that training lacks is all zeros."""

    def __init__(self, features: Features, train_rows: Array, *, unscaled: bool) -> None:
        self._columns: list[_Numbers | _OneHot | None] = []
        remarks = {}
        for name, column in features.items():
            if isinstance(column, Categories):
                fitted, remarks[name] = _fit_categories(column, train_rows)
            else:
                fitted, remarks[name] = _fit_numbers(column[train_rows], unscaled)
            self._columns.append(fitted)
        self.notes = tuple(remarked(remarks))
        if not any(self._columns):
            raise InputError(" ".join(["No column is left to learn from.", *self.notes]))

    def __call__(self, features: Features, starts: Array, window: int | None) -> Tensor:
        """(N, F) for N rows, or (N, F, L) for the windows of L rows that start there."""
        used = [pair for pair in zip(self._columns, features.values(), strict=True) if pair[0]]
        widths = [fitted.width for fitted in self._columns if fitted]
        check_size(sum(widths) * len(starts) * (window or 1))
        rows = (starts[:, None] + np.arange(window or 1)).ravel()
        packed = np.empty((len(used), len(rows)), dtype=np.float32)
        for place, (fitted, column) in enumerate(used):
            packed[place] = fitted.encode(column, rows)  # type: ignore[arg-type, union-attr]
        one_hot = np.array([isinstance(fitted, _OneHot) for fitted, _ in used])
        matrix = PackedRows(np.ascontiguousarray(packed.T), np.cumsum([0, *widths]), one_hot)
        every = np.arange(len(rows))
        if window is None and len(rows) * (sum(widths) - len(used)) > _MOST_SPREAD_VALUES:
            return Selected(matrix, every, 1)
        x = torch.from_numpy(matrix.take(every, axis=0))
        return x if window is None else x.reshape(len(starts), window, -1).mT.contiguous()


def _fit_numbers(values: Array, unscaled: bool) -> tuple[_Numbers | _OneHot | None, str]:
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return None, "Left out, as empty in the training split"
    scale = (lambda values: values) if unscaled else standardiser(values[:, None], np.arange(len(values)))
    remark = "Constant in the training split" if values.min() == values.max() else ""
    return _Numbers(scale=scale, mean=float((values / len(values)).sum())), remark


def _fit_categories(column: Categories, rows: Array) -> tuple[_Numbers | _OneHot | None, str]:
    codes = column.codes[rows]
    if np.count_nonzero(np.bincount(codes)) > max(len(rows) / 2, _LEAST_IDS):
        return None, "Left out, as text that differs in most rows"
    coded = code(codes, column.cells.to_pylist())
    commonest = np.sort(np.argsort(-np.bincount(coded.codes), kind="stable")[:MAX_CATEGORIES])
    fitted = _OneHot(
        places={spelling_key(coded.names[index]): place for place, index in enumerate(commonest)}
    )
    remarks = ["Read as categories", *spelling_remarks(coded)]
    if len(coded.names) > MAX_CATEGORIES:
        remarks.append(f"with all but the {MAX_CATEGORIES} commonest as one")
    if any(name and name.lower() in MISSING_WORDS for name in coded.names):
        remarks.append("with a word such as NA or None as a category and not a gap")
    return fitted, ", ".join(remarks)
