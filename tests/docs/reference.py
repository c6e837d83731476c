"""The command reference, from the commands' own declarations."""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable

from dpcalc.cli.app import command_names, load
from dpcalc.cli.command import Command, flag, with_flags
from dpcalc.report.writers import FORMATS

from .pages import DOCS, REFRESH

Row = tuple[str, str]

PAGE = DOCS / "commands.md"

_SHARED_FROM = 3
"""An option that this many commands explain in the same words is explained once."""

_INTRODUCTION = f"""<!-- Generated from the commands' declarations by `{REFRESH}`. -->

# Commands

`dpcalc COMMAND --help` prints a command's options with more examples, and `dpcalc --install-completion`
sets up your shell to complete them. Every command takes [`--format` and `--json`](choosing.md#output), and
has the same [exit codes](choosing.md#exit-codes)."""


def reference() -> str:
    commands = {name: load(name) for name in command_names()}
    commands = dict(sorted(commands.items(), key=lambda item: item[1].rank))
    rows = [row for command in commands.values() for row in _rows(command)]
    counts = Counter(map(_identity, rows))
    shared: dict[Row, Row] = {}
    for row in rows:
        if counts[_identity(row)] >= _SHARED_FROM:
            shared.setdefault(_identity(row), row)
    parts = [_INTRODUCTION, "## Shared options", _options(shared.values())]
    for name, command in commands.items():
        parts += _section(name, command, shared)
    return "\n\n".join(parts) + "\n"


def _identity(row: Row) -> Row:
    """The flag and its meaning, which stay the same where a command takes a list in place of one value."""
    usage, meaning = row
    return f"`{usage.split()[0].strip('`')}`", meaning


def _section(name: str, command: Command, shared: Collection[Row]) -> list[str]:
    parts = [f"## {name}", *_about(command), f"```sh\n{command.examples[0]}\n```"]
    rows = _rows(command)
    identities = set(map(_identity, rows))
    taken = [row[0] for row in shared if row in identities]
    lacking = [row[0] for row in shared if row not in identities]
    if len(taken) > len(lacking):
        exceptions = f" except {', '.join(lacking)}" if lacking else ""
        parts.append(_wrapped(f"It takes all shared options{exceptions}."))
    elif taken:
        parts.append(_wrapped(f"It takes the shared options {', '.join(taken)}."))
    own = {row: heading for row, heading in rows.items() if _identity(row) not in shared}
    headings = dict.fromkeys(own.values())
    if len(headings) > 4:
        for heading in headings:
            parts += [f"### {heading or 'Other'}", _options(row for row in own if own[row] == heading)]
    elif own:
        parts.append(_options(own))
    if tuple(command.formats) != tuple(FORMATS):
        default, *others = (f"`{format}`" for format in command.formats)
        parts.append(f"Its formats are {default} (the default), {', '.join(others)}.")
    return parts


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
    return "\n".join(f"- {usage}: {meaning}" for usage, meaning in rows)


def _markdown(help: str) -> str:
    escaped = re.sub(r"([\[\]*|])", r"\\\1", " ".join(help.split())).replace("<", "&lt;")
    return re.sub(r"--[a-z][a-z-]*", r"`\g<0>`", escaped)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)
