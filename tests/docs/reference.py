"""The command reference, from the commands' own declarations."""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable

from dpcalc.cli.app import command_names, load
from dpcalc.cli.command import Command, flag, with_flags

from .pages import DOCS, REFRESH

Row = tuple[str, str]

PAGE = DOCS / "commands.md"

_SHARED_FROM = 3
"""An option that this many commands declare in the same words is explained once."""

_INTRODUCTION = f"""<!-- Generated from the commands' declarations by `{REFRESH}`. -->

# Commands

`dpcalc COMMAND --help` prints a command's options, and `dpcalc --install-completion` sets up your shell to
complete them. [Choosing the options](choosing.md) covers how to write numbers, the
[limits](choosing.md#limits), the [output](choosing.md#output) and the
[exit codes](choosing.md#exit-codes)."""


def reference() -> str:
    commands = {name: load(name) for name in command_names()}
    commands = dict(sorted(commands.items(), key=lambda item: item[1].rank))
    counts = Counter(row for command in commands.values() for row in _rows(command))
    shared = [row for row, count in counts.items() if count >= _SHARED_FROM]
    summaries = [(f"[`{name}`](#{name})", _about(command)[0]) for name, command in commands.items()]
    parts = [_INTRODUCTION, _table(("Command", "Answers"), summaries), "## Shared options", _options(shared)]
    for name, command in commands.items():
        parts += _section(name, command, shared)
    return "\n\n".join(parts) + "\n"


def _section(name: str, command: Command, shared: Collection[Row]) -> list[str]:
    parts = [f"## {name}", *_about(command), "\n".join(["```sh", *command.examples, "```"])]
    rows = _rows(command)
    if common := [f"`{row[0].split()[0].strip('`')}`" for row in rows if row in shared]:
        parts.append(_wrapped(f"[Shared options](#shared-options): {', '.join(common)}."))
    own = {row: heading for row, heading in rows.items() if row not in shared}
    headings = dict.fromkeys(own.values())
    if len(headings) > 3:
        for heading in headings:
            parts += [f"### {heading or 'Other'}", _options(row for row in own if own[row] == heading)]
    elif own:
        parts.append(_options(own))
    default, *others = (f"`{format}`" for format in command.formats)
    formats = ", ".join([f"{default} (the default)", *others]).replace("`json`", "`json` (or `--json`)")
    return [*parts, f"`--format`: {formats}."]


def _rows(command: Command) -> dict[Row, str | None]:
    """The usage and the meaning of each option, and the heading that it stands under."""
    rows: dict[Row, str | None] = {}
    if command.argument:
        rows[f"`{command.argument[0].upper()}`", _markdown(command.argument[1])] = None
    for name, option in command.options.items():
        usage = f"{flag(name)} {option.kind.metavar}".strip()
        aliases = "".join(f" Also `{flag(alias)}`." for alias in option.aliases)
        rows[f"`{usage}`", _markdown(with_flags(str(option), command.options)) + aliases] = option.heading
    return rows


def _about(command: Command) -> list[str]:
    return [_markdown(paragraph) for paragraph in inspect.getdoc(command.function).split("\n\n")]


def _options(rows: Iterable[Row]) -> str:
    return _table(("Option", "Meaning"), rows)


def _markdown(help: str) -> str:
    escaped = re.sub(r"([\[\]*|])", r"\\\1", " ".join(help.split())).replace("<", "&lt;")
    return re.sub(r"--[a-z][a-z-]*", r"`\g<0>`", escaped)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    header, *body = (f"| {left} | {right} |" for left, right in [headings, *rows])
    return "\n".join([header, "|---|---|", *body])
