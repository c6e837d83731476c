"""Uniform draws, a cap on participations, adaptive clipping, and who is trusted."""

import math
import random

import numpy as np
import pytest
from scipy import optimize, stats

import dpcalc
from dpcalc.report import statement

THOUSAND = {
    "level": "client",
    "clients": 1000,
    "weights": "equal",
    "fraction": 0.01,
    "rounds": 100,
    "sigma": 2,
}


def exact_epsilon(rounds, chance, mu, delta):
    """A client is drawn a binomial number of times, and the attacker sees how often."""
    draws = np.arange(1, rounds + 1)
    mus, weights = mu * np.sqrt(draws), stats.binom.pmf(draws, rounds, chance)

    def excess(epsilon):
        deltas = stats.norm.cdf(mus / 2 - epsilon / mus) - np.exp(
            epsilon + stats.norm.logcdf(-mus / 2 - epsilon / mus)
        )
        return weights @ deltas - delta

    return optimize.brentq(excess, 0, 1e6, xtol=1e-12) if excess(0) > 0 else 0


@pytest.mark.parametrize(
    ("changes", "figure"),
    [({}, 3.570), ({"clients": 10**6, "fraction": 0.001, "rounds": 1000, "sigma": 1}, 11.76)],
)
def test_uniform_draws_have_their_known_figures(changes, figure):
    assert dpcalc.federated(**THOUSAND | changes, client_sampling="uniform").epsilon == pytest.approx(
        figure, rel=1e-3
    )


@pytest.mark.parametrize("seed", range(25))
def test_uniform_draws_agree_with_the_binomial_mixture(seed):
    rng = random.Random(seed)
    clients, rounds, sigma = (
        round(10 ** rng.uniform(0.5, 6)),
        round(10 ** rng.uniform(0, 4)),
        10 ** rng.uniform(-0.5, 2),
    )
    drawn, adjacency = round(clients ** rng.random()), rng.choice(["zero-out", "replace"])
    spent = dpcalc.federated(
        level="client",
        clients=clients,
        clients_per_round=drawn,
        rounds=rounds,
        sigma=sigma,
        client_sampling="uniform",
        adjacency=adjacency,
    )
    exact = exact_epsilon(rounds, drawn / clients, (2 if adjacency == "replace" else 1) / sigma, spent.delta)
    assert exact * (1 - 1e-9) <= spent.epsilon <= exact * 1.001 + 1e-6


def test_uniform_draws_are_solved_and_gated():
    stage = THOUSAND | {"client_sampling": "uniform", "mechanism": "federated"}
    checked = dpcalc.statement({"budget": {"epsilon": 3, "delta": 1e-5}, "stage": [stage]})
    assert (checked.passed, checked.epsilon_lower, [fix.key for fix in checked.fixes]) == (
        False,
        None,
        ["sigma", "rounds"],
    )
    assert exact_epsilon(100, 0.01, 1 / checked.fixes[0].value, 1e-5) == pytest.approx(3, rel=2e-3)
    assert "The draws may be public" in " ".join(statement.write(checked).split())
    with pytest.raises(dpcalc.InputError, match="add-remove"):
        dpcalc.federated(**THOUSAND, client_sampling="uniform", adjacency="add-remove")


@pytest.mark.parametrize(
    "draws", [{}, {"client_sampling": "uniform"}, {"client_sampling": "poisson", "fixed_denominator": True}]
)
def test_a_cap_is_charged_as_so_many_rounds(draws):
    capped = dpcalc.federated(**THOUSAND, **draws, max_participations=4)
    assert capped.epsilon == pytest.approx(dpcalc.gdp(mu=math.sqrt(4) / 2).epsilon)
    assert (
        dpcalc.federated(**THOUSAND, **draws, max_participations=100).epsilon
        == dpcalc.federated(**THOUSAND, **draws).epsilon
    )


def test_a_cap_holds_at_record_level_too():
    clients = {"client_sizes": [500, 5000], "batch_size": 64, "sigma": 1.1}
    assert (
        dpcalc.federated(**clients, rounds=90, max_participations=5).epsilon
        == dpcalc.federated(**clients, rounds=5).epsilon
    )


def test_a_noisy_count_joins_the_update_in_one_gaussian():
    spent = dpcalc.federated(**THOUSAND, count_sigma=5)
    assert spent.epsilon == pytest.approx(dpcalc.gdp(mu=10 * math.hypot(1 / 2, 1 / 5)).epsilon)
    assert dpcalc.federated(**THOUSAND, count_sigma=0).epsilon == math.inf
    with pytest.raises(dpcalc.UnreachableError):
        dpcalc.federated(**THOUSAND | {"sigma": None}, count_sigma=5, epsilon=1)
    with pytest.raises(dpcalc.InputError, match="only at `level` client"):
        dpcalc.federated(client_sizes=500, batch_size=64, sigma=1, rounds=1, count_sigma=0)


def test_the_statement_says_who_is_trusted_under_secure_aggregation():
    plan = {"budget": {"epsilon": 40, "delta": 1e-5}, "stage": [THOUSAND | {"mechanism": "federated"}]}
    plain, secure = (
        dpcalc.statement(plan | {"statement": {"secure_aggregation": on}}) for on in (False, True)
    )
    assert plain.epsilon == secure.epsilon
    assert "sees the clients' updates" in " ".join(statement.write(plain).split())
    assert "sees their sum without noise" in " ".join(statement.write(secure).split())
