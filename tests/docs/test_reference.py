"""The manual names every command, flag, public name and result, and no flag that does not exist."""

import dataclasses
import inspect
import re
import typing

import pytest

import dpcalc
from dpcalc.cli.app import command_names, main

from .pages import DOCS, FENCE, PAGES, REFRESH, ROOT, read
from .reference import PAGE, reference

_FLAG = re.compile(r"--[a-z][a-z_-]*")
# The flags on these pages are also those of other programs.
_ABOUT_SCRIPTS = {"benchmarks.md", "studies.md"}
_OF_ACCELERATE = {"--multi_gpu"}
_ABOUT_RESULTS = ["python.md", "gdp.md", "calibration.md", "federated-calibration.md"]


def flags_in_help(words, capsys, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)  # A narrow table cuts long flags short.
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)
    assert main([*words, "--help"]) == 0
    return set(_FLAG.findall(capsys.readouterr().out))


def flags_listed(section):
    """The spellings of each flag that has an entry."""
    entries = re.findall(r"^(--[a-z-]+)(.*(?:\n .*)*)", section, re.MULTILINE)
    return [{flag, *re.findall(r"Also\s+(--[a-z-]+)", meaning)} for flag, meaning in entries]


def fields(annotation):
    """The names in JSON of a result, and of all the results inside it."""
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        for field in dataclasses.fields(annotation):
            if field.repr:
                yield field.name
                yield from fields(hints[field.name])
    for argument in typing.get_args(annotation):
        yield from fields(argument)


def test_the_reference_is_current():
    assert read(PAGE) == reference(), f"Run: {REFRESH}"


@pytest.mark.parametrize("name", command_names())
def test_a_command_is_in_the_reference_with_every_flag(name, capsys, monkeypatch):
    section = read(PAGE).partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    shared = read(PAGE).partition("\n## Shared options\n")[2].partition("\n## ")[0]
    documented = {"--help", "--format", "--json"}.union(*flags_listed(section))
    if named := re.search(r"^It takes (all )?[^.]*\.", section, re.MULTILINE):
        listed = set(_FLAG.findall(named[0]))
        for spellings in flags_listed(shared):
            if spellings.isdisjoint(listed) if named[1] else spellings & listed:
                documented |= spellings
    assert flags_in_help([name], capsys, monkeypatch) == documented


@pytest.mark.parametrize("name", command_names())
def test_a_command_is_explained_outside_the_reference(name):
    prose = "".join(read(page) for page in PAGES if page != PAGE)
    assert f"dpcalc {name}" in prose or f"`{name}`" in prose


def test_flags_in_prose_exist(capsys, monkeypatch):
    real = flags_in_help([], capsys, monkeypatch) | set(_FLAG.findall(reference()))
    unknown = [
        (page.name, flag)
        for page in PAGES
        if page.name not in _ABOUT_SCRIPTS
        for code in re.findall(r"`([^`]+)`", FENCE.sub("", read(page)))
        if code.startswith(("--", "dpcalc "))
        for flag in _FLAG.findall(code)
        if flag not in real | _OF_ACCELERATE
    ]
    assert not unknown


@pytest.mark.parametrize("name", dpcalc.__all__)
def test_a_public_name_and_its_result_are_documented(name):
    assert re.search(rf"`(dpcalc\.)?{name}[`(]", read(DOCS / "python.md"))
    if inspect.isfunction(function := getattr(dpcalc, name)):
        text = "".join(read(DOCS / page) for page in _ABOUT_RESULTS)
        keys = set(fields(typing.get_type_hints(function)["return"]))
        assert keys
        assert not [key for key in sorted(keys) if f"`{key}`" not in text], "Add these to docs/python.md."


def test_the_architecture_names_real_paths_and_every_package():
    named = set(re.findall(r"`([\w./-]+(?:/|\.py|\.toml|\.json))`", read(DOCS / "architecture.md")))
    package = ROOT / "dpcalc"
    folders = [ROOT, ROOT / "tests", *package.glob("**")]
    missing = [path for path in named if not any((folder / path).exists() for folder in folders)]
    assert not [path for path in missing if "NAME" not in path]
    assert {f"{path.parent.name}/" for path in package.glob("*/__init__.py")} <= named
