"""Where a command's words go: results to stdout, and everything else to stderr."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from dpcalc.cli.command import with_flags
from dpcalc.errors import DpcalcError, OverBudgetError
from dpcalc.report.model import Report, is_warning
from dpcalc.report.text import inert
from dpcalc.report.writers import render, table

_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Output:
    """The streams of one invocation."""

    format: str = "table"
    options: Collection[str] = ("format",)
    """The command's options. A message that names one in backticks shows its flag."""

    def show(self, report: Report) -> None:
        """Print the report in the chosen format, and its warnings on stderr."""
        blocks = [with_flags(each, self.options) if isinstance(each, str) else each for each in report.blocks]
        report = replace(report, blocks=blocks)
        notes = [with_flags(note, self.options) for note in report.notes]
        warnings = list(filter(is_warning, notes))
        if self.format == "table":
            text = _for_screen(replace(report, notes=[note for note in notes if note not in warnings]))
        else:
            text = render(replace(report, notes=notes), self.format)
        if self.format == "markdown":
            start_a_paragraph()
        to_stdout(text)
        for warning in warnings:
            self.tell(warning)

    def answer(self, ask: Callable[[], _Result], report_of: Callable[[_Result], Report]) -> _Result:
        """Show and return the result of `ask`. It is shown even if `ask` then fails to write a file."""
        try:
            result = ask()
        except DpcalcError as error:
            if error.result is not None:
                self.show(report_of(error.result))
            raise
        self.show(report_of(result))
        return result

    def tell(self, message: str) -> None:
        """Print one line on stderr."""
        to_stderr(inert(with_flags(message, self.options)))

    def wrote(self, path: object) -> None:
        """Name a file that was written, if one was asked for."""
        if path is not None:
            self.tell(f"Wrote {path}")

    def over_budget(self, failure: str) -> OverBudgetError:
        """The error for a check that failed. It says nothing where its table is in the same terminal."""
        on_screen = self.format == "table" and sys.stdout.isatty() and stderr_is_terminal()
        return OverBudgetError() if on_screen else OverBudgetError(failure)


def stderr_is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def to_stdout(text: str) -> None:
    """Print `text` as it is. A reader that has left, as `head` does, raises BrokenPipeError."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DpcalcError(f"stdout cannot be written: {error.strerror}. Send it to another place.") from None


def start_a_paragraph() -> None:
    """Under `>>`, the file's last line may have no end, and stdout cannot be read to find out."""
    with suppress(OSError):  # It may be no file at all.
        status = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size:
            to_stdout("\n\n")


def to_stderr(line: str) -> None:
    """Print a line for whoever still listens. A closed stderr must not cost the result."""
    if sys.stderr is None:
        return
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        # Python would try the line again at exit, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _for_screen(report: Report) -> str:
    if not sys.stdout.isatty():
        return table.write(report)
    styled = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return table.write(report, width=shutil.get_terminal_size().columns, styled=styled)
