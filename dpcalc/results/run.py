"""What the functions for one run return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from dpcalc.accounting.methods import Kind
from dpcalc.base_result import Result
from dpcalc.budget.measures import Measure
from dpcalc.runs.samplers import Adjacency


class _WhenRead:
    """A field that may be given as a function, which is called when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = f"_{name}"

    def __set__(self, result: object, value: Callable[[], float | None] | float | None) -> None:
        vars(result)[self._key] = value

    def __get__(self, result: object, owner: type) -> float | None:
        if result is None:  # The dataclass asks for a default.
            return None
        given = vars(result)[self._key]
        value: float | None = given() if callable(given) else given
        self.__set__(result, value)
        return value


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """An (epsilon, delta) guarantee, with the run and the assumptions that it holds for."""

    epsilon: float
    """Never below the true epsilon at `delta`, where `kind` is "bound"."""
    epsilon_lower: float | None
    """What a proven attack reaches, or None where none is proven."""
    delta: float
    sigma: float | None
    """This, q, the epochs and the sizes describe the run's one training. With several, they are None."""
    q: float | None
    steps: int
    """Of training, over all stages and repeats."""
    epochs: float | None
    batch_size: int | None
    dataset_size: int | None
    max_batch_size: int | None
    method: str
    kind: Kind
    tolerance: float
    sampling: str | None
    """None where the stages have no one sampler."""
    adjacency: Adjacency
    group_size: int
    tuning_trials: float | None = None
    """With the distribution, where the run has one way of tuning."""
    tuning_distribution: str | None = None
    epsilon_if_shuffled: float | None
    """Under Poisson sampling, what the run could claim if its loader shuffles instead."""
    epsilon_if_poisson: _WhenRead = _WhenRead()
    epsilon_if_balls_in_bins: _WhenRead = _WhenRead()
    """For one shuffled training: bounds on what it would spend with these samplers, to about 0.5%.

    They cost far more than its own epsilon, so they are computed only when they are read.
    """
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EpsilonResult(Guarantee, Result):
    """What a run spends at a given delta."""

    max_epsilon: float | None
    passed: bool | None
    """Whether `epsilon` is at most `max_epsilon`, or None without one."""


@dataclass(frozen=True, kw_only=True)
class DeltaResult(Guarantee, Result):
    """What a run spends at a given epsilon. Here `delta` is the upper bound."""

    delta_lower: float | None
    delta_if_shuffled: float | None


@dataclass(frozen=True, kw_only=True)
class SolvedResult(Guarantee, Result):
    """The run that just meets a target. Among stages, sigma, q and the length are the solved one's."""

    solved: Literal["sigma", "epochs", "batch_size"]
    sigma: float
    scale: float | None = None
    """Where a Laplace stage was solved. `sigma`, as its noise multiplier, is then the same."""
    epochs: float
    target: Measure
    target_value: float
    mu: float | None
    """The certified mu, where that was the target. It holds for deltas from `delta_floor` up."""
    delta_floor: float | None
    advantage: float | None
    """The certified advantage, where that was the target."""


@dataclass(frozen=True, kw_only=True)
class TrialsResult(Result):
    """How many trials to run, and the law that it was drawn from."""

    trials: int
    tuning_trials: float
    tuning_distribution: str
    notes: tuple[str, ...]
