"""From declared commands and the words typed to one call. Only this module knows Typer."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from dpcalc import __version__
from dpcalc.cli.command import Command, Option, flag
from dpcalc.cli.output import Output
from dpcalc.errors import InputError
from dpcalc.runs.parsing import choice, either, shown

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
    options = [*command.options, *_output_options(command.formats)]

    def prepare(**typed: object) -> Call:
        given = {key: _once(key, value) for key, value in typed.items() if value or value == ""}
        format = _format(given.pop("format", None), bool(given.pop("json", False)), command.formats)
        names = {
            key for option in options if option.kind != "argument" for key in (option.name, *option.aliases)
        }
        return Call(command=command, output=Output(format=format, options=names), options=given)

    prepare.__signature__ = inspect.Signature(map(_parameter, options))  # type: ignore[attr-defined, arg-type]
    prepare.__annotations__ = {}
    examples = "".join(f"\n  {example}" for example in command.examples)
    about = f"{inspect.getdoc(command.function)}\n\n\b\nExamples:{examples}"
    # Python and plan files spell these names with underscores.
    settings = {**_SETTINGS, "token_normalize_func": lambda word: word.replace("_", "-")}
    app.command(name, help=_literal(about), context_settings=settings)(prepare)


def _output_options(formats: Sequence[str]) -> list[Option]:
    options = []
    if formats:
        about = f"{either(formats)}. Default: {formats[0]}."
        options.append(Option(name="format", metavar="NAME", choices=formats, help=about, panel="Output"))
    if "json" in formats:
        options.append(Option(name="json", kind="switch", help="Short for --format json.", panel="Output"))
    return options


def _format(typed: object, json: bool, formats: Sequence[str]) -> str:
    if typed is None:
        return "json" if json else next(iter(formats), "table")
    try:
        format = choice("format", typed, formats)
    except InputError as error:
        raise InputError(str(error).replace("`format`", "--format", 1)) from None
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


def _parameter(option: Option) -> inspect.Parameter:
    shared: dict[str, Any] = {"help": _literal(option.help), "show_default": False}
    flags = [flag(name) for name in (option.name, *option.aliases)]
    annotation: object
    if option.kind == "argument":
        annotation, default = str | None, typer.Argument(None, **shared)
    elif option.kind == "switch":
        annotation, default = bool, typer.Option(False, *flags, rich_help_panel=option.panel, **shared)
    else:
        annotation = list[str] | None
        default = typer.Option(
            None,
            *flags,
            metavar="PATH" if option.kind == "path" and option.metavar == "NUMBER" else option.metavar,
            autocompletion=_offering(option.choices) if option.choices else None,
            rich_help_panel=option.panel,
            **shared,
        )
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _offering(choices: Sequence[str]) -> Callable[[], list[str]]:
    return lambda: list(choices)


def _literal(text: str) -> str:
    """Help text that Rich will not read as markup."""
    return text.replace("[", r"\[")
