"""What is declared, what a check finds, and how sure it must be."""

from dataclasses import dataclass

from dpcalc.runs.samplers import Sampler

ALPHA = 4e-5
"""The most often that one test may refute an honest job. An audit makes under 25 tests."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    sigma: float
    sampler: Sampler
    batch_size: float | None
    """The expected one. Either it or `q` is known."""
    q: float | None
    dataset_size: int | None
    max_batch_size: int | None


@dataclass(frozen=True)
class Finding:
    """One check. Its words never hold a record."""

    check: str
    passed: bool | None
    """None if it could not be checked."""
    detail: str
    cause: str | None = None
    """The likely cause of a failure."""


def named(names: list[str]) -> str:
    """A few of the tensors' names."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
