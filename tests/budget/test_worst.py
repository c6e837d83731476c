"""The search for the worst client, against accounting for each of them."""

import random

import pytest

import dpcalc
from dpcalc.budget.worst import Clients
from dpcalc.plans.reading import read_plan

_KINDS = [
    {"sampling": "poisson", "local_epochs": 1},
    {"sampling": "poisson", "local_steps": 7, "drop_last": True},
    {"sampling": "fixed", "local_epochs": 2},
    {"sampling": "shuffle", "local_steps": 30},
    {"sampling": "balls-in-bins", "local_steps": 30},
    {"sampling": "truncated", "local_epochs": 1, "max_batch_size": 40},
]


def _plan(rng, clients, kind, **budget):
    sizes = [rng.randint(32, 3000) for _ in range(clients)]
    # More noise for the small clients, so that the worst is not simply the smallest.
    sigmas = [round(rng.uniform(1, 1.3) * (1 + 60 / size), 3) for size in sizes]
    stage = {"mechanism": "federated", "client_sizes": sizes, "sigma": sigmas, "batch_size": 32, "rounds": 3}
    release = {"mechanism": "gaussian", "sigma": 20}
    return {
        "budget": {"epsilon": 100, "delta": 1e-6, "tolerance": 0.01} | budget,
        "stage": [stage | kind, release],
    }


@pytest.mark.parametrize("seed", range(len(_KINDS)))
def test_no_client_spends_more_than_the_worst(seed):
    plan = read_plan(_plan(random.Random(seed), 45, _KINDS[seed]))
    cost = plan.budget.meter.upper
    most = max(map(cost, plan.run.per_client()))
    assert most / 1.01 <= Clients(plan.run).most(cost) <= most


@pytest.mark.parametrize("seed", range(len(_KINDS)))
def test_a_group_costs_at_least_as_much_as_each_member(seed):
    rng = random.Random(seed)
    plan = read_plan(_plan(rng, 30, _KINDS[seed]))
    cost, clients = plan.budget.meter.upper, Clients(plan.run)
    groups = {tuple(pair): clients._covering(pair) for pair in (rng.sample(range(30), 2) for _ in range(8))}
    covered = [(place, run) for places, run in groups.items() for place in places if run]
    assert covered
    assert all(cost(plan.run.of_client(place)) <= cost(run) * 1.01 for place, run in covered)


@pytest.mark.parametrize("adjacency", ["add-remove", "replace"])
def test_a_group_is_cut_as_often_as_its_largest_client(adjacency):
    # The small client has the larger rate, and never fills a batch.
    stage = {"mechanism": "federated", "client_sizes": [34, 45], "sigma": 2, "batch_size": 32, "rounds": 3}
    stage |= {"sampling": "truncated", "max_batch_size": 35, "local_steps": 2}
    plan = read_plan({"budget": {"epsilon": 99, "delta": 1e-6, "adjacency": adjacency}, "stage": [stage]})
    cost = plan.budget.meter.upper
    assert max(map(cost, plan.run.per_client())) < cost(Clients(plan.run)._covering([0, 1]))


def test_a_group_of_records_costs_the_most_at_the_largest_of_the_clients_smaller_than_a_batch():
    options = {"client_sizes": [*range(2, 15), *range(1000, 1026)], "sigma": [20] * 13 + [25] * 26}
    options |= {"batch_size": 32, "sampling": "shuffle", "rounds": 1, "local_epochs": 1, "group_size": 14}
    # One Gaussian step, which the 14 records of that client move together.
    true = dpcalc.epsilon([{"mechanism": "gaussian", "sigma": 20 / 14}], delta=1e-5).epsilon
    result = dpcalc.federated(**options, delta=1e-5, max_epsilon=0.9 * true)
    assert result.epsilon == pytest.approx(true)
    assert not result.passed


@pytest.mark.parametrize("sampling", ["poisson", "shuffle", "balls-in-bins"])
def test_no_attack_uses_more_records_than_a_client_has(sampling):
    stage = {"mechanism": "federated", "client_sizes": [2], "batch_size": 2, "sampling": sampling}
    stage |= {"rounds": 1, "local_epochs": 1, "sigma": 20}
    result = dpcalc.check({"budget": {"epsilon": 9, "delta": 1e-5, "group_size": 16}, "stage": [stage]})
    true = dpcalc.epsilon([{"mechanism": "gaussian", "sigma": 20 / 2}], delta=1e-5).epsilon
    assert (result.epsilon_lower or 0) <= true <= result.epsilon


@pytest.mark.parametrize("kind", [{"sampling": "poisson"}, {"sampling": "truncated", "max_batch_size": 90}])
def test_most_clients_are_never_accounted(kind):
    stage = {"mechanism": "federated", "client_sizes": list(range(500, 50_000, 25)), "sigma": 1.1}
    stage |= kind | {"batch_size": 64, "rounds": 20, "local_epochs": 1}
    plan, asked = read_plan({"budget": {"epsilon": 20, "delta": 1e-8}, "stage": [stage]}), []
    assert Clients(plan.run).worst(lambda run: asked.append(run) or plan.budget.meter.upper(run)) < 3
    assert len(asked) < 40


def test_a_statement_has_the_worst_of_each_figure():
    plan = _plan(random.Random(1), 20, _KINDS[0])
    stage, release = plan["stage"]
    alone = [
        dpcalc.statement(plan | {"stage": [stage | {"client_sizes": [size], "sigma": sigma}, release]})
        for size, sigma in zip(stage["client_sizes"], stage["sigma"], strict=True)
    ]
    whole = dpcalc.statement(plan)
    for figure in (lambda s: s.mu, lambda s: s.advantage, lambda s: s.attacks[0].tpr, lambda s: s.epsilon):
        assert figure(whole) == pytest.approx(max(map(figure, alone)), rel=2e-3)
