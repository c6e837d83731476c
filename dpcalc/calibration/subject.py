"""What a sweep knows of the data and the model, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass

from dpcalc.calibration.results import Grid
from dpcalc.calibration.scores import METRICS, Metric


@dataclass(frozen=True, kw_only=True)
class Person:
    """What the data says of its people. It names none."""

    column: str
    """Its name, quoted for a message."""
    examples: int
    """The most that one person has."""
    protected: bool
    """Whether the user made a person the unit of privacy."""
    at_one_client: bool
    """Whether no person has examples at two clients."""


@dataclass(frozen=True, kw_only=True)
class Slices:
    """The values of the column that `slices` names."""

    column: str
    sizes: Mapping[str, int]
    """The test examples of each value, in the order of a record's scores."""
    rare: tuple[str, ...]
    """The values that could point to a person."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A field that `Calibration` also has is described there."""

    task: str
    metric: str
    label: str | None
    model: str
    parameters: int
    device: str
    classes: tuple[str, ...]
    rare_classes: tuple[str, ...]
    """Those whose names could point to a person."""
    holders: Mapping[str, int]
    """The training examples of each client by its name, or of the one place that has them all."""
    val_size: int
    test_size: int
    unit: str
    examples_per_row: int
    """The most training examples that one row of the source is in."""
    person: Person | None
    slices: Slices | None
    trivial_score: float | None
    """On the validation data, that of a model which ignores its inputs, where that is known."""
    feature_image: Grid | None
    fingerprints: Mapping[int, str]
    """For each seed, a digest of everything outside a `Trial` that its record depends on."""
    notes: tuple[str, ...]
    quoting_notes: tuple[str, ...]
    """Those of the `notes` that quote a value of the data. They are shown, and never saved."""

    @property
    def scorer(self) -> Metric:
        return METRICS[self.metric]
