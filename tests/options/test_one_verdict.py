"""Flags, keywords, a plan and the schema come from one table, so they agree on any value."""

import inspect
import json

import jsonschema
import pytest

import dpcalc
from dpcalc.cli.app import command_names, load, main
from dpcalc.cli.command import flag
from dpcalc.options.kinds import SWITCH, Choice, OrAuto, Real, Several
from dpcalc.options.option import main_names, options_of
from dpcalc.plans.keys import STAGE_KEYS, BudgetKeys
from dpcalc.plans.schema import schema

VALIDATOR = jsonschema.Draft7Validator(schema())
BUDGET = {"epsilon": 1e20, "delta": 1e-30, "tolerance": 0.5}
RUN = {"sampling": "shuffle", "dataset_size": 10**9, "batch_size": 10**6, "sigma": 9, "epochs": 1}
CLIENTS = {"level": "client", "weights": "equal", "clients": 9, "rounds": 1, "sigma": 9}
RECORDS = {
    "client_sizes": 99,
    "batch_size": 9,
    "sampling": "shuffle",
    "rounds": 1,
    "sigma": 9,
    "local_epochs": 1,
}


def verdicts(command, stage, name, value):
    """Whether each of the four takes the value."""
    in_budget = name in options_of(BudgetKeys) and name != "level"
    stage, budget = (stage, BUDGET | {name: value}) if in_budget else (stage | {name: value}, BUDGET)
    options = stage | {"max_epsilon" if key == "epsilon" else key: each for key, each in budget.items()}
    words = [flag(key) if each is True else f"{flag(key)}={each}" for key, each in options.items()]
    plan = {"budget": budget, "stage": [stage | ({"mechanism": command} if command == "federated" else {})]}
    return {
        "flags": main([command, *words]) != 2,
        "keywords": is_taken(lambda: getattr(dpcalc, command)(**options)),
        "plan": is_taken(lambda: dpcalc.check(plan)),
        "schema": VALIDATOR.is_valid(json.loads(json.dumps(plan))),
    }


def is_taken(call):
    try:
        call()
    except dpcalc.InputError:
        return False
    return True


@pytest.mark.parametrize(
    ("command", "stage", "name", "value", "valid"),
    [
        ("epsilon", RUN, "batch_size", "60k", True),
        ("epsilon", RUN, "batch_size", "10^3", True),
        ("epsilon", RUN, "epochs", "1/3", True),
        ("epsilon", RUN, "delta", "1/60000^1.5", True),
        ("epsilon", RUN, "sampling", "Shuffle", True),
        ("epsilon", RUN, "adjacency", "ZERO_OUT", True),
        ("epsilon", RUN, "sigma", 0.01, True),
        ("epsilon", RUN, "drop_last", True, True),
        ("epsilon", RUN, "batch_size", 2.5, False),
        ("epsilon", RUN, "batch_size", "1,000", False),
        ("epsilon", RUN, "delta", 0.5, False),
        ("epsilon", RUN, "sigam", 4, False),
        ("federated", CLIENTS, "clients", 1e10, True),
        ("federated", CLIENTS, "clients", 1e12, False),
        ("federated", CLIENTS, "coefficients", "1,-0.5", True),
        ("federated", CLIENTS, "strategy", "FedProx", True),
        ("federated", RECORDS, "client_sizes", "north=99,south=1k", True),
    ],
)
def test_one_verdict(command, stage, name, value, valid):
    assert set(verdicts(command, stage, name, value).values()) == {valid}


@pytest.mark.parametrize(
    ("command", "stage", "kind"), [("epsilon", RUN, "dp-sgd"), ("federated", RECORDS, "federated")]
)
def test_all_refuse_what_is_outside_any_option(command, stage, kind):
    options = options_of(STAGE_KEYS[kind]) | options_of(BudgetKeys)
    tried = 0
    for name in options.keys() & load(command).options.keys() - {"mu", "advantage"}:
        each = options[name].kind.each if isinstance(options[name].kind, Several) else options[name].kind
        each = each.other if isinstance(each, OrAuto) else each
        if isinstance(each, Real):
            outside = [min(-1, each.limit.least * 2), each.limit.most * 2]
        else:
            assert isinstance(each, Choice) or each is SWITCH
            outside = ["other way"]
        for value in outside:
            assert not any(verdicts(command, stage, name, value).values()), (name, value)
            tried += 1
    assert tried > 20


@pytest.mark.parametrize("command", sorted(set(command_names()) - {"check", "statement"}))
def test_help_shows_each_flag_as_a_keyword(command):
    function = getattr(dpcalc, command.replace("-", "_"))
    flags = {name for main, option in load(command).options.items() for name in (main, *option.aliases)}
    keywords = inspect.signature(function).parameters.keys()
    only_flags = {"verbose", "schema", "junit", "from_"}
    assert flags - keywords <= only_flags
    assert keywords - flags <= {"stages", "plan", "build", "loss", "progress", "step_progress"}
    assert all(f"{name}" in function.__doc__ for name in flags - only_flags)


def test_a_federated_stage_has_every_option_of_the_command():
    in_plan = main_names(STAGE_KEYS["federated"]) | main_names(BudgetKeys)
    assert load("federated").options.keys() - in_plan.keys() == {"max_epsilon", "plot"}
