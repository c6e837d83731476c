"""Runs that are easy to model wrongly, each against the figure that is true of it."""

import itertools
import json
import math
import random
from collections import Counter

import mpmath as mp
import numpy as np
import pytest

import dpcalc

GAUSSIAN = {"mechanism": "gaussian", "sigma": 2}
BUDGET = {"epsilon": 4, "delta": 1e-5}


def epsilon_at(delta_of, delta=1e-5):
    return float(mp.findroot(lambda epsilon: mp.log(delta_of(epsilon) / delta), (0, 200), solver="bisect"))


def gaussian_epsilon(mu, chance=1):
    """Of a Gaussian mechanism that runs with this chance, where the attacker is told whether it did."""
    return epsilon_at(lambda e: chance * (mp.ncdf(mu / 2 - e / mu) - mp.exp(e) * mp.ncdf(-mu / 2 - e / mu)))


@pytest.mark.parametrize(
    ("unit", "mu"),
    [
        ({"group_size": 10}, 5),
        ({"adjacency": "replace"}, 1),
        ({"adjacency": "replace", "group_size": 3}, 3),
        ({"adjacency": "zero-out"}, 0.5),
    ],
)
def test_a_release_is_scaled_unless_it_covers_the_unit(unit, mu):
    assert dpcalc.epsilon([GAUSSIAN], **unit).epsilon == pytest.approx(gaussian_epsilon(mu))
    assert dpcalc.check({"budget": BUDGET | unit, "stage": [GAUSSIAN]}).epsilon == pytest.approx(
        gaussian_epsilon(mu)
    )
    assert dpcalc.epsilon([GAUSSIAN | {"covers_unit": True}], **unit).epsilon == pytest.approx(
        gaussian_epsilon(0.5)
    )
    solved = dpcalc.sigma([{"mechanism": "gaussian"}], epsilon=gaussian_epsilon(mu), **unit)
    assert solved.sigma == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("release", "scaled"),
    [
        ({"mechanism": "laplace", "scale": 12}, {"scale": 2}),
        ({"mechanism": "zcdp", "rho": 0.01}, {"rho": 0.36}),
        (
            {"mechanism": "epsilon-delta", "epsilon": 0.1, "delta": 1e-7},
            {"epsilon": 0.6, "delta": 1e-7 * math.expm1(0.6) / math.expm1(0.1)},
        ),
    ],
)
@pytest.mark.parametrize("method", ["pld", "rdp"])
def test_each_release_scales_by_its_own_rule(release, scaled, method):
    spent = dpcalc.epsilon([release | {"repeat": 5}], adjacency="replace", group_size=3, method=method)
    assert spent.epsilon == pytest.approx(
        dpcalc.epsilon([release | scaled | {"repeat": 5}], method=method).epsilon, rel=1e-4
    )


def test_a_stated_guarantee_can_leave_a_group_nothing():
    release = {"mechanism": "epsilon-delta", "epsilon": 3, "delta": 1e-6}
    spent = dpcalc.epsilon([release], group_size=10)
    assert (spent.epsilon, spent.epsilon_lower) == (math.inf, None)
    pure = dpcalc.epsilon([release | {"epsilon": 0.1, "delta": 0}], group_size=3, max_epsilon=0.3)
    assert (pure.passed, pure.epsilon_lower) == (True, None)


@pytest.mark.parametrize("seed", range(12))
def test_a_release_never_costs_a_larger_unit_less(seed):
    rng = random.Random(seed)
    size = 10 ** rng.uniform(-1.3, 3)
    keys = [{"mechanism": "gaussian", "sigma": size}, {"mechanism": "laplace", "scale": size / 40}]
    keys += [{"mechanism": "zcdp", "rho": size}, {"mechanism": "epsilon-delta", "epsilon": size, "delta": 0}]
    stages = [keys[seed % 4], {"q": 0.5, "sigma": 50, "epochs": 1, "sampling": "shuffle"}]
    units = [{}, {"adjacency": "replace"}, {"adjacency": "replace", "group_size": 1000}]
    spent = [dpcalc.epsilon(stages, tolerance=0.01, **unit).epsilon for unit in units]
    assert spent == sorted(spent)
    assert spent[-1] < math.inf


def test_a_later_step_cannot_change_what_a_release_refers_to():
    fixed = {"sampling": "fixed", "q": 1e-6, "sigma": 100}
    accountant = dpcalc.Accountant()
    accountant.record(**GAUSSIAN)
    accountant.step(**fixed)
    assert accountant.epsilon(1e-5) >= gaussian_epsilon(1)
    covering = dpcalc.Accountant()
    covering.record(**GAUSSIAN, covers_unit=True)
    covering.step(**fixed)
    assert covering.state_dict()["adjacency"] == "add-remove"


def truncated_density(gradients, q, cap, sigma, grid):
    """Of one step's noisy sum, by enumerating the draws and the cuts."""
    means = Counter()
    for drawn in itertools.product([False, True], repeat=len(gradients)):
        batch = list(itertools.compress(gradients, drawn))
        cuts = list(itertools.combinations(batch, min(len(batch), cap)))
        for kept in cuts:
            means[sum(kept)] += q ** len(batch) * (1 - q) ** (len(gradients) - len(batch)) / len(cuts)
    density = sum(chance * np.exp(-0.5 * ((grid - mean) / sigma) ** 2) for mean, chance in means.items())
    return density / density.sum()


@pytest.mark.parametrize("adjacency", ["add-remove", "zero-out", "replace"])
@pytest.mark.parametrize(("size", "batch", "cap"), [(4, 4, 4), (4, 2, 2), (5, 1, 1), (4, 1, 2)])
def test_truncation_holds_for_every_neighbour_of_a_small_data_set(size, batch, cap, adjacency):
    run = {"dataset_size": size, "batch_size": batch, "max_batch_size": cap, "sigma": 1.5, "steps": 1}
    grid, epsilons, worst = np.linspace(-20, 20, 4001), np.array([0, 0.5, 2]), 0
    for count in (size - 1, size) if adjacency == "add-remove" else (size - 1,):
        for others in itertools.combinations_with_replacement([-1, 0, 1], count):
            absent = {"add-remove": (), "zero-out": (0,), "replace": (-1,)}[adjacency]
            pair = [
                truncated_density((*others, *own), batch / size, cap, 1.5, grid) for own in ((1,), absent)
            ]
            for first, second in pair, pair[::-1]:
                deltas = np.maximum(first - np.exp(epsilons)[:, None] * second, 0).sum(axis=1)
                worst = np.maximum(worst, deltas)
    for epsilon, truth in zip(epsilons, worst, strict=True):
        bound = dpcalc.delta(**run, sampling="truncated", adjacency=adjacency, epsilon=epsilon).delta
        assert truth <= bound * (1 + 1e-5)


@pytest.mark.parametrize(("size", "batch", "sigma", "steps"), [(100, 90, 10, 10), (60_000, 256, 4, 14_063)])
def test_a_cap_at_the_expected_batch_costs_less_than_a_fixed_size(size, batch, sigma, steps):
    run = {
        "dataset_size": size,
        "batch_size": batch,
        "sigma": sigma,
        "steps": steps,
        "adjacency": "add-remove",
    }
    cut = dpcalc.epsilon(**run, sampling="truncated", max_batch_size=batch).epsilon
    assert dpcalc.epsilon(**run).epsilon < cut < dpcalc.epsilon(**run, sampling="fixed").epsilon


@pytest.mark.parametrize(("batch", "group", "squared"), [(4, 64, 256), (4, 10, 36), (64, 4, 16)])
def test_a_shuffled_step_holds_at_most_a_batch_of_a_group(batch, group, squared):
    run = {"dataset_size": 6400, "sigma": 50, "epochs": 1, "sampling": "shuffle"}
    for sizes, truth in ({"batch_size": batch}, squared), ({"q": batch / 6400}, group**2):
        accountant = dpcalc.Accountant(group_size=group)
        accountant.record(**run, **sizes)
        spent = dpcalc.epsilon(stages=accountant.stages, group_size=group).epsilon
        assert spent == pytest.approx(gaussian_epsilon(truth**0.5 / 50), rel=1e-6)


def test_the_attack_on_shuffling_holds_for_a_loader_that_drops_its_last_batch():
    run = {"dataset_size": 199, "batch_size": 100, "epochs": 1, "sampling": "shuffle"}
    assert 4.2 < dpcalc.epsilon(**run, sigma=1).epsilon_lower <= gaussian_epsilon(1, chance=100 / 199)
    assert 0.5 < dpcalc.delta(**run, sigma=0, epsilon=1).delta_lower <= 100 / 199


def test_opacus_samples_more_from_a_loader_that_drops_its_last_batch():
    spent = dpcalc.epsilon(dataset_size=60_000, batch_size=16_384, sigma=4, epochs=40, drop_last=True)
    assert (spent.q, spent.steps, round(spent.epsilon, 2)) == (1 / 3, 120, 4.11)
    clients = {"client_sizes": 60_000, "batch_size": 16_384, "sigma": 4, "rounds": 40, "drop_last": True}
    assert dpcalc.federated(**clients).epsilon == spent.epsilon


@pytest.mark.parametrize(
    "federation",
    [
        {"level": "client", "clients": 1000, "weights": "equal", "sigma": 2},
        {
            "client_sizes": 500,
            "clients": 1000,
            "batch_size": 50,
            "sampling": "poisson",
            "local_steps": 1,
            "sigma": 2,
        },
    ],
)
def test_rounds_that_a_client_may_sit_out_give_no_lower_bound(federation):
    stage = {"mechanism": "federated", "rounds": 100, **federation}
    everyone, few = (
        dpcalc.check({"budget": BUDGET, "stage": [stage | {"fraction": share}]}) for share in (1, 0.01)
    )
    assert everyone.epsilon_lower == pytest.approx(few.epsilon, rel=1e-3)
    assert few.epsilon_lower is None


def test_joined_levels_give_no_lower_bound(monkeypatch, tmp_path):
    monkeypatch.setattr("dpcalc.runs.limits.MOST_STAGES", 5)
    accountant = dpcalc.Accountant()
    for step in range(20):
        accountant.step(sigma=1 + step / 1000, q=0.1)
    accountant.save(tmp_path / "state.json")
    assert dpcalc.epsilon(accountant.stages).epsilon_lower is None
    assert (
        dpcalc.check({"budget": BUDGET, "stage": [{"accountant": tmp_path / "state.json"}]}).epsilon_lower
        is None
    )


def test_a_client_who_joins_a_flower_round_pushes_another_out(tmp_path):
    config = {"neighboring_relation": "add-or-remove-one", "sampling_method": "no-amplification"}
    rounds = {"event": {"noise_multiplier": 5, "sample_size": 9, "population_size": 10}, "count": 20}
    (tmp_path / "flower.json").write_text(
        json.dumps({"schema_version": 1, "config": config, "compositions": [rounds]})
    )
    stages = [{"flower": tmp_path / "flower.json"}]
    added = dpcalc.check({"budget": BUDGET, "stage": stages})
    assert (added.passed, added.adjacency, added.epsilon_lower) == (False, "add-remove", None)
    assert added.epsilon >= 7.826
    zeroed = dpcalc.check({"budget": BUDGET | {"adjacency": "zero-out"}, "stage": stages})
    assert zeroed.epsilon == pytest.approx(gaussian_epsilon(math.sqrt(20) / 5))


def test_a_list_that_could_be_one_number_shows_how_it_was_read():
    notes = dpcalc.federated(client_sizes="500,5000", sigma="1,5", batch_size=50, rounds=1).notes
    assert "`sigma` was read as a list, with one value for each client: 1 and 5." in notes


def test_a_plan_asks_about_a_point_that_could_mark_thousands(tmp_path):
    budget = "[budget]\nepsilon = 1.000\ndelta = 1e-5\n"
    plan = budget + '[[stage]]\nsampling = "poisson"\nq = 0.01\nsigma = 4.000\nsteps = '
    (tmp_path / "plan.toml").write_text(plan + "100.000")
    with pytest.raises(dpcalc.InputError, match="`steps` is ambiguous"):
        dpcalc.check(tmp_path / "plan.toml")
    (tmp_path / "plan.toml").write_text(plan + "100.0")
    assert dpcalc.check(tmp_path / "plan.toml").passed


@pytest.mark.parametrize(
    ("setting", "stage", "stated"),
    [
        (
            "dataloader_drop_last: true",
            {"sampling": "poisson", "dataset_size": 1000, "batch_size": 300, "steps": 1},
            {"drop_last": True},
        ),
        (
            "strategy: FedAdam",
            {"mechanism": "federated", "level": "client", "client_sizes": 9, "rounds": 1},
            None,
        ),
    ],
)
def test_the_gate_sees_a_loader_or_a_server_that_the_plan_does_not(setting, stage, stated, tmp_path):
    (tmp_path / "job.yaml").write_text(f"noise: 9\n{setting}")
    stage = stage | {"sigma": {"file": str(tmp_path / "job.yaml"), "key": "noise"}}
    [alarm] = dpcalc.check({"budget": BUDGET, "stage": [stage]}).alarms
    assert setting.startswith(alarm.key)
    if stated:
        assert dpcalc.check({"budget": BUDGET, "stage": [stage | stated]}).passed
