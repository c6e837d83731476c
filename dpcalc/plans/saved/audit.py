"""The JSON of an earlier `dpcalc audit`, which a statement quotes."""

from dataclasses import dataclass
from pathlib import Path

from dpcalc.errors import InputError
from dpcalc.plans import documents
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_AGAIN = "Write it again with 'dpcalc audit FILE.py:NAME --plan PLAN --json'."


@dataclass(frozen=True, kw_only=True)
class SavedAudit:
    build: str
    passed: bool | None
    sigma: float
    sigma_measured: float | None
    checks: tuple[str, ...]
    """Those that decided the outcome: the failed ones, or else those that could not be made, or else all."""

    def __str__(self) -> str:
        outcome = {
            True: f"passed all {len(self.checks)} checks",
            False: f"refuted the plan, in {', '.join(self.checks)}",
            None: f"is no pass, as it could not check {', '.join(self.checks)}",
        }[self.passed]
        sigma = "" if self.sigma_measured is None else f" It measured sigma = {self.sigma_measured:.3g}."
        return f"The audit of {self.build} {outcome}.{sigma}"


def read_audit(path: Path, run: Run) -> SavedAudit:
    """The audit in a file, which must be of one of the run's stages."""
    saved = documents.load(path, ".json")
    match saved:
        case {
            "build": str(build),
            "passed": bool() | None as passed,
            "sigma": int(sigma) | float(sigma),
            "sigma_measured": int() | float() | None as measured,
            "sampling": sampling,
            "q": q,
            "rows": list(rows),
        } if all(isinstance(row, dict) for row in rows):
            stages = (stage for stage in run.stages if isinstance(stage, DpSgd))
            if (sigma, sampling, q) not in [(stage.sigma, stage.sampler.name, stage.q) for stage in stages]:
                raise InputError(f"{path} audits another sigma, sampling or rate than the plan has. {_AGAIN}")
            checks = tuple(str(row.get("check")) for row in rows if row.get("passed") is passed)
            return SavedAudit(build=build, passed=passed, sigma=sigma, sigma_measured=measured, checks=checks)
    raise InputError(f"{path} is not the result of an audit. {_AGAIN}")
