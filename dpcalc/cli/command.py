"""How a command declares itself.

Values reach a command as the text that was typed. The API reads them, so that flags and keywords
have one parser and one set of messages.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from dpcalc.options.kinds import SWITCH, Choice
from dpcalc.options.option import Group, Option, options_of
from dpcalc.report.writers import FORMATS
from dpcalc.runs.parsing import either


@dataclass(frozen=True, kw_only=True)
class Command:
    """A function of an `Output` and the options that were given. Its docstring is the help."""

    function: Callable[..., None]
    options: Mapping[str, Option]
    argument: tuple[str, str] | None
    """The name and the help of its one argument, if it takes one."""
    examples: Sequence[str]
    formats: Sequence[str]
    rank: int

    @property
    def flags(self) -> dict[str, Option]:
        """Its options, and those that choose the format."""
        about = f"{either(self.formats)}."
        return {
            **self.options,
            "format": Option(Choice(self.formats), about, default=self.formats[0], heading="Output"),
            "json": Option(SWITCH, "Short for `format` json.", heading="Output"),
        }


def command(
    group: Group | None,
    *,
    examples: Sequence[str],
    rank: int,
    argument: tuple[str, str] | None = None,
    formats: Sequence[str] = FORMATS,
) -> Callable[[Callable[..., None]], Command]:
    """Declare a command, with a flag for each option of `group`.

    It gains `--format` and `--json` for its `formats`, of which the first is the default, and
    `dpcalc --help` lists it by `rank`. It fails by raising a `DpcalcError`.
    """
    options = options_of(group) if group else {}
    return lambda function: Command(
        function=function, options=options, argument=argument, examples=examples, formats=formats, rank=rank
    )


def flag(name: str) -> str:
    """The flag for a keyword. One that Python reserves ends in an underscore."""
    return "--" + name.removesuffix("_").replace("_", "-")


def with_flags(text: str, names: Collection[str]) -> str:
    """The text with each of these options, which it writes in backticks, as its flag."""
    return re.sub(r"`(\w+)`", lambda name: flag(name[1]) if name[1] in names else name[0], text)
