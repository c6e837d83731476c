"""What `ftrl` returns."""

from dataclasses import dataclass
from typing import Any, Literal

from dpcalc.base_result import Result
from dpcalc.budget.measures import Measure
from dpcalc.runs.samplers import Adjacency


@dataclass(frozen=True, kw_only=True)
class StrategyRow:
    """One way to add noise, at the least sigma that meets the target."""

    strategy: Literal["dp-sgd", "banded", "blt"]
    sampling: str
    bands: int | None
    """1 for DP-SGD, and None for a BLT."""
    memory: int
    """How many vectors of the gradient's size the noise keeps from one step to the next."""
    sigma: float
    rmse: float
    """Of the noise in the running sum of the steps, for one coordinate and in clip norms."""
    epsilon: float
    stage: dict[str, Any]
    """Its keys, for `stages` or a plan."""


@dataclass(frozen=True, kw_only=True)
class FtrlResult(Result):
    """DP-SGD and correlated noise at one budget."""

    rows: tuple[StrategyRow, ...]
    target: Measure
    target_value: float
    delta: float
    dataset_size: int
    batch_size: int
    steps: int
    adjacency: Adjacency
    convention: str
    """How a stage's numbers make its noise."""
    notes: tuple[str, ...]

    @property
    def best(self) -> StrategyRow:
        """The correlated strategy with the least error."""
        return min((row for row in self.rows if row.strategy != "dp-sgd"), key=lambda row: row.rmse)
