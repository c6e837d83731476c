"""A result at a prompt and in a notebook, from the report that its command prints."""

import textwrap
from collections.abc import Callable
from typing import Any

from dpcalc.base_result import Result
from dpcalc.calibration.results import Calibration
from dpcalc.report import spending
from dpcalc.report.audit import audit_report
from dpcalc.report.calibration import calibration_report
from dpcalc.report.check import check_report, draft_report
from dpcalc.report.comparison import comparison_report
from dpcalc.report.explore import explore_report
from dpcalc.report.federation import federated_report
from dpcalc.report.ftrl import ftrl_report
from dpcalc.report.gdp import gdp_report
from dpcalc.report.model import Report, is_warning
from dpcalc.report.statement import statement_report
from dpcalc.report.text import inert
from dpcalc.results.audit import AuditResult
from dpcalc.results.check import CheckResult, DraftResult, StatementResult
from dpcalc.results.compare import Comparison
from dpcalc.results.explore import Exploration
from dpcalc.results.federated import FederatedResult
from dpcalc.results.ftrl import FtrlResult
from dpcalc.results.gdp import GdpResult
from dpcalc.results.run import DeltaResult, EpsilonResult, SolvedResult, TrialsResult

_BUILDERS: dict[type[Result], Callable[[Any], Report]] = {
    AuditResult: audit_report,
    Calibration: calibration_report,
    CheckResult: check_report,
    Comparison: comparison_report,
    DeltaResult: spending.delta_report,
    DraftResult: draft_report,
    EpsilonResult: spending.epsilon_report,
    Exploration: explore_report,
    FederatedResult: federated_report,
    FtrlResult: ftrl_report,
    GdpResult: gdp_report,
    SolvedResult: spending.solved_report,
    StatementResult: statement_report,
    TrialsResult: spending.trials_report,
}
_LONGEST_HEADLINE = 160


def report_of(result: Result) -> Report:
    return next(_BUILDERS[kind] for kind in type(result).__mro__ if kind in _BUILDERS)(result)


def one_line(result: Result) -> str:
    """The result's type and headline, and whether there is more that must be read."""
    report = report_of(result)
    parts = [textwrap.shorten(inert(report.headline), _LONGEST_HEADLINE, placeholder=" ...")]
    if getattr(result, "passed", None) is False:
        parts.append("passed = False")
    if any(map(is_warning, report.notes)):
        parts.append("see the warning in notes")
    return f"<{type(result).__name__}: {'; '.join(parts)}>"


def as_html(result: Result) -> str:
    """A fragment for a notebook's cell, in the colours of the page around it."""
    from dpcalc.report.writers.html import fill  # A repr does not pay for Jinja.

    return str(fill("cell.html", report=report_of(result)))
