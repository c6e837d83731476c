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
    from dpcalc.api.check import assert_budget, check
    from dpcalc.api.compare import compare
    from dpcalc.api.federated import federated
    from dpcalc.api.gdp import gdp
    from dpcalc.api.init import init
    from dpcalc.api.solving import batch_size, epochs, sigma
    from dpcalc.api.spending import delta, epsilon
    from dpcalc.api.statement import statement
    from dpcalc.calibrating import calibrate

__all__ = [
    "Accountant",
    "DpcalcError",
    "InputError",
    "MethodError",
    "MissingExtraError",
    "OverBudgetError",
    "TrainingError",
    "UnreachableError",
    "assert_budget",
    "batch_size",
    "calibrate",
    "check",
    "compare",
    "delta",
    "epochs",
    "epsilon",
    "federated",
    "gdp",
    "init",
    "sigma",
    "statement",
]

# Names load on first use, so that a command pays only for its own imports.
_MODULES = {
    "Accountant": "api.accountant",
    "assert_budget": "api.check",
    "batch_size": "api.solving",
    "calibrate": "calibrating",
    "check": "api.check",
    "compare": "api.compare",
    "delta": "api.spending",
    "epochs": "api.solving",
    "epsilon": "api.spending",
    "federated": "api.federated",
    "gdp": "api.gdp",
    "init": "api.init",
    "sigma": "api.solving",
    "statement": "api.statement",
}

if not TYPE_CHECKING:  # A visible __getattr__ would make type checkers accept misspelt names.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'dpcalc' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"dpcalc.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
