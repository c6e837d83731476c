"""Running a page's `console` and `pycon` examples, in order, as a reader would."""

import contextlib
import doctest
import io
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dpcalc import DpcalcError

from .pages import ROOT, Block, blocks

_COMMAND = re.compile(r"^\$ (?P<source>(?:.*\\\n)*.*\n)(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE)
_NEEDS_RAY = re.compile(r"engine\W+ray|ray.address")
_PROGRESS = re.compile(r"^\w+: \d+/\d+.*\n", re.MULTILINE)
"""What a pipe gets in place of the bar that a reader would see come and go."""
_SHOW_EXIT_CODE = "echo $?\n"
_TRACEBACK = "Traceback (most recent call last):\n  ...\n"
_SECONDS = 120


class ExampleError(AssertionError):
    """An example fails in a way that its page does not show. A refresh must not hide that."""


@dataclass(frozen=True, kw_only=True)
class Example:
    language: str
    source: str
    shown: str
    line: int
    """How many lines of the page come before the shown output."""


def examples(text: str) -> list[Example]:
    readers = {"console": _commands, "pycon": _statements}
    return [example for block in blocks(text, *readers) for example in readers[block.language](block)]


def run(text: str) -> list[tuple[Example, str]]:
    """Each example with what it prints. They share one scratch folder and one Python namespace."""
    found = examples(text)
    names: dict[str, object] = {"__name__": "__main__"}
    exit_code = 0
    outputs = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", Path("examples"))
        for index, example in enumerate(found):
            if _NEEDS_RAY.search(example.source):
                raise ExampleError(f"Line {example.line} starts Ray. Show it in an sh block.")
            if example.language == "pycon":
                outputs.append((example, _execute(example, names)))
                continue
            exit_code, printed = _shell(example.source, exit_code)
            if exit_code and [after.source for after in found[index + 1 : index + 2]] != [_SHOW_EXIT_CODE]:
                raise ExampleError(
                    f"Line {example.line} exits with {exit_code}. If it should, follow it with "
                    f"'$ {_SHOW_EXIT_CODE.strip()}'.\n{example.source}{printed}"
                )
            outputs.append((example, printed))
    return outputs


def refreshed(text: str) -> str:
    """The page, showing what its examples print now."""
    lines = text.split("\n")
    for example, printed in reversed(run(text)):
        lines[example.line : example.line + example.shown.count("\n")] = printed.splitlines()
    return "\n".join(lines)


def _commands(block: Block) -> Iterator[Example]:
    if not block.body.startswith("$ "):
        raise ExampleError(f"The console block at line {block.line} must start with '$ '.")
    for command in _COMMAND.finditer(block.body):
        line = block.line + block.body.count("\n", 0, command.start("shown"))
        yield Example(language="console", source=command["source"], shown=command["shown"], line=line)


def _statements(block: Block) -> Iterator[Example]:
    for statement in doctest.DocTestParser().get_examples(block.body):
        line = block.line + statement.lineno + statement.source.count("\n")
        yield Example(language="pycon", source=statement.source, shown=statement.want, line=line)


def _shell(source: str, last_exit_code: int) -> tuple[int, str]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"(exit {last_exit_code}); {source}"],
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=_SECONDS,
    )
    return done.returncode, _PROGRESS.sub("", done.stdout)


def _execute(example: Example, names: dict[str, object]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            exec(compile(example.source, f"<line {example.line}>", "single"), names)
        except DpcalcError as error:
            if not example.shown.startswith(_TRACEBACK):
                raise ExampleError(f"Line {example.line} raises, and shows no traceback.") from error
            return _TRACEBACK + "".join(traceback.format_exception_only(error))
    # An empty line would end the output in a doctest.
    return re.sub(r"(?m)^\n", "<BLANKLINE>\n", stdout.getvalue())
