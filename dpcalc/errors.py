"""Every error that dpcalc raises on purpose. Each kind knows its exit code.

A message names the cause and the fix. It writes an option in backticks by its Python name, as in
`batch_size`, and the command line shows that as the flag.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class DpcalcError(Exception):
    """The family of dpcalc's errors. Its arguments are sentences, and the first is the cause."""

    exit_code = 3
    result: Any = None
    """What the function would have returned, if it had that and then failed to write a file."""

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return " ".join(self.args)


@contextmanager
def keeping(result: object) -> Iterator[None]:
    """Around the writing of a result's files: an error carries `result`, so that no work is lost."""
    try:
        yield
    except DpcalcError as error:
        error.result = result
        raise


class OverBudgetError(DpcalcError, AssertionError):
    """A run is not proven to stay inside its budget."""

    exit_code = 1


class InputError(DpcalcError, ValueError):
    """A value, a file or a combination of options cannot be used."""

    exit_code = 2
    option: str | None = None
    """The option whose value is at fault, if it is one option's alone."""


class NoAnalysisError(InputError):
    """A method has no analysis of a run that is valid."""


class UnreachableError(DpcalcError):
    """No value inside the limits meets the target."""


class MethodError(DpcalcError):
    """A cross-check failed to answer."""


class TrainingError(DpcalcError):
    """A training, or the engine that ran it, failed."""


class MissingExtraError(DpcalcError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        # The name dpcalc on PyPI is another project's, so the advice must not install by name.
        super().__init__(
            f'{feature} needs the "{extra}" extra. In your clone of dpcalc, run: pip install ".[{extra}]" '
            f'(or, from its repository: pip install "dpcalc[{extra}] @ git+URL")'
        )
