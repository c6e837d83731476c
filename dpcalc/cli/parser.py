"""From declared commands and the words typed to one call. Only this module knows Typer."""

import inspect
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from dpcalc.cli.command import Command, flag, with_flags
from dpcalc.cli.output import Output
from dpcalc.errors import InputError
from dpcalc.options.kinds import SWITCH, Choice
from dpcalc.options.option import Option
from dpcalc.runs.parsing import choice, either, shown
from dpcalc.version import __version__

# Typer 0.20 uses names that Click has deprecated. As an error, that warning would exit 1: "over budget".
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import typer

# Typer exports no name for this class, and newer releases bring their own copy of Click.
_UsageError: Any = typer.BadParameter.__base__
_SETTINGS: dict[str, Any] = {"help_option_names": ["--help", "-h"]}

_ABOUT = """Privacy accounting and noise calibration for differentially private training.

\b
Examples:
  dpcalc epsilon --q 0.01 --sigma 4 --epochs 100
  dpcalc sigma --dataset-size 60000 --batch-size 256 --epochs 60 --epsilon 3

Exit codes: 0 answered, 1 over budget, 2 bad input, 3 could not answer.
"""


@dataclass(frozen=True, kw_only=True)
class Call:
    """A command, ready to run."""

    command: Command
    output: Output
    options: Mapping[str, object]


def parse_command(name: str, command: Command, words: Sequence[str]) -> Call | None:
    """Read the words after a command's name. None means that Typer has answered, as for `--help`."""
    app = typer.Typer(add_completion=False, rich_markup_mode="rich")
    _register(app, name, command)
    parser = typer.main.get_command(app)
    # Newer Typers import Pydantic to check each option's value, which adds half to the start-up.
    # Values stay text, so there is nothing to check, and --help is only there when it is asked for.
    parser.add_help_option = any(word in _SETTINGS["help_option_names"] for word in words)
    for parameter in parser.params:
        parameter.process_value = _as_typed  # type: ignore[method-assign]
    return _parse(parser, f"dpcalc {name}", words)


def parse_program(commands: Mapping[str, Command], words: Sequence[str]) -> Call | None:
    """Read words that start with no command: help, version, completion, or a mistake."""
    app = typer.Typer(help=_ABOUT, rich_markup_mode="rich", context_settings=_SETTINGS)

    @app.callback()
    def program(
        version: Annotated[
            bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
        ] = False,
    ) -> None:
        pass

    for name in sorted(commands, key=lambda name: (commands[name].rank, name)):
        _register(app, name, commands[name])
    return _parse(typer.main.get_command(app), "dpcalc", words or ["--help"])


def _parse(parser: Any, program: str, words: Sequence[str]) -> Call | None:
    # Newer Typers mark a switch as <bool> in the help, as if it took a value.
    for parameter in parser.get_params(typer.Context(parser, **_SETTINGS)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    try:
        outcome = parser.main(list(words), prog_name=program, standalone_mode=False)
    except _UsageError as error:
        message = _about_unknown(parser, getattr(error, "option_name", None)) or error.format_message()
        stop = "" if message.endswith((".", "?", "?)")) else "."
        raise InputError(f"{message}{stop} See '{program} --help'.") from None
    if outcome == 130:  # How Typer reports Ctrl-C.
        raise KeyboardInterrupt
    return outcome if isinstance(outcome, Call) else None


def _about_unknown(parser: Any, typed: str | None) -> str | None:
    """Why a command refuses the flag of its own name, where Typer would suggest other flags."""
    if typed != f"--{parser.name}":
        return None
    instead = ", or give --max-epsilon to hold the run to a budget" if parser.name == "epsilon" else ""
    return f"{typed} is what this command finds. Leave it out{instead}."


def _version(asked: bool) -> None:
    if asked:
        print(f"dpcalc {__version__}")
        raise typer.Exit


def _as_typed(ctx: object, value: object) -> object:
    return value if isinstance(value, str | bool | list | tuple) else None


def _register(app: typer.Typer, name: str, command: Command) -> None:
    options = {**command.options, **_output_options(command.formats)}
    names = {name for main, option in options.items() for name in (main, *option.aliases)}

    def prepare(**typed: object) -> Call:
        given = {key: _once(key, value) for key, value in typed.items() if value or value == ""}
        format = _format(given.pop("format", None), bool(given.pop("json", False)), command.formats)
        return Call(command=command, output=Output(format=format, options=names), options=given)

    parameters = [_flag(name, option, names) for name, option in options.items()]
    if command.plan:
        argument = typer.Argument(None, help=_literal(command.plan), show_default=False)
        parameters.insert(0, _parameter("plan", str | None, argument))
    prepare.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    prepare.__annotations__ = {}
    examples = "".join(f"\n  {example}" for example in command.examples)
    about = f"{inspect.getdoc(command.function)}\n\n\b\nExamples:{examples}"
    # Python and plan files spell these names with underscores.
    settings = {**_SETTINGS, "token_normalize_func": lambda word: word.replace("_", "-")}
    app.command(name, help=_literal(about), context_settings=settings)(prepare)


def _output_options(formats: Sequence[str]) -> dict[str, Option]:
    return {
        "format": Option(Choice(formats), f"{either(formats)}.", default=formats[0], heading="Output"),
        "json": Option(SWITCH, "Short for `format` json.", heading="Output"),
    }


def _format(typed: object, json: bool, formats: Sequence[str]) -> str:
    if typed is None:
        return "json" if json else formats[0]
    format = choice("format", typed, formats)
    if json and format != "json":
        raise InputError(f"--json contradicts --format {format}. Give one of them.")
    return format


def _once(name: str, value: object) -> object:
    """A flag's one value. Letting the last of two win would hide a mistake in a privacy setting."""
    if not isinstance(value, list | tuple):
        return value
    first, *others = dict.fromkeys(value)
    if others:
        raise InputError(f"{flag(name)} is given as {shown(first)} and as {shown(others[0])}. Give it once.")
    return first


def _flag(name: str, option: Option, names: Collection[str]) -> inspect.Parameter:
    flags = [flag(each) for each in (name, *option.aliases)]
    help = _literal(with_flags(str(option), names))
    shared: dict[str, Any] = {"help": help, "show_default": False, "rich_help_panel": option.heading}
    if option.kind is SWITCH:
        return _parameter(name, bool, typer.Option(False, *flags, **shared))
    if choices := list(option.kind.choices):
        shared["autocompletion"] = lambda: choices
    return _parameter(
        name, list[str] | None, typer.Option(None, *flags, metavar=option.kind.metavar, **shared)
    )


def _parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _literal(text: str) -> str:
    """Help text that Rich will not read as markup."""
    return text.replace("[", r"\[")
