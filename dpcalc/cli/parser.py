"""From a declared command and the words typed after it to one call."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from dpcalc.cli.command import Command, flag
from dpcalc.cli.output import Output
from dpcalc.errors import InputError
from dpcalc.options.kinds import SWITCH
from dpcalc.runs.parsing import choice, closest, shown


class Call(NamedTuple):
    output: Output
    options: Mapping[str, object]
    """As they were typed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def parse_command(name: str, command: Command, words: Sequence[str]) -> Call:
    parser = _Parser(
        prog=f"dpcalc {name}", add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    names = []
    for main, option in command.flags.items():
        names += (own := [main, *option.aliases])
        parser.add_argument(
            *map(flag, own), dest=main, action="store_true" if option.kind is SWITCH else "append"
        )
    if command.argument:
        parser.add_argument(command.argument[0], nargs="?")
    typed, unknown = parser.parse_known_args(_plain(words))
    if unknown := [word for word in unknown if word != "--"]:
        parser.error(_about_unknown(unknown[0].partition("=")[0], name, names))
    given = {key: _once(key, value) for key, value in vars(typed).items()}
    format = _format(given.pop("format", None), bool(given.pop("json", False)), command.formats)
    return Call(output=Output(format=format, options=names), options=given)


def _plain(words: Sequence[str]) -> list[str]:
    """Flags with hyphens for Python's underscores, each joined to a negative number that follows it."""
    plain: list[str] = []
    for word in words:
        name, equals, value = word.partition("=")
        if plain and re.fullmatch(r"--[\w-]+", plain[-1]) and re.match(r"-([\d.]|inf)", word):
            plain[-1] += f"={word}"
        else:
            plain.append(name.replace("_", "-") + equals + value if word.startswith("--") else word)
    return plain


def _about_unknown(word: str, command: str, names: Sequence[str]) -> str:
    if not word.startswith("-"):
        return f"{shown(word)} follows no flag. Put a value right after its flag"
    if word == f"--{command}":
        instead = ", or give --max-epsilon to hold the run to a budget" if command == "epsilon" else ""
        return f"{word} is what this command finds. Leave it out{instead}"
    close = closest(word.lstrip("-").replace("-", "_"), names)
    return f"There is no option {shown(word)}" + (f"; the nearest is {flag(close)}" if close else "")


def _format(typed: object, json: bool, formats: Sequence[str]) -> str:
    if typed is None:
        return "json" if json else formats[0]
    format = choice("format", typed, formats)
    if json and format != "json":
        raise InputError(f"--json contradicts --format {format}. Give one of them.")
    return format


def _once(name: str, value: object) -> object:
    """A flag's one value. Letting the last of two win would hide a mistake in a privacy setting."""
    if not isinstance(value, list):
        return value
    first, *others = dict.fromkeys(value)
    if others:
        raise InputError(f"{flag(name)} is given as {shown(first)} and as {shown(others[0])}. Give it once.")
    return first
