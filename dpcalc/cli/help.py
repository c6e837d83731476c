"""Help, the version and shell completion. Only this module knows Typer, so no answer waits for its import."""

import inspect
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from dpcalc.cli.command import Command, flag, with_flags
from dpcalc.options.kinds import SWITCH
from dpcalc.options.option import Option
from dpcalc.version import __version__

# Typer 0.20 uses names that Click has deprecated. As an error, that warning would exit 1: "over budget".
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import typer

_ABOUT = """Privacy accounting and noise calibration for differentially private training.

\b
Examples:
  dpcalc epsilon --q 0.01 --sigma 4 --epochs 100
  dpcalc sigma --dataset-size 60000 --batch-size 256 --epochs 60 --epsilon 3

Exit codes: 0 answered, 1 over budget, 2 bad input, 3 could not answer.
"""


def show_help(commands: Mapping[str, Command], words: Sequence[str]) -> int:
    """Answer words that ask about the program itself, and return the exit code."""
    app = typer.Typer(
        help=_ABOUT, rich_markup_mode="rich", context_settings={"help_option_names": ["--help", "-h"]}
    )

    @app.callback()
    def program(
        version: Annotated[
            bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
        ] = False,
    ) -> None:
        pass

    for name in sorted(commands, key=lambda name: (commands[name].rank, name)):
        # The list of commands shows no flags, and Typer takes long to read them all.
        _describe(app, name, commands[name], with_options=not (words and words[0].startswith("-")))
    try:
        app(list(words or ["--help"]), prog_name="dpcalc")
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _version(asked: bool) -> None:
    if asked:
        print(f"dpcalc {__version__}")
        raise typer.Exit


def _describe(app: typer.Typer, name: str, command: Command, *, with_options: bool) -> None:
    def described() -> None:
        """Typer reads a command's flags from a function's signature. This one is never called."""

    flags = command.flags if with_options else {}
    parameters = [_flag(name, option, flags) for name, option in flags.items()]
    if command.argument:
        key, about = command.argument
        argument = typer.Argument(None, help=_literal(about), show_default=False)
        parameters.insert(0, _parameter(key, str | None, argument))
    described.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    examples = "".join(f"\n  {example}" for example in command.examples)
    app.command(name, help=_literal(f"{inspect.getdoc(command.function)}\n\n\b\nExamples:{examples}"))(
        described
    )


def _flag(name: str, option: Option, names: Collection[str]) -> inspect.Parameter:
    flags = [flag(each) for each in (name, *option.aliases)]
    help = _literal(with_flags(str(option), names))
    shared: dict[str, Any] = {"help": help, "show_default": False, "rich_help_panel": option.heading}
    if choices := list(option.kind.choices):
        shared["autocompletion"] = lambda: choices
    # Without a metavar of its own, newer Typers mark a switch as if it took a value.
    declared = typer.Option(None, *flags, metavar=option.kind.metavar, **shared)
    return _parameter(name, bool if option.kind is SWITCH else str, declared)


def _parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _literal(text: str) -> str:
    """Help text that Rich will not read as markup."""
    return text.replace("[", r"\[")
