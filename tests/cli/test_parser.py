"""What a command receives for each kind of option."""

from typing import Annotated, TypedDict

import pytest

from dpcalc.cli.command import command
from dpcalc.cli.help import show_help
from dpcalc.cli.parser import parse_command
from dpcalc.options.kinds import PATH, SWITCH, TEXT
from dpcalc.options.option import Alias, Option


class Flags(TypedDict):
    write_plan: Annotated[str, Option(PATH, "Goes under [tool.dpcalc].")]
    peers: Annotated[bool, Option(SWITCH, "Add the cross-checks.")]
    q: Annotated[str, Option(TEXT, "The rate.")]
    sample_rate: Annotated[str, Alias("q")]


@command(
    Flags, argument=("plan", "The plan."), examples=["dpcalc demo"], formats=["markdown", "json"], rank=1
)
def demo(output, **options):
    """A command."""


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ([], {}),
        (["a.toml", "--peers", "--write-plan", "b"], {"plan": "a.toml", "peers": True, "write_plan": "b"}),
        (["--write_plan", "b", "--"], {"write_plan": "b"}),
        (["--peers", "--", "-a.toml"], {"peers": True, "plan": "-a.toml"}),
        (["--sample-rate=1/3", "--q", "1/3"], {"q": "1/3"}),
        # An unset shell variable must not pass for an option that was left out.
        (["", "--q", ""], {"plan": "", "q": ""}),
    ],
)
def test_only_what_was_typed_arrives(words, options):
    call = parse_command("demo", demo, words)
    assert (call.options, call.output.format) == (options, "markdown")


def test_only_the_commands_own_options_become_flags(capsys):
    parse_command("demo", demo, []).output.tell("`write_plan` lacks `batch_size`")
    assert capsys.readouterr().err == "--write-plan lacks `batch_size`\n"


def test_help_keeps_brackets(capsys):
    assert show_help({"demo": demo}, ["demo", "--help"]) == 0
    assert "[tool.dpcalc]" in capsys.readouterr().out


def test_help_shows_no_value_for_a_switch(capsys):
    show_help({"demo": demo}, ["demo", "--help"])
    words = capsys.readouterr().out.split()
    assert [words[words.index(flag) + 1] for flag in ("--peers", "--json", "-h")] == ["Add", "Short", "Show"]
