"""What every accountant returns."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Interval:
    """Bounds on a true epsilon or delta."""

    upper: float
    lower: float | None = None
    """What a proven attack reaches, or None where no attack is proven."""
    converged: bool = True
    """False where the numerical error could not be brought inside the tolerance."""
