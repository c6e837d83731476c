"""Finding the plan: a file of its own, or [tool.dpcalc] in pyproject.toml."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import path_of
from dpcalc.plans import documents
from dpcalc.plans.keys import CONDITIONS, SAVED_KEYS
from dpcalc.runs.parsing import closest

OWN_FILE = Path("privacy.toml")
PYPROJECT = Path("pyproject.toml")

_OWN_KEYS = {
    "stage": {"sampling", "mechanism", *SAVED_KEYS},
    "require": set(CONDITIONS),
    "budget": {"delta", "group_size", "adjacency"},
}
"""A plan's tables, and the keys by which each can be told from another tool's."""


def locate(given: object) -> tuple[Path, Any]:
    """The plan's file and its tables.

    Without a name, only the working folder is searched: a parent's plan may be that of another job.
    """
    if given is not None:
        path = path_of("plan", given)
        document = documents.load_plan(path)
        if path.name.lower() != PYPROJECT.name and ("tool" not in document or "budget" in document):
            return path, document
        if (tables := _under_tool(document, path)) is None:
            raise InputError(f"{path} has no [tool.dpcalc] table. Add the plan there, or name another file.")
        return path, tables
    tables = _under_tool(documents.load_plan(PYPROJECT), PYPROJECT) if os.path.lexists(PYPROJECT) else None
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
    plan = tools.get("dpcalc") if isinstance(tools, dict) else None
    # A table under a missing or misspelt prefix would silently drop out of the plan.
    if plan is not None or "dpcalc" in document:
        for stray, meant in _strays(document, "", near=True):
            raise InputError(f"{path}: {stray} is outside the plan. Name the table tool.dpcalc.{meant}.")
    return plan


def _strays(table: dict[str, Any], prefix: str, *, near: bool) -> Iterator[tuple[str, str]]:
    """The tables that seem meant for the plan. `near` says that the prefix resembles the plan's."""
    for name, value in table.items():
        if prefix + name == "tool.dpcalc":
            continue
        items = value if isinstance(value, list) else [value]
        keys = {key for item in items if isinstance(item, dict) for key in item}
        last_word = name.rpartition(".")[2][:20]
        if (meant := closest(last_word, _OWN_KEYS) if keys else None) is not None:
            is_exact = last_word.lower().removesuffix("s") == meant
            looks_alike = bool(keys & _OWN_KEYS[meant])
            if (near and (is_exact or looks_alike)) or (is_exact and looks_alike and meant != "budget"):
                yield prefix + name, meant
        if isinstance(value, dict) and prefix.count(".") < 3:
            resembles = bool(closest(name[:20], ["tool", "dpcalc"]))
            yield from _strays(value, f"{prefix}{name}.", near=near and resembles)
