"""How an option is declared, and how a group of them is read.

A group is a `TypedDict` whose lines are `Annotated` with an `Option` or an `Alias`.
"""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, get_args

from dpcalc.errors import InputError
from dpcalc.options.kinds import Kind
from dpcalc.runs.parsing import closest, number, numbers, shown

Group = Any
"""A `TypedDict` class. The type system has no name for those."""
Values = dict[str, Any]
"""The options that were given, under their main names, each as its kind reads it."""

_Function = TypeVar("_Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Option:
    kind: Kind
    help: str
    """It names another option in backticks, and the command line shows that as the flag."""
    default: str = ""
    """In words, for the help."""
    heading: str | None = None
    """What it stands under in `--help`."""
    required: bool = False
    aliases: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.help} Default: {self.default}." if self.default else self.help


@dataclass(frozen=True)
class Alias:
    """Another name for an option of the same group."""

    of: str


@cache
def options_of(group: Group) -> dict[str, Option]:
    """The group's options, by their main names."""
    options: dict[str, Option] = {}
    for name, annotation in group.__annotations__.items():
        [declared] = annotation.__metadata__
        if isinstance(declared, Alias):
            options[declared.of] = replace(
                options[declared.of], aliases=(*options[declared.of].aliases, name)
            )
        else:
            options[name] = declared
    return options


@cache
def main_names(group: Group) -> dict[str, str]:
    """Every name that the group takes, and the main name that it stands for."""
    return {name: main for main, option in options_of(group).items() for name in (main, *option.aliases)}


def given(group: Group, options: Mapping[str, object]) -> dict[str, object]:
    """The options that have a value, under their main names, and as they were typed."""
    names = main_names(group)
    require_known(options, names, "option")
    values: dict[str, object] = {}
    for name, value in options.items():
        if value is not None:
            first = values.setdefault(names[name], value)
            if first is not value and numbers(name, first, number) != numbers(name, value, number):
                alias = options_of(group)[names[name]].aliases[0]
                raise InputError(
                    f"`{alias}` is another name for `{names[name]}`, and the two differ. Give one."
                )
    return values


def read(group: Group, options: Mapping[str, object], *, gate: bool = False) -> Values:
    """Validate each of the options by itself. With `gate`, they are to be held to a budget."""
    declared, values = options_of(group), {}
    for name, value in given(group, options).items():
        kind = declared[name].kind
        try:
            values[name] = (kind.in_gate if gate else kind).read(name, value)
        except InputError as error:
            error.option = name
            raise
    for name, option in declared.items():
        if option.required and name not in values:
            raise InputError(f"Give `{name}`: {option.help[0].lower()}{option.help[1:]}")
    return values


def require_known(names: Collection[Any], known: Collection[str], noun: str = "key", where: str = "") -> None:
    """Refuse a name that is not `known`, and suggest the nearest one that is."""
    for name in names:
        if name not in known:
            close = closest(str(name)[:100], known)
            fix = f"Did you mean `{close}`?" if close else f"The {noun}s are {', '.join(known)}."
            raise InputError(f"There is no {noun} {shown(name)}{where}. {fix}")


def shows_keywords(function: _Function) -> _Function:
    """Make `help` and `inspect` show each keyword of a function that takes `**options: Unpack[Group]`.

    For a group that is made at run time, write `Annotated[Any, Group]`.
    """
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    group = get_args(options.annotation)[-1]
    keywords = [inspect.Parameter(name, options.KEYWORD_ONLY, default=None) for name in main_names(group)]
    function.__signature__ = signature.replace(parameters=[*parameters, *keywords])  # type: ignore[attr-defined]
    lines = (f"{', '.join((name, *option.aliases))}: {option}" for name, option in options_of(group).items())
    function.__doc__ = f"{inspect.getdoc(function)}\n\nKeywords:\n" + textwrap.indent(
        "\n".join(lines), "    "
    )
    return function
