"""Privacy accounting and noise calibration for differentially private training.

Each command of the command line is one function here, with the flags' names as keywords.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dpcalc.errors import (
    DpcalcError,
    InputError,
    MethodError,
    MissingExtraError,
    OverBudgetError,
    TrainingError,
    UnreachableError,
)
from dpcalc.version import __version__ as __version__

if TYPE_CHECKING:
    from dpcalc.api.accountant import Accountant
    from dpcalc.api.audit import audit
    from dpcalc.api.calibrate import calibrate
    from dpcalc.api.check import assert_budget, check
    from dpcalc.api.compare import compare
    from dpcalc.api.explore import explore
    from dpcalc.api.federated import federated
    from dpcalc.api.ftrl import ftrl
    from dpcalc.api.gdp import gdp
    from dpcalc.api.init import draft, init
    from dpcalc.api.solving import batch_size, epochs, sigma
    from dpcalc.api.spending import delta, epsilon
    from dpcalc.api.statement import statement
    from dpcalc.api.trials import trials
    from dpcalc.calibration.results import Calibration
    from dpcalc.results.audit import AuditResult
    from dpcalc.results.check import CheckResult, DraftResult, StatementResult
    from dpcalc.results.compare import Comparison
    from dpcalc.results.explore import Exploration
    from dpcalc.results.federated import FederatedResult
    from dpcalc.results.ftrl import FtrlResult
    from dpcalc.results.gdp import GdpResult
    from dpcalc.results.run import DeltaResult, EpsilonResult, SolvedResult, TrialsResult

__all__ = [
    "Accountant",
    "AuditResult",
    "Calibration",
    "CheckResult",
    "Comparison",
    "DeltaResult",
    "DpcalcError",
    "DraftResult",
    "EpsilonResult",
    "Exploration",
    "FederatedResult",
    "FtrlResult",
    "GdpResult",
    "InputError",
    "MethodError",
    "MissingExtraError",
    "OverBudgetError",
    "SolvedResult",
    "StatementResult",
    "TrainingError",
    "TrialsResult",
    "UnreachableError",
    "assert_budget",
    "audit",
    "batch_size",
    "calibrate",
    "check",
    "compare",
    "delta",
    "draft",
    "epochs",
    "epsilon",
    "explore",
    "federated",
    "ftrl",
    "gdp",
    "init",
    "sigma",
    "statement",
    "trials",
]

# Names load on first use, so that a command pays only for its own imports.
_NAMES = {
    "api.accountant": ["Accountant"],
    "api.audit": ["audit"],
    "api.calibrate": ["calibrate"],
    "api.check": ["assert_budget", "check"],
    "api.compare": ["compare"],
    "api.explore": ["explore"],
    "api.federated": ["federated"],
    "api.ftrl": ["ftrl"],
    "api.gdp": ["gdp"],
    "api.init": ["draft", "init"],
    "api.solving": ["batch_size", "epochs", "sigma"],
    "api.spending": ["delta", "epsilon"],
    "api.statement": ["statement"],
    "api.trials": ["trials"],
    "calibration.results": ["Calibration"],
    "results.audit": ["AuditResult"],
    "results.check": ["CheckResult", "DraftResult", "StatementResult"],
    "results.compare": ["Comparison"],
    "results.explore": ["Exploration"],
    "results.federated": ["FederatedResult"],
    "results.ftrl": ["FtrlResult"],
    "results.gdp": ["GdpResult"],
    "results.run": ["DeltaResult", "EpsilonResult", "SolvedResult", "TrialsResult"],
}

if not TYPE_CHECKING:  # A visible __getattr__ would make type checkers accept misspelt names.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"dpcalc.{module}"), name))
        raise AttributeError(f"module 'dpcalc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
