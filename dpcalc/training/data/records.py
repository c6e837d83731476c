"""What a reader returns, and what the trainer receives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from numpy.typing import NDArray

from dpcalc.calibration.subject import Person, Slices
from dpcalc.options.data import TaskName

Kind = Literal["table", "image", "window", "text"]
Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Argument:
    """One of a model's several inputs."""

    name: str | None
    """Its keyword, or None where it goes by position."""
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """Examples, ready to train or evaluate on."""

    x: torch.Tensor
    """Examples first. float32, or int64 where the user gave indices for an embedding."""
    y: torch.Tensor
    """int64 indices into `Data.classes` or, for a regression, standardised float32."""
    groups: torch.Tensor | None = None
    """int64 indices into `Data.group_names`."""
    people: torch.Tensor | None = None
    """With `Data.person`, a number that says whose each example is."""
    slices: Array | None = None
    """Of the test split, indices into `Data.slices`."""

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    """Three splits. Tables are (N, F), images (N, C, H, W) and windows (N, C, L)."""

    train: Split
    val: Split
    test: Split
    classes: tuple[str, ...]
    task: TaskName = "classification"
    kind: Kind
    fingerprint: str
    """A hash of the splits' values and of the names of the classes and groups."""
    unit: str
    """What one protected example is, as a phrase such as "one image"."""
    arguments: tuple[Argument, ...] = ()
    """The inputs that lie side by side in each row of `x`, where a model takes several."""
    label: str | None = None
    """The name of a table's column."""
    group_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    quoting_notes: tuple[str, ...] = ()
    """Notes that quote a value of the data. They are shown, and never saved."""
    rare_classes: tuple[str, ...] = ()
    """Those whose names could point to a person."""
    examples_per_row: int = 1
    """The most training examples that one row of the source is in: above 1 where windows overlap."""
    person: Person | None = None
    slices: Slices | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Coded:
    """A column of names, as indices into its distinct values."""

    codes: Array
    names: tuple[str, ...]
    merged: tuple[str, ...] = ()
    """The names that were spelt in several ways."""
    personal: bool = False
    """Whether the column's name says that it lists people."""
    amounts: Array | None = None
    """The labels of a regression. It has no names, and its codes are `amounts.strata`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Labelled examples as a reader found them, neither split nor scaled."""

    features: Any
    """A table's `Features`, a folder's `ImageFiles`, or an array with the examples first."""
    labels: Coded
    kind: Kind
    label: str | None = None
    groups: Coded | None = None
    ids: Mapping[str, Coded] = field(default_factory=dict)
    """The columns that say whose a row is, the likeliest to name a person first. A gap has the code -1."""
    copies: Array | None = None
    """Where rows of a table were copied, a number for each that its copies share."""
    slices: Coded | None = None
    rows: Array | None = None
    """A table's row positions, which jump where a row was dropped."""
    indices: bool = False
    """Whether the features are indices for an embedding."""
    arguments: tuple[Argument, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels.codes)

    @property
    def task(self) -> TaskName:
        return "classification" if self.labels.amounts is None else "regression"


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A data set, with the held-out parts that came with it."""

    train: Examples
    val: Examples | None = None
    test: Examples | None = None
