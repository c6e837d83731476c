"""The cap that `auto` finds, and the ways out of shuffling."""

import dataclasses
import pickle

import pytest

import dpcalc

SIZES = {"dataset_size": 6000, "batch_size": 64, "sigma": 1.1, "epochs": 10}
AUTO = {"sampling": "truncated", "max_batch_size": "auto"}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"delta": 1e-12},
        {"adjacency": "replace"},
        {"batch_size": 1},
        {"dataset_size": 70},
        {"q": 0.0101, "batch_size": None},
    ],
)
def test_auto_is_the_least_cap_within_a_hundredth_of_poisson(changes):
    run = SIZES | changes
    found, allowed = dpcalc.epsilon(**run, **AUTO), 1.01 * dpcalc.epsilon(**run).epsilon
    at_cap, under = (
        dpcalc.epsilon(**run, sampling="truncated", max_batch_size=found.max_batch_size - less).epsilon
        for less in (0, 1)
    )
    assert found.epsilon == at_cap <= allowed < under


@pytest.mark.parametrize("unknown", ["sigma", "epochs", "batch_size"])
def test_a_solver_chooses_the_cap_for_its_answer(unknown):
    run = {key: value for key, value in SIZES.items() if key != unknown}
    found = getattr(dpcalc, unknown)(**run, **AUTO, epsilon=2)
    run[unknown] = getattr(found, unknown)
    assert dpcalc.epsilon(**run, sampling="truncated", max_batch_size=found.max_batch_size).epsilon <= 2
    assert dpcalc.epsilon(**run).epsilon > 2 / 1.025
    assert abs(found.max_batch_size - dpcalc.epsilon(**run, **AUTO).max_batch_size) <= 2


@pytest.mark.parametrize(
    "ask",
    [
        lambda: dpcalc.epsilon(stages=[SIZES | AUTO]),
        lambda: dpcalc.Accountant().record(**SIZES, **AUTO),
        lambda: dpcalc.federated(client_sizes=[900], batch_size=9, rounds=2, sigma=1, **AUTO),
    ],
)
def test_a_record_of_a_job_needs_the_cap_itself(ask):
    with pytest.raises(dpcalc.InputError, match="the number at which the job cuts"):
        ask()


@pytest.mark.parametrize("length", [{}, {"epochs": None, "steps": 940}, {"tuning_trials": 5}])
def test_a_shuffled_answer_bounds_the_ways_out(length):
    found = dpcalc.epsilon(**SIZES | length, sampling="shuffle")
    for sampling, named in (
        ("poisson", found.epsilon_if_poisson),
        ("balls-in-bins", found.epsilon_if_balls_in_bins),
    ):
        truth = dpcalc.epsilon(**SIZES | length, sampling=sampling)
        assert truth.epsilon * 0.9995 <= named <= truth.epsilon * 1.01
        assert truth.epsilon_if_poisson is None


def test_a_way_out_without_a_proof_is_not_named():
    group = dpcalc.epsilon(**SIZES, sampling="shuffle", group_size=2)
    assert group.epsilon_if_balls_in_bins is None
    assert group.epsilon_if_poisson == pytest.approx(dpcalc.epsilon(**SIZES, group_size=2).epsilon, rel=5e-3)
    assert (
        dpcalc.epsilon(**SIZES, sampling="shuffle", group_size=2, adjacency="replace").epsilon_if_poisson
        is None
    )


def test_the_ways_out_are_computed_only_when_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("dpcalc.accounting.schedules.epsilon")
        found = dpcalc.epsilon(**SIZES, sampling="shuffle")
        dpcalc.sigma(dataset_size=600, batch_size=60, epochs=2, sampling="shuffle", epsilon=3)
        copy = pickle.loads(pickle.dumps(found))
    assert copy == found
    assert dataclasses.asdict(copy)["epsilon_if_poisson"] == found.epsilon_if_poisson < found.epsilon


def test_steps_left_names_the_way_for_whole_epochs():
    accountant, epoch = dpcalc.Accountant(), {"q": "1/10", "sigma": 2, "sampling": "balls-in-bins"}
    accountant.record(**epoch, epochs=1)
    with pytest.raises(dpcalc.InputError, match=r"dpcalc\.epochs"):
        accountant.steps_left(epsilon=2)
    left = dpcalc.epochs([*accountant.stages, epoch], epsilon=2).epochs
    assert left == dpcalc.epochs([epoch], epsilon=2).epochs - 1
