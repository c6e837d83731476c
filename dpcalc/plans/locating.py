"""Finding the plan: a file of its own, or [tool.dpcalc] in pyproject.toml."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import path_of
from dpcalc.plans import documents
from dpcalc.runs.parsing import closest

OWN_FILE = Path("privacy.toml")
PYPROJECT = Path("pyproject.toml")


def locate(given: object) -> tuple[Path, Any]:
    """The plan's file and its tables.

    Without a name, only the working folder is searched: a parent's plan may be that of another job.
    """
    if given is not None:
        path = path_of("plan", given)
        document = documents.load(path, ".toml")
        if path.name.lower() != PYPROJECT.name and ("tool" not in document or "budget" in document):
            return path, document
        if (tables := _under_tool(document, path)) is None:
            raise InputError(f"{path} has no [tool.dpcalc] table. Add the plan there, or name another file.")
        return path, tables
    tables = _under_tool(documents.load(PYPROJECT), PYPROJECT) if os.path.lexists(PYPROJECT) else None
    if os.path.lexists(OWN_FILE):
        if tables is not None:
            raise InputError(
                f"There are two plans here: {OWN_FILE}, and [tool.dpcalc] in {PYPROJECT}. "
                "Keep one, or name the one to use."
            )
        return locate(OWN_FILE)
    if tables is None:
        raise InputError(
            f"There is no {OWN_FILE} here, and no [tool.dpcalc] in {PYPROJECT}. "
            "Name the plan's file, or write one with 'dpcalc init'."
        )
    return PYPROJECT, tables


def _under_tool(document: dict[str, Any], path: Path) -> object:
    tools = document.get("tool")
    if not isinstance(tools, dict) or "dpcalc" not in tools:
        return None
    # A stage under a missing or misspelt prefix would silently drop out of the plan.
    for prefix, table in _near_misses(document, ""):
        if prefix != "tool.dpcalc." and "stage" in table:
            raise InputError(f"{path}: {prefix}stage is outside the plan. Name the table tool.dpcalc.stage.")
    return tools["dpcalc"]


def _near_misses(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The tables on the way to [tool.dpcalc], and those whose names resemble theirs."""
    yield prefix, table
    for name, inner in table.items():
        if isinstance(inner, dict) and prefix.count(".") < 2 and closest(name[:20], ["tool", "dpcalc"]):
            yield from _near_misses(inner, f"{prefix}{name}.")
