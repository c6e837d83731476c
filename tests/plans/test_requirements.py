"""[[require]], and how a config that does not match its plan shows in every output."""

import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

import dpcalc
from dpcalc.cli.app import main
from dpcalc.plans.reading import read_plan
from dpcalc.plans.schema import schema

PLAN = """
[budget]
epsilon = 8
delta = 1e-5
[[stage]]
sampling = "poisson"
q = 0.01
steps = 100
sigma = { file = "job.yaml", key = "privacy.noise" }
"""
CONFIG = """
privacy: {noise: 1.5, enabled: yes}
clip: 1e0
limit: .inf
name: resnet
quoted: 'false'
empty:
ids: [0, 1]
later: ${x}
token: hunter2
"""


def save(requirement="", config=CONFIG):
    Path("job.yaml").write_text(config)
    table = f'[[require]]\nfile = "job.yaml"\n{requirement}' if requirement else ""
    Path("privacy.toml").write_text(PLAN + table)


@pytest.mark.parametrize(
    ("key", "condition", "holds"),
    [
        ("privacy.enabled", "equals = true", True),
        ("privacy.enabled", "equals = false", False),
        ("privacy.enabled", "at_least = 0", False),
        ("quoted", "equals = true", False),
        ("quoted", "equals = false", True),
        ("clip", "equals = 1", True),
        ("clip", "at_most = 1", True),
        ("clip", "at_most = 0.99", False),
        ("clip", "at_least = 1", True),
        ("clip", "at_least = 1.01", False),
        ("clip", "absent = true", False),
        ("limit", "at_most = 1e300", False),
        ("name", 'equals = "resnet"', True),
        ("name", "at_most = 1", False),
        ("ids", "equals = [0, 1]", True),
        ("ids", "equals = [0]", False),
        ("ids[1]", "equals = 1", True),
        ("empty", "absent = true", True),
        ("empty", "equals = false", False),
        ("privacy.other.key", "absent = true", True),
        ("missing", "equals = true", False),
        ("missing", "at_most = 1", False),
        ("later", "absent = true", False),
        ("later", "equals = true", False),
    ],
)
def test_a_requirement_decides(key, condition, holds):
    save(f'key = "{key}"\n{condition}')
    jsonschema.validate(tomllib.loads(Path("privacy.toml").read_text()), schema())
    result = dpcalc.check()
    assert (result.passed, result.requirements[0].holds, result.fixes) == (holds, holds, ())


@pytest.mark.parametrize(
    ("requirement", "cause"),
    [
        ('key = "clip"', "exactly one"),
        ('key = "clip"\nat_most = 1\nat_least = 1', "exactly one"),
        ("equals = 1", "Give `file` and `key`"),
        ('key = "clip"\nequal = 1', "Did you mean `equals`"),
        ('key = "clip"\nabsent = false', "can only be true"),
        ('key = "clip"\nat_most = "big"', "must be a number"),
    ],
)
def test_a_bad_requirement_is_bad_input(requirement, cause):
    save(requirement)
    with pytest.raises(dpcalc.InputError, match=f"Requirement 1: .*{cause}"):
        read_plan()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(Path("privacy.toml").read_text()), schema())


def test_nothing_is_absent_from_a_section_that_the_job_fills_in():
    save('key = "later.steps"\nabsent = true')
    with pytest.raises(dpcalc.InputError, match="placeholder"):
        read_plan()


OFF = CONFIG.replace("yes", "no")
COMMANDS = [
    *(f"check --format {name}" for name in ("table", "markdown", "json", "csv")),
    *(f"statement --format {name}" for name in ("text", "markdown", "html", "json")),
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("requirement", ["", 'key = "privacy.enabled"\nequals = true'])
def test_every_output_fails_and_says_why(command, requirement, capsys):
    save(requirement, OFF)
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert "privacy.enabled" in out
    assert "privacy.enabled in job.yaml is false" in err
    assert ("[[require]]" in err) == (not requirement)
    assert not any(claim in out for claim in ("Inside the budget", "are together", "Room left"))
    if "json" in command:
        assert json.loads(out)["passed"] is False


def test_junit_and_assert_budget_fail_too():
    save(config=OFF)
    assert main(["check", "--junit", "out.xml"]) == 1
    assert "privacy.enabled" in ElementTree.parse("out.xml").find(".//failure").get("message")
    with pytest.raises(dpcalc.OverBudgetError, match=r"privacy\.enabled"):
        dpcalc.assert_budget()


@pytest.mark.parametrize(
    ("requirement", "config"),
    [
        ('key = "token"\nabsent = true', CONFIG),
        ('key = "token"\nequals = "other"', CONFIG),
        ('key = "auth"\nabsent = true', CONFIG + "auth: {user: hunter2}"),
        ("", CONFIG + "hydra: {sweeper: {params: {token: 'hunter2,other'}}}"),
        ("", CONFIG + 'defaults: [_self_, {auth: {user: hunter2}}, "a\\0b"]'),
        ("", CONFIG + "use_dp: ${oc.env:DP,hunter2}"),
        ("", CONFIG.replace("1.5", "'${oc.env:N,hunter2}'")),
    ],
)
def test_no_secret_is_printed(requirement, config, capsys):
    save(requirement, config)
    for format in ("table", "json"):
        assert main(["check", "--format", format]) != 0
        assert "hunter2" not in "".join(capsys.readouterr())
