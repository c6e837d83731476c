"""The entry point: find the command, run it, and turn any failure into one message and an exit code."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from pathlib import Path

from dpcalc.cli.command import Command
from dpcalc.cli.output import Output, to_stderr
from dpcalc.cli.parser import parse_command
from dpcalc.errors import DpcalcError, InputError, OverBudgetError
from dpcalc.report.text import inert
from dpcalc.runs.parsing import closest, either, shown

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141

_PROGRAM_FLAGS = ("--help", "-h", "--version", "--install-completion", "--show-completion")


def main(words: Sequence[str] | None = None) -> int:
    """Run `dpcalc` on `words`, or on the process's own arguments, and return the exit code."""
    if words is not None:
        return _run(words)
    _prepare_process()
    code = _run(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last collection of everything that was imported.
    return code


def command_names() -> list[str]:
    """Every command, without importing any."""
    files = Path(__file__).with_name("commands").glob("[!_]*.py")
    return sorted(file.stem.replace("_", "-") for file in files)


def load(name: str) -> Command:
    """The command of that name."""
    command: Command = import_module(f"dpcalc.cli.commands.{name.replace('-', '_')}").run
    return command


def _prepare_process() -> None:
    # Accounting multiplies no large matrices, and starting OpenBLAS's threads costs more than an answer.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)  # At Python's own, collections take a fifth of the time of torch's import.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.closed:
        sys.stdout.reconfigure(errors="backslashreplace")


def _run(words: Sequence[str]) -> int:
    output = Output()
    try:
        _withdraw_junit(words)
        if sys.stdout is None or sys.stdout.closed:
            raise DpcalcError(f"stdout is closed. To drop the answer, send it to {os.devnull}.")
        if _asks_for_help(words):
            return _help(words)
        command = _named(words[0])
        output, options = parse_command(words[0], command, words[1:])
        command.function(output, **options)
        sys.stdout.flush()
    except DpcalcError as error:
        if error.args:
            output.tell(str(error) if isinstance(error, OverBudgetError) else f"Error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        output.tell("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except OSError as error:
        output.tell(f"Error: {error}")
        return DpcalcError.exit_code
    except Exception:
        # A fault in dpcalc. Python's own exit code for it, 1, would read as "over budget".
        from traceback import format_exc

        to_stderr("\n".join(map(inert, format_exc().splitlines())))
        return DpcalcError.exit_code
    finally:
        _discard_stdout()
    return 0


def _withdraw_junit(words: Sequence[str]) -> None:
    if any(word.startswith("--junit") for word in words):
        from dpcalc.cli.junit_file import withdraw_outcome

        withdraw_outcome(words)


def _asks_for_help(words: Sequence[str]) -> bool:
    """Whether the words are about the program itself. A shell that completes a line passes none."""
    flags = set(takewhile(lambda word: word != "--", words))
    return not words or words[0].startswith("-") or bool(flags & {"--help", "-h"})


def _help(words: Sequence[str]) -> int:
    from dpcalc.cli.help import show_help

    if words and not words[0].startswith("-"):
        return show_help({words[0]: _named(words[0])}, [words[0], "--help"])
    if words and words[0] not in _PROGRAM_FLAGS:
        raise InputError(f"Name a command before {shown(words[0])}. See 'dpcalc --help'.")
    return show_help({name: load(name) for name in command_names()}, words)


def _named(word: str) -> Command:
    if word not in (names := command_names()):
        hint = f"Did you mean {close}?" if (close := closest(word, names)) else f"Use {either(names)}."
        raise InputError(f"There is no command {shown(word)}. {hint}")
    return load(word)


def _discard_stdout() -> None:
    """Drop what stdout cannot take, or Python would try again at exit and complain."""
    if sys.stdout is None or sys.stdout.closed:
        return
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
