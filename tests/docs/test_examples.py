"""The manual's examples print what it shows, and those that cannot run here are at least well formed."""

import re
import shlex
import shutil
import tomllib
from itertools import takewhile

import pytest

import dpcalc
from dpcalc.cli.app import command_names, load
from dpcalc.cli.parser import parse_command

from .examples import ExampleError, examples, refreshed, run
from .matching import matches
from .pages import PAGES, REFRESH, ROOT, blocks, read

_INVOCATION = re.compile(r"(?:^|&& |: |- )(?:\S*/bin/)?dpcalc (\w.*)", re.MULTILINE)


def invocations(body):
    """The words after each `dpcalc` that starts a command, up to any operator of the shell."""
    for line in _INVOCATION.findall(body.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        yield list(takewhile(lambda word: word[0] not in "<>|&;", words))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(read(page))], ids=lambda page: page.name)
def test_examples_print_what_is_shown(page):
    stale = [
        f"{page.name}:{example.line}: {example.source}Shown:\n{example.shown}Printed:\n{printed}"
        for example, printed in run(read(page))
        if not matches(example.source, example.shown, printed)
    ]
    assert not stale, "\n".join([*stale, f"If the new output is right, run: {REFRESH}"])


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(words, id=f"{page.name}:{block.line}")
        for page in PAGES
        for block in blocks(read(page), "sh", "yaml")
        for words in invocations(block.body)
    ],
)
def test_commands_that_are_not_run_have_real_flags_and_choices(words):
    assert words[0] in command_names()
    command = load(words[0])
    if "--help" in words:
        return
    call = parse_command(words[0], command, words[1:])
    for name, option in command.options.items():
        if option.kind.choices and name in call.options:
            # A value with a colon, such as a model's factory, is the user's own.
            named = {value for value in call.options[name].split(",") if ":" not in value}
            assert named <= set(option.kind.choices)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(block.body, id=f"{page.name}:{block.line}")
        for page in PAGES
        for block in blocks(read(page), "toml")
    ],
)
def test_plans_are_valid(text, tmp_path):
    shutil.copy(ROOT / "examples/ci/train.yaml", tmp_path)
    shutil.copy(ROOT / "tests/plans/samples/args.yaml", tmp_path)
    shutil.copy(ROOT / "tests/plans/samples/opacus.pt", tmp_path / "checkpoint.pt")
    tables = tomllib.loads(text)
    plan = tmp_path / ("pyproject.toml" if "tool" in tables else "privacy.toml")
    only_stages = tables.keys() <= {"stage", "require"}
    plan.write_text(text + ("[budget]\nepsilon = 100\ndelta = 1e-5\n" if only_stages else ""))
    assert dpcalc.check(plan).passed


def test_invocations_are_found_in_scripts_and_workflows():
    body = "pip install . && .venv/bin/dpcalc gdp \\\n  --mu 1 > a # b\n  - dpcalc check\nuses: A/dpcalc@B\n"
    assert list(invocations(body)) == [["gdp", "--mu", "1"], ["check"]]


_TABLE = """Recommended: 1

  kind   val  epsilon
  ----  ----  -------
  none  95.9        -
  dp    91.9    3.000

  Job  q 0.05091,
       197 steps

The trials would compose to
epsilon 3.53. A note.
"""


@pytest.mark.parametrize(
    ("source", "shown", "printed", "expected"),
    [
        ("dpcalc epsilon", "epsilon = 2.3823", "epsilon =  2.3829", True),
        ("dpcalc epsilon", "epsilon = 2.3823", "epsilon = 2.3923", False),
        ("dpcalc epsilon", "epsilon = 2.3823", "delta = 2.3823", False),
        ("dpcalc epsilon", "delta = 1e-5", "delta = 1e-6", False),
        ("dpcalc epsilon", "14,063 steps", "15,063 steps", False),
        ("dpcalc epsilon", "0.5", "-0.5", False),
        ("dpcalc epsilon", "1 2", "1", False),
        ("dpcalc gdp", "4.03%", "4.04%", True),
        ("dpcalc gdp", "4.03%", "4.05%", False),
        ("round(spent.epsilon, 1)", "1.1", "1.2", False),
        ("echo $?", "1", "2", False),
        ("row.val_accuracy", "0.91", "0.88", True),
        ("dpcalc calibrate", _TABLE, _TABLE.replace("91.9", "80.2"), True),
        ("dpcalc calibrate", _TABLE, _TABLE.replace("val", "test"), False),
        ("dpcalc calibrate", _TABLE, _TABLE.replace("  dp    91.9    3.000\n", ""), False),
        ("dpcalc calibrate", _TABLE, _TABLE.replace("3.000", "2.900"), False),
        ("dpcalc calibrate", _TABLE, _TABLE.replace("197", "198"), False),
        ("dpcalc calibrate --lr 1", _TABLE, _TABLE.replace("3.53", "3.93"), False),
    ],
)
def test_only_last_digits_and_measurements_may_differ(source, shown, printed, expected):
    assert matches(source, shown, printed) is expected


def test_a_refresh_replaces_the_output_and_nothing_else():
    page = (
        "Text\n\n```console\n$ echo a; \\\n  echo; echo b; false\n{}$ echo $?\n{}```\n\n"
        "```pycon\n>>> x = 2\n>>> for _ in range(2):\n...     x\n{}\n```\n\n```sh\nfalse\n```\n"
    )
    assert refreshed(page.format("old\n", "", "7\n")) == page.format("a\n\nb\n", "1\n", "2\n2\n")


@pytest.mark.parametrize(
    "page",
    [
        "```console\n$ false\n```\n",
        "```console\ntrue\n```\n",
        "```console\n$ echo --engine ray\n```\n",
        "```pycon\n>>> import dpcalc\n>>> dpcalc.epsilon()\n```\n",
    ],
)
def test_a_refresh_does_not_hide_a_broken_example(page):
    with pytest.raises(ExampleError):
        refreshed(page)
