"""Writing plans: `init`, and the function that `calibrate` shares with it."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import dpcalc
from dpcalc.errors import InputError
from dpcalc.plans.reading import read_plan
from dpcalc.plans.writing import plan_path, write_plan

RUN = {"q": 0.01, "sigma": 4, "epochs": 100}
BUDGET = {"epsilon": 3, "delta": 1e-5, "mu": None}


def test_what_is_written_reads_back_as_the_same_stages():
    name = 'a "b" \\ \n[[stage]]\x7f é'
    stages = [
        {"name": name, "mechanism": "gaussian", "sigma": np.float32(0.7), "repeat": 1e3},
        {"sampling": "poisson", "q": Fraction(1, 3), "noise_multiplier": 2**0.5, "epochs": "10"},
        {"sampling": "poisson", "q": 256 / 60000, "sigma": 1e6, "epochs": 10 / 3},
        {"mechanism": "federated", "client_sizes": {"a b": 500, "c": 900}, "sigma": [1, 2], "rounds": 2}
        | {"sampling": "poisson", "batch_size": 50, "local_epochs": 1},
    ]
    write_plan(plan_path("write_plan", "p.toml"), stages, BUDGET, remark="From a study.\nstage = \x1b")
    written = read_plan("p.toml")
    assert written.run == read_plan({"budget": {"epsilon": 3, "delta": 1e-5}, "stage": stages}).run
    assert written.run.stages[0].name == name


def test_nothing_is_replaced_unasked_or_by_a_bad_plan():
    path = plan_path("write_plan", "p.toml")
    path.write_text("mine")
    good = [RUN | {"sampling": "poisson"}]
    with pytest.raises(InputError, match="give `force`"):
        plan_path("write_plan", path)
    with pytest.raises(InputError, match="exists"):
        write_plan(path, good, BUDGET)
    with pytest.raises(InputError, match="Give `sampling`"):
        write_plan(path, [RUN], BUDGET, force=True)
    assert path.read_text() == "mine"
    write_plan(plan_path("write_plan", path, force=True), good, BUDGET, force=True)
    assert dpcalc.check(path).passed


@pytest.mark.parametrize("name", [".", "absent/p.toml", "pyproject.toml", "", 3])
def test_a_path_that_cannot_hold_a_plan_is_refused_before_any_work(name):
    with pytest.raises(InputError):
        plan_path("write_plan", name, force=True)


def test_init_writes_the_plan_that_it_checked():
    assert dpcalc.init(**RUN, max_epsilon=1) == dpcalc.check()
    assert round(dpcalc.check().epsilon, 3) == 0.947


def test_init_fills_in_the_budget_or_the_noise():
    assert dpcalc.init("a.toml", **RUN).budget == 0.95
    solved = dpcalc.init("b.toml", q=0.01, steps=10_000, epsilon=2)
    assert (round(solved.rows[0].sigma, 2), dpcalc.check("b.toml").passed) == (2.13, True)
    assert (
        dpcalc.init("c.toml", dataset_size=10**6, batch_size=10, sampling="shuffle", epochs=1, mu=1).delta
        == 1e-7
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give a run and its budget"),
        ({"dataset_size": 100, "batch_size": 10, "sigma": 1, "epochs": 1}, "Give `sampling`"),
        (RUN | {"sigma": 0}, "infinite"),
        (RUN | {"epsilon": 1, "mu": 1}, "two targets"),
        (RUN | {"epsilom": 1}, "Did you mean `epsilon`"),
    ],
)
def test_init_leaves_no_file_after_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        dpcalc.init(**options)
    assert not list(Path().iterdir())
