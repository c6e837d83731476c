"""An accountant that is asked at every step, against accounting for all its stages afresh."""

import copy
import math
import random
import tracemalloc

import pytest

import dpcalc
from dpcalc.accounting.tally import Tally
from dpcalc.samplers import Cyclic


def _assert_true(accountant, delta=None, **unit):
    found, true = accountant.epsilon(delta), dpcalc.epsilon(accountant.stages, delta=delta, **unit)
    assert (true.epsilon_lower or true.epsilon / 1.001) <= found <= true.epsilon * 1.0006


@pytest.fixture
def tallied(monkeypatch):
    """The answers that came from a tally."""
    answers, add = [], Tally.add
    monkeypatch.setattr(Tally, "add", lambda *arguments: answers.append(add(*arguments)) or answers[-1])
    return answers


@pytest.mark.parametrize(
    ("q", "sigma", "unit"), [(0.02, 2, {}), (0.5, 9, {"adjacency": "replace"}), (1, 30, {"group_size": 2})]
)
def test_every_answer_is_a_tight_bound(q, sigma, unit, tallied):
    rng, accountant = random.Random(0), dpcalc.Accountant(**unit)
    for step in range(70):
        if step % 3:  # Otherwise the last entry grows.
            sigma *= rng.uniform(0.98, 1.01)
        accountant.step(sigma=sigma, q=q, steps=rng.randint(1, 2))
        accountant.epsilon(1e-6)
        if step in (27, 45, 69):
            _assert_true(accountant, 1e-6, **unit)
    assert sum(answer is not None for answer in tallied) > 30


@pytest.mark.usefixtures("either_engine")
def test_a_long_schedule_and_releases_between_its_steps_keep_one_tally(tallied):
    accountant = dpcalc.Accountant()
    for step in range(300):
        accountant.step(sigma=2 - step / 5000, q=0.02)
    accountant.epsilon()
    for step in range(5):
        accountant.step(sigma=1.94 - step / 5000, q=0.02)
        accountant.epsilon()
        accountant.record(mechanism="gaussian", sigma=60)
        accountant.epsilon()
    assert len(tallied) == 10
    assert None not in tallied
    _assert_true(accountant)


def test_cyclic_stages_are_tallied_too(tallied):
    accountant, sampler = dpcalc.Accountant(), Cyclic(200, 10, bands=2)
    for epoch in range(24):
        accountant.record(**sampler.stage(sigma=4 - epoch / 100, epochs=1, coefficients=[1, 0.5]))
        accountant.epsilon(1e-5)
    _assert_true(accountant, 1e-5)
    assert sum(answer is not None for answer in tallied) > 3


def test_a_tally_of_symmetric_steps_ends_at_one_whose_orders_differ(tallied):
    accountant = dpcalc.Accountant()
    for step in range(20):
        accountant.step(sigma=30 - step / 10, q=1)
        accountant.epsilon()
    assert tallied[-1] is not None
    before = len(tallied)
    accountant.step(sigma=6, dataset_size=100, batch_size=20, sampling="truncated", max_batch_size=60)
    _assert_true(accountant)
    assert tallied[before] is None


def _warm():
    accountant = dpcalc.Accountant()
    for step in range(22):
        accountant.step(sigma=3 - step / 100, q=0.05)
        accountant.epsilon()
    return accountant


@pytest.mark.parametrize(
    "stage",
    [
        {"sigma": 0.5, "q": 0.05, "steps": 1},
        {"sigma": 3, "q": 0.05, "steps": 5000},
        {"sigma": 3, "q": 1e-7, "steps": 1},
        {"sigma": 3, "q": 0.05, "epochs": 1, "sampling": "shuffle"},
        {"mechanism": "laplace", "scale": 2},
        {"mechanism": "zcdp", "rho": 0.1},
        {"mechanism": "epsilon-delta", "epsilon": 0.01, "delta": 5e-6},
    ],
)
@pytest.mark.usefixtures("either_engine")
def test_a_stage_unlike_the_earlier_ones_is_counted(stage, tallied):
    accountant = _warm()
    assert tallied[-1] is not None
    accountant.record(**stage)
    _assert_true(accountant)


@pytest.mark.usefixtures("either_engine")
def test_a_far_larger_stage_is_not_put_on_the_earlier_ones_grids():
    accountant = dpcalc.Accountant()
    for step in range(19):
        accountant.step(sigma=3 + step / 30, q=1e-4, steps=200)
        accountant.epsilon()
    accountant.record(mechanism="gaussian", sigma=1.5)
    tracemalloc.start()
    try:
        _assert_true(accountant)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_delta_of_0_is_refused_once_a_step_follows_many_pure_releases():
    accountant = dpcalc.Accountant()
    for scale in range(10, 30):
        accountant.record(mechanism="laplace", scale=scale)
    assert accountant.epsilon(0) == pytest.approx(sum(1 / scale for scale in range(10, 30)))
    accountant.step(sigma=1, q=0.01)
    with pytest.raises(dpcalc.InputError, match="needs a pure guarantee"):
        accountant.epsilon(0)


def test_other_questions_and_states_start_afresh():
    accountant = _warm()
    state, before = accountant.state_dict(), accountant.epsilon()
    twin = copy.deepcopy(accountant)
    twin.step(sigma=0, q=0.05)
    assert twin.epsilon() == math.inf
    assert accountant.epsilon() == before
    _assert_true(accountant, 1e-9)
    twin.load_state_dict(state)
    assert twin.epsilon() == pytest.approx(before, rel=5e-4)


def test_the_steps_left_fit_when_each_is_asked_about():
    accountant = _warm()
    for _ in range(accountant.steps_left(0.5)):
        accountant.step(sigma=2.79, q=0.05)
        assert accountant.epsilon() <= 0.5
    assert accountant.epsilon() == dpcalc.epsilon(accountant.stages).epsilon
