"""How a command declares itself.

Values reach a command as the text that was typed. The API reads them, so that flags and keywords
have one parser and one set of messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from dpcalc.report.writers import FORMATS


@dataclass(frozen=True, kw_only=True)
class Option:
    """A keyword of the API, as a flag: `batch_size` is `--batch-size`."""

    name: str
    help: str
    kind: Literal["value", "path", "switch", "argument"] = "value"
    """A switch takes no value and arrives as True. An argument is an optional, positional path."""
    metavar: str = "NUMBER"
    choices: Sequence[str] = ()
    """Offered by shell completion. The API checks the value."""
    aliases: Sequence[str] = ()
    panel: str | None = None
    """The heading that it stands under in `--help`."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """A function of an `Output` and the options that were given. Its docstring is the help."""

    function: Callable[..., None]
    options: Sequence[Option]
    examples: Sequence[str]
    formats: Sequence[str]
    rank: int


def command(
    *options: Option, examples: Sequence[str], formats: Sequence[str] = FORMATS, rank: int = 50
) -> Callable[[Callable[..., None]], Command]:
    """Declare a command. It gains `--format` and `--json` for its `formats`, of which the first is
    the default, and `dpcalc --help` lists it by `rank`. It fails by raising a `DpcalcError`.
    """
    return lambda function: Command(
        function=function, options=options, examples=examples, formats=formats, rank=rank
    )


def flag(name: str) -> str:
    """The flag for a keyword."""
    return "--" + name.replace("_", "-")
