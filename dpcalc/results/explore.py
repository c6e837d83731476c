"""What `explore` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dpcalc.accounting.methods import Kind
from dpcalc.base_result import Result
from dpcalc.budget.measures import Measure
from dpcalc.runs.samplers import Adjacency

Solved = Literal["epsilon", "sigma", "epochs", "batch_size"]

ENOUGH_RATIO = 1.1
"""A batch whose `noise_ratio` is at most this is large enough: no batch can take much more noise off."""


@dataclass(frozen=True, kw_only=True)
class ExploreRow:
    """One cell, with the keys of `epsilon` and of a solver. Without an answer, it has what was given."""

    varied: Mapping[str, Any]
    """Its value of each option that has several."""
    epsilon: float | None = None
    epsilon_lower: float | None = None
    delta: float | None = None
    sigma: float | None = None
    q: float | None = None
    steps: int | None = None
    epochs: float | None = None
    batch_size: int | None = None
    dataset_size: int | None = None
    max_batch_size: int | None = None
    noise_on_mean: float | None = None
    """Sigma over the batch size: the noise on a step's mean gradient, in clip norms."""
    noise_ratio: float | None = None
    """The noise in the average of all steps, over that of full batches at the same target."""
    method: str | None = None
    kind: Kind | None = None
    tolerance: float | None = None
    sampling: str | None = None
    adjacency: Adjacency | None = None
    group_size: int | None = None
    tuning_trials: float | None = None
    tuning_distribution: str | None = None
    epsilon_if_shuffled: float | None = None
    epsilon_if_poisson: None = None
    epsilon_if_balls_in_bins: None = None
    max_epsilon: None = None
    passed: None = None
    target: Measure | None = None
    target_value: float | None = None
    mu: float | None = None
    delta_floor: float | None = None
    advantage: float | None = None
    scale: float | None = None
    error: str | None = None
    """Why the cell has no answer."""
    notes: tuple[str, ...] = ()

    @property
    def batch_is_enough(self) -> bool:
        return self.noise_ratio is not None and self.noise_ratio <= ENOUGH_RATIO


@dataclass(frozen=True, kw_only=True)
class Exploration(Result):
    """A grid of runs."""

    solved: Solved
    axes: Mapping[str, tuple[Any, ...]]
    """The values of each option that has several."""
    rows: tuple[ExploreRow, ...]
    """Every combination, with the last of the axes changing fastest."""
    notes: tuple[str, ...]

    def batch_axis(self) -> str | None:
        """The axis that changes the batch, if there is one."""
        return next((name for name in ("batch_size", "q") if name in self.axes), None)
