"""Noise below the limits, deltas that guarantee nothing, and tables that would drop out of a plan."""

import json
import math
from pathlib import Path

import pytest

import dpcalc
from dpcalc.plans.reading import read_plan

TRAINING = {"sampling": "poisson", "q": 0.01, "steps": 1000}
FEDERATION = {"mechanism": "federated", "client_sizes": [500, 900], "batch_size": 50, "rounds": 2}
SAVED = {
    "config.json": {"noise": 0.01},
    "opacus.json": {"history": [[2, 0.01, 10], [0.01, 0.01, 10]]},
    "flower.json": {
        "schema_version": 1,
        "config": {"sampling_method": "poisson", "neighboring_relation": "add-or-remove-one"},
        "compositions": [
            {"event": {"noise_multiplier": 0.01, "sample_size": 5, "population_size": 50}, "count": 3}
        ],
    },
    "accountant.json": {
        "format": "dpcalc-accountant",
        "version": 1,
        "adjacency": None,
        "group_size": 1,
        "stages": [TRAINING | {"sigma": 0.01}],
    },
}


def plan(stage, delta=1e-5):
    return {"budget": {"epsilon": 8, "delta": delta}, "stage": [stage]}


@pytest.mark.parametrize(
    "stage",
    [
        TRAINING | {"sigma": 0.01},
        TRAINING | {"noise_multiplier": {"file": "config.json", "key": "noise"}},
        {"mechanism": "gaussian", "sigma": "1e-2"},
        FEDERATION | {"sampling": "poisson", "local_steps": 5, "sigma": [2, 0.01]},
        {"opacus": "opacus.json", "sampling": "poisson"},
        {"flower": "flower.json"},
        {"accountant": "accountant.json"},
    ],
)
def test_faint_noise_is_over_budget_and_shown_as_it_is(stage):
    for name, content in SAVED.items():
        Path(name).write_text(json.dumps(content))
    result = dpcalc.check(plan(stage))
    assert not result.passed
    if result.rows[0].q in (None, 1):  # One Gaussian of mu 100 or more has a closed form.
        assert 100**2 / 2 < result.epsilon < math.inf
    else:
        assert (result.epsilon, result.epsilon_lower) == (math.inf, None)
    assert result.rows[0].sigma == 0.01
    assert not dpcalc.statement(plan(stage)).passed


def test_faint_laplace_noise_too_but_negative_noise_is_bad_input():
    result = dpcalc.check(plan({"mechanism": "laplace", "scale": 1e-4}))
    assert (result.passed, result.rows[0].settings["scale"]) == (False, 1e-4)
    with pytest.raises(dpcalc.InputError, match="`sigma` must be"):
        dpcalc.check(plan(TRAINING | {"sigma": -0.01}))


@pytest.mark.parametrize(
    ("records", "delta", "accepted"),
    [(60_000, 0.5, False), (10, 0.05, False), (500, 0.002, False), (100, 0.002, True), (10**6, 1e-5, True)],
)
def test_a_delta_that_guarantees_nothing_is_refused(records, delta, accepted):
    tables = plan(
        {"sampling": "poisson", "dataset_size": records, "batch_size": 5, "steps": 1, "sigma": 4}, delta
    )
    if accepted:
        assert read_plan(tables).budget.meter.delta == delta
    else:
        with pytest.raises(dpcalc.InputError, match="`delta`"):
            read_plan(tables)


RELEASE = 'mechanism = "gaussian"\nsigma = 7\n'
PYPROJECT = f"[tool.dpcalc.budget]\nepsilon = 8\ndelta = 1e-5\n[[tool.dpcalc.stage]]\n{RELEASE}"


@pytest.mark.parametrize(
    "stray",
    [
        *(f"[[{name}]]\n{RELEASE}" for name in ("stages", "Stage", "stgae", "dpcalc.stages", "tool.stages")),
        *(
            f"[[{name}]]\n{RELEASE}"
            for name in ("tools.dpcalc.stages", "tool.privacy.stage", "tool.dp.calc.stage")
        ),
        f'[["tool.dpcalc.stage"]]\n{RELEASE}',
        f"[[tool.dpcalc.stages]]\n{RELEASE}",
        '[[require]]\nfile = "a.yaml"\nkey = "a"\nequals = 1',
        "[budget]\ngroup_size = 5",
    ],
)
def test_a_stray_table_in_pyproject_is_refused(stray):
    Path("pyproject.toml").write_text(PYPROJECT + stray)
    with pytest.raises(dpcalc.InputError, match=r"outside the plan|There is no key"):
        read_plan()


def test_other_tools_keep_their_tables():
    others = (
        '[build-system]\nrequires = ["x"]\n[[tool.deploy.stages]]\nname = "a"\n[tool.poetry.requires]\na = 1'
    )
    Path("pyproject.toml").write_text(PYPROJECT + others)
    assert len(read_plan().run.stages) == 1
