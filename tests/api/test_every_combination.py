"""Every sampler and kind of stage, under every unit of privacy, with every command and method.

Each answers, with a figure that no proven attack exceeds, or refuses with one of dpcalc's own errors.
"""

import itertools
from contextlib import suppress

import pytest

import dpcalc
from dpcalc.accounting.methods import METHODS
from dpcalc.options.reading import read_run
from dpcalc.plans.keys import PLAN_MECHANISMS
from dpcalc.report import statement
from dpcalc.runs.samplers import ADJACENCIES, SAMPLERS

REFUSED = (dpcalc.InputError, dpcalc.UnreachableError)
COARSE = {"tolerance": 0.02, "delta": 1e-5}
TRAININGS = {
    name: {"sampling": name, "dataset_size": 400, "batch_size": 40, "sigma": 6, "epochs": 2}
    | ({"max_batch_size": 60} if sampler.capped else {})
    for name, sampler in SAMPLERS.items()
}
OTHERS = {
    "dp-ftrl": {"coefficients": [1, 0.5, 0.375], "sigma": 9, "steps": 20, "min_separation": 2},
    "gaussian": {"sigma": 9},
    "laplace": {"scale": 9},
    "epsilon-delta": {"epsilon": 0.1, "delta": 1e-8},
    "zcdp": {"rho": 0.01},
    "federated": {"level": "client", "client_sizes": [10, 30], "rounds": 2, "sigma": 20},
}
STAGES = TRAININGS | {name: {"mechanism": name, **keys} for name, keys in OTHERS.items()}
STAGES["cyclic"] = {
    "mechanism": "dp-ftrl",
    "coefficients": [1, 0.5],
    "sampling": "cyclic",
    "dataset_size": 400,
    "batch_size": 40,
    "sigma": 6,
    "steps": 20,
}
STAGES["tuned"] = TRAININGS["poisson"] | {"tuning_trials": 3}
UNITS = [{"adjacency": name, "group_size": size} for name, size in itertools.product(ADJACENCIES, [1, 3])]


def without(options, *names):
    return {name: value for name, value in options.items() if name not in names}


def test_every_kind_of_stage_is_tried():
    assert {"dp-sgd", *OTHERS} == set(PLAN_MECHANISMS)


@pytest.mark.parametrize("name", STAGES)
def test_every_command_answers_or_refuses(name):
    stage, answered = STAGES[name], 0
    for unit in UNITS:
        plan = {"budget": {"epsilon": 0.2, **COARSE, **unit}, "stage": [stage]}
        try:
            checked = dpcalc.statement(plan)
        except dpcalc.InputError:
            with pytest.raises(dpcalc.InputError):
                dpcalc.epsilon([stage], **unit)
            continue
        answered += 1
        assert 0 <= (checked.epsilon_lower or 0) <= checked.epsilon
        assert "Assumptions" in statement.write(checked)
        for fix in checked.fixes:
            fixed = without(stage, "epochs" if fix.key == "steps" else None) | {fix.key: fix.value}
            assert dpcalc.check(plan | {"stage": [fixed]}).passed
        if name == "federated":
            assert dpcalc.federated(**OTHERS[name], **COARSE, **unit).epsilon == pytest.approx(
                checked.epsilon
            )
            continue
        assert dpcalc.gdp([stage], **COARSE, **unit).epsilon == pytest.approx(checked.epsilon, rel=0.02)
        assert dpcalc.delta([stage], epsilon=checked.epsilon * 1.05, tolerance=0.02, **unit).delta <= 1e-5
        for solve, *unknown in ((dpcalc.sigma, "sigma"), (dpcalc.epochs, "epochs", "steps")):
            with suppress(*REFUSED):
                assert solve([without(stage, *unknown)], epsilon=3, **COARSE, **unit).epsilon <= 3
    assert answered >= 2


@pytest.mark.parametrize("name", TRAININGS)
def test_the_commands_for_one_training_answer_or_refuse(name):
    training, answered = TRAININGS[name], 0
    federation = without(training, "dataset_size", "epochs") | {"client_sizes": 400, "rounds": 2}
    for unit in UNITS:
        with suppress(dpcalc.InputError):
            spent = dpcalc.epsilon(**training, **COARSE, **unit).epsilon
            answered += 1
            assert dpcalc.federated(**federation, **COARSE, **unit).epsilon == pytest.approx(spent)
            rows = dpcalc.compare(**training, **COARSE, **unit).rows
            assert all((row.epsilon is None) == bool(row.error) for row in rows)
            solved = dpcalc.batch_size(
                **without(training, "batch_size"), epsilon=spent * 1.05, **COARSE, **unit
            )
            assert solved.epsilon <= spent * 1.05
    assert answered >= 3


@pytest.mark.parametrize("method", METHODS)
def test_every_method_answers_or_refuses(method):
    answered = 0
    for stage, unit in itertools.product(without(STAGES, "federated").values(), UNITS):
        if METHODS[method].peer and unit not in (UNITS[0], UNITS[-1]):
            continue  # A peer takes long over each.
        with suppress(dpcalc.InputError, dpcalc.MethodError):
            run = read_run([stage], unit)
            figure = METHODS[method].epsilon(run, 1e-5, 0.02).upper
            answered += 1
            attack = METHODS["pld"].epsilon(run, 1e-5, 0.02).lower or 0
            assert figure >= (attack if METHODS[method].kind == "bound" else attack / 2)
    assert answered >= 6
