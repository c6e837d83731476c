"""The file that `--junit` names. CI reads it whatever became of the command, so no old pass may stay."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from dpcalc.errors import DpcalcError, InputError
from dpcalc.files import path_of, writable_path, write_text
from dpcalc.report.model import Report

_UNFINISHED = "dpcalc stopped before it could write an outcome. Its log has the reason."


@contextmanager
def recording(value: str | None, command: str, name: str) -> Iterator[Callable[[Report, str | None], None]]:
    """Gives what writes a report and its problem, if `--junit` has a `value`. It writes an error too."""
    path = None if value is None else _junit_path(value)

    def record(report: Report | None, problem: str | None) -> None:
        if path:
            _write_outcome(path, command, name, report, problem)

    try:
        yield record
    except DpcalcError as error:
        with suppress(InputError):  # The command's own error is the one to report.
            record(None, str(error))
        raise


def _junit_path(value: str) -> Path:
    """The file to write, once it is clear that it can be written and is none of the user's own."""
    path = writable_path("junit", value)
    # With its value forgotten, the flag takes the plan's name.
    if path.suffix.lower() != ".xml" and _start_of(path)[:1] not in (b"", b"<"):
        raise InputError(f"`junit` would replace {path}, which is not XML. Name another file.")
    return path


def _write_outcome(path: Path, command: str, name: str, report: Report | None, problem: str | None) -> None:
    """A pass, a failure with its `problem` or, without a `report`, an error."""
    from dpcalc.report.writers import junit  # Only --junit pays for importing XML.

    write_text(path, junit.write(report, command=command, name=name, problem=problem), overwrite=True)


def withdraw_outcome(words: Sequence[str]) -> None:
    """Replace an earlier outcome by an error. It takes the raw `words`, since they may not parse."""
    for value in _values(words):
        with suppress(InputError, OSError):  # The command reports these when it comes to the file.
            path = path_of("junit", value)
            if b"<testsuite" in _start_of(path):
                _withdraw(path)


def _withdraw(path: Path) -> None:
    try:
        _write_outcome(path, "check", "the plan stays inside its privacy budget", None, _UNFINISHED)
    except InputError:
        # Emptying a file needs neither room on the disk nor the right to change its folder.
        os.truncate(path, 0)
        path.resolve().unlink()


def _values(words: Sequence[str]) -> Iterator[str]:
    previous = None
    for word in takewhile(lambda word: word != "--", words):
        if previous == "--junit":
            yield word
        elif word.startswith("--junit="):
            yield word.removeprefix("--junit=")
        previous = word


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(1000)
