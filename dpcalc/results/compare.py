"""What `compare` returns."""

from dataclasses import dataclass

from dpcalc.accounting.methods import Kind
from dpcalc.base_result import Result
from dpcalc.runs.samplers import Adjacency


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    """One method at one length of the run."""

    method: str
    kind: Kind
    epochs: float | None
    steps: int | None
    epsilon: float | None
    """None where the method has no answer, and then `error` says why."""
    ratio: float | None = None
    """`epsilon` over the tightest bound at this length."""
    epochs_allowed: float | None = None
    """The longest run that this method allows inside the target, if there is one."""
    steps_allowed: int | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """The accounting methods side by side."""

    rows: tuple[ComparisonRow, ...]
    """By length, and then by method. With a target and no length, each method's longest run."""
    lengths: int
    """How many lengths were given."""
    target_epsilon: float | None
    delta: float
    sigma: float
    q: float
    batch_size: int | None
    dataset_size: int | None
    max_batch_size: int | None
    tolerance: float
    sampling: str
    adjacency: Adjacency
    group_size: int
    notes: tuple[str, ...]
