"""What `audit` returns."""

from dataclasses import dataclass

from dpcalc.auditing.findings import Finding
from dpcalc.base_result import Result


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    """What a training's code was measured to do, beside what is declared."""

    passed: bool | None
    """False if a check refutes the declaration, and otherwise None if one could not be made."""
    sigma: float
    sigma_measured: float | None
    """An estimate of the noise over the most that one record was seen to add."""
    sampling: str
    sampling_measured: str | None
    """A sampler that fits the loader's batches."""
    q: float | None
    batch_size_measured: float
    dataset_size: int | None
    epochs: float | None
    epsilon: float | None
    """What the declaration spends in `epochs`, with a plan's other stages."""
    epsilon_measured: float | None
    """The same at the measured values, so an estimate. Infinite where a fault leaves no bound, and None
    where sigma could not be checked."""
    delta: float | None
    build: str
    plan: str | None
    steps_run: int
    ranks: int
    rows: tuple[Finding, ...]
    notes: tuple[str, ...]

    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.passed:
            return f"Not refuted: {self.build} passed all {len(self.rows)} checks"
        checks = ", ".join(row.check for row in self.rows if row.passed is self.passed)
        if self.passed is None:
            return f"Not passed: these could not be checked in {self.build}: {checks}"
        return f"Refuted: {self.build} does not do what is declared. It failed: {checks}"

    def failure(self) -> str:
        """The verdict, with what was found."""
        return " ".join(
            [f"{self.verdict()}.", *(row.detail for row in self.rows if row.passed is self.passed)]
        )
