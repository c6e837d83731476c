"""The page of figures: an introduction, and a section for each suite with its method and its table."""

import inspect
import os
import platform
import random
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from benchmarks.timing import Row, three_digits

_INTRODUCTION = """\
# Benchmarks

In a clone, `python -m benchmarks [SUITE ...]` measures the suites below on fresh inputs, and rewrites their
sections. `--seed` repeats a run. Unless a section says otherwise, the machine is {machine}.

A time is dpcalc's CPU time on one thread, as a geometric mean over the inputs. "3x" means that the peer took
three times as long, and "least" is the worst such ratio. Peers run at their defaults. One that is stopped
counts at the time it had used, which understates the ratio, and inputs on which it fails are left out.
"Answers +1%" means that its median answer is that far above dpcalc's; gaps under 0.1% are not shown.
Targets are met unless marked **missed**.
"""


def measure(suite: str, seed: int) -> tuple[list[Row], str]:
    """Run a suite, and show its rows as they come. Returns them, with the method."""
    module = import_module(f"benchmarks.suites.{suite}")
    rows = []
    for row in module.run(random.Random(seed)):
        print(suite, *filter(None, _cells(row).values()), sep=" | ", flush=True)
        rows.append(row)
    return rows, f"{inspect.getdoc(module)} (Python {platform.python_version()}, seed {seed}.)"


def updated(page: str, suite: str, rows: Sequence[Row], method: str, machine: str) -> str:
    """`page`, which may be empty, with the section of `suite` replaced and all else as it was."""
    page = page or _INTRODUCTION.format(machine=machine)
    introduction, *parts = re.split(r"\n## (\w+)\n", page)
    if machine not in introduction:
        method += f" The machine is {machine}."
    sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {suite: f"\n{method}\n\n{_table(rows)}"}
    return introduction + "".join(f"\n## {name}\n{text}" for name, text in sorted(sections.items()))


def this_machine() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {platform.system()}"


def _table(rows: Sequence[Row]) -> str:
    """It has only the columns that some row fills."""
    cells = [_cells(row) for row in rows]
    names = dict.fromkeys(name for row in cells for name in row)
    headings = [name for name in names if any(row.get(name) for row in cells)]
    lines = (_line([row.get(name, "") for name in headings]) for row in cells)
    return _line(headings) + "|---" * len(headings) + "|\n" + "".join(lines)


def _cells(row: Row) -> dict[str, str]:
    against = f"{three_digits(row.theirs / row.ours)}x {row.peer}" if row.ours and row.theirs else row.peer
    return {
        "Job": row.job,
        "Time": _duration(row.ours),
        **{heading: _duration(seconds) for heading, seconds in row.other_times.items()},
        "Result": "; ".join(filter(None, (against, row.note))),
        "Target": row.target if row.met is None or row.met else f"{row.target}: **missed**",
    }


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |\n"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{three_digits(seconds)} s" if seconds >= 1 else f"{three_digits(seconds * 1000)} ms"
