"""The report of `dpcalc audit`."""

import math

from dpcalc import rounding
from dpcalc.report.model import Block, Heading, Report
from dpcalc.results.audit import AuditResult

_OUTCOMES = {False: "Failed", None: "Could not be checked", True: "Passed"}


def audit_report(result: AuditResult) -> Report:
    """The answer of `dpcalc audit`."""
    blocks: list[Block] = [_facts(result)]
    for outcome, title in _OUTCOMES.items():
        rows = {
            row.check: f"{row.detail} Likely cause: {row.cause}" if row.cause else row.detail
            for row in result.rows
            if row.passed is outcome
        }
        if rows:
            blocks += [Heading(text=title), rows]
    return Report(result=result, headline=result.verdict(), blocks=blocks, notes=result.notes)


def _facts(result: AuditResult) -> dict[str, str]:
    sigma = "not" if result.sigma_measured is None else rounding.nearest(result.sigma_measured, 3)
    facts = {
        "Sigma": f"{rounding.exact(result.sigma)} declared, {sigma} measured",
        "Sampling": f"{result.sampling} declared, {result.sampling_measured or 'no known sampler'} found",
    }
    if result.epsilon is not None and result.delta is not None:
        facts["Epsilon"] = (
            f"{rounding.up(result.epsilon, 3)} as declared, at delta = {rounding.exact(result.delta)}. "
            f"{_as_measured(result.epsilon_measured)}"
        )
    return facts | ({"Plan": result.plan} if result.plan else {})


def _as_measured(epsilon: float | None) -> str:
    if epsilon is None:
        return "What was measured is too little to give one."
    if math.isinf(epsilon):
        return "With these faults, no epsilon is proven."
    return f"The measured values would spend about {rounding.up(epsilon, 3)}."
