"""DP-FTRL at client level, against dense matrices, every participation pattern and Google's figures."""

import itertools
import math
import random

import mpmath
import numpy as np
import pytest
from scipy.linalg import toeplitz

import dpcalc
from dpcalc import figures
from dpcalc.errors import InputError
from dpcalc.report import statement
from tests.runs.test_dp_ftrl import GOOGLE

BLT = {name: GOOGLE[name] for name in ("buffer_decays", "output_scales")}
PHONES = {"level": "client", "clients": 3_000_000, "clients_per_round": 6500, "weights": "equal"}
GBOARD = PHONES | BLT | {"rounds": 1280, "min_separation": 300, "max_participations": 4}
SMALL = {
    "level": "client",
    "client_sizes": [10, 20, 20, 30, 40, 80],
    "clients_per_round": 2,
    "coefficients": [1, 0.5, 0.4, 0.3, 0.1],
    "min_separation": 3,
    "rounds": 12,
}


def gaussian_delta(mu, epsilon):
    return float(
        mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
    )


def plan(stage, **budget):
    return {"budget": {"delta": 1e-10} | budget, "stage": [{"mechanism": "federated"} | stage]}


def test_gboards_figures():
    assert dpcalc.federated(**GBOARD, sigma=7.379, delta=1e-10).epsilon == pytest.approx(3.4583, abs=1e-4)
    # The rho in the tests of google-parfait/federated-compute.
    short = PHONES | BLT | {"rounds": 100, "min_separation": 50, "sigma": 1}
    spent = dpcalc.federated(**short, delta=1e-10).epsilon
    assert gaussian_delta(math.sqrt(2 * 3.17226586), spent) == pytest.approx(1e-10, rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_each_client_against_every_pattern_and_every_round(seed):
    draw = random.Random(seed)
    rounds, separation, most = draw.randint(1, 9), draw.randint(1, 3), draw.randint(3, 5)
    falling = seed % 2
    column = [1, *(draw.uniform(0 if falling else -1, 1) for _ in range(draw.randint(0, 8)))]
    column = sorted(column, reverse=True) if falling else column
    sizes, sigma = [draw.randint(1, 50) for _ in range(7)], draw.uniform(3, 9)
    adjacency = draw.choice(["zero-out", "replace"])
    result = dpcalc.federated(
        level="client",
        client_sizes=sizes,
        clients_per_round=2,
        rounds=rounds,
        coefficients=column,
        min_separation=separation,
        max_participations=most,
        sigma=sigma,
        adjacency=adjacency,
    )
    matrix = np.tril(toeplitz([*column, *[0] * rounds][:rounds]))
    patterns = np.array(
        [
            signs
            for signs in itertools.product((-1, 0, 1), repeat=rounds)
            if len(at := np.flatnonzero(signs)) <= most and all(np.diff(at) >= separation)
        ]
    )
    norm = np.linalg.norm(patterns @ matrix.T, axis=1).max()
    for place, row in enumerate(result.rows):
        weight = sizes[place] / (sizes[place] + min(sizes[:place] + sizes[place + 1 :]))
        mu = norm * weight * (2 if adjacency == "replace" else 1) / (sigma / 2)
        assert row.steps == np.count_nonzero(patterns, axis=1).max()
        assert gaussian_delta(mu, row.epsilon) <= result.delta
        if falling:
            assert gaussian_delta(mu, row.epsilon) == pytest.approx(result.delta, rel=1e-5)


@pytest.mark.parametrize("more", [{}, {"adjacency": "replace"}, {"tuning_trials": 10}])
def test_the_solved_sigma_is_the_least(more):
    sigma = dpcalc.federated(**SMALL, **more, epsilon=3).sigma
    assert dpcalc.federated(**SMALL, **more, sigma=sigma).epsilon <= 3
    assert dpcalc.federated(**SMALL, **more, sigma=sigma * 0.998).epsilon > 3


def test_tuning_costs_what_it_does_for_the_central_stage():
    stage = GOOGLE | {"sigma": 7.379, "steps": 1280, "min_separation": 300, "participations": 4}
    tuned = {"tuning_trials": 10, "delta": 1e-10}
    expected = dpcalc.epsilon([stage], **tuned).epsilon
    assert expected > 4
    assert dpcalc.federated(**GBOARD, sigma=7.379, **tuned).epsilon == pytest.approx(expected)
    in_a_plan = plan(GBOARD | {"sigma": 7.379, "tuning_trials": 10}, epsilon=9)
    assert dpcalc.check(in_a_plan).epsilon == pytest.approx(expected)


@pytest.mark.parametrize("stage", [GBOARD | {"sigma": 7.379}, SMALL | {"sigma": 8}])
def test_the_gates_fixes_just_pass(stage):
    result = dpcalc.check(plan(stage, epsilon=3))
    fixes = {fix.key: fix.value for fix in result.fixes}
    assert not result.passed
    for key, beyond in {"sigma": fixes["sigma"] * 0.998, "rounds": fixes["rounds"] + 1}.items():
        assert dpcalc.check(plan(stage | {key: fixes[key]}, epsilon=3)).passed
        assert not dpcalc.check(plan(stage | {key: beyond}, epsilon=3)).passed


def test_the_figure_shows_what_a_shorter_federation_spends(monkeypatch, tmp_path):
    charts = []
    monkeypatch.setattr(figures, "save", lambda _, chart: charts.append(chart))
    dpcalc.federated(**SMALL, sigma=8, plot=tmp_path / "rounds.svg")
    worst = charts[0].lines[0]
    shorter = [dpcalc.federated(**SMALL | {"rounds": rounds}, sigma=8).epsilon for rounds in range(1, 13)]
    assert list(worst.y) == pytest.approx([0, *shorter])


def test_the_statement_says_what_the_server_must_do():
    result = dpcalc.statement(plan(GBOARD | {"sigma": 7.379}, epsilon=4))
    assert {"Correlated noise", "Separation", "Participation"} <= result.assumptions.keys()
    assert result.rows[0].settings.items() >= {"buffers": 4, "min_separation": 300, "rounds": 1280}.items()
    assert "epsilon = 3.458" in statement.write(result)


@pytest.mark.parametrize("level", [PHONES, {"client_sizes": [500] * 9, "batch_size": 50, "fraction": 0.3}])
def test_a_separation_alone_is_a_cap(level):
    run = level | {"rounds": 10, "sigma": 2}
    spaced = dpcalc.federated(**run, min_separation=3).epsilon
    assert spaced == dpcalc.federated(**run, max_participations=4).epsilon < dpcalc.federated(**run).epsilon


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"client_sampling": "uniform"}, "no proven amplification"),
        ({"client_sampling": "poisson", "fixed_denominator": True}, "no proven amplification"),
        ({"count_sigma": 10}, "one clip norm"),
        ({"adjacency": "add-remove"}, "zero-out or replace"),
        ({"level": "record", "batch_size": 5}, "`coefficients` matters only at `level` client"),
        ({"rounds": 2_000_000}, "limit with correlated noise"),
        (BLT, "Give either"),
        ({"clients_per_round": None}, "cannot fill"),
        ({"max_participations": 3}, "cannot fill"),
    ],
)
def test_what_has_no_proof_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        dpcalc.federated(**SMALL | change, sigma=8)


@pytest.mark.parametrize("beside", [[], [{"mechanism": "federated", "sigma": 50} | GBOARD]])
@pytest.mark.parametrize(
    "stage",
    [
        {"q": 0.01, "sigma": 50, "steps": 1, "sampling": "poisson"},
        GOOGLE | {"sigma": 50, "steps": 10, "min_separation": 5},
        {"mechanism": "federated", "client_sizes": [500], "batch_size": 5, "sigma": 50, "rounds": 1}
        | {"sampling": "poisson", "local_steps": 1},
        {"accountant": "saved.json"},
    ],
)
def test_a_plan_for_clients_takes_no_stage_for_records(stage, beside, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    accountant = dpcalc.Accountant()
    accountant.record(mechanism="gaussian", sigma=50, covers_unit=True)
    accountant.save("saved.json")
    with pytest.raises(InputError, match="protects a record"):
        dpcalc.check({"budget": {"epsilon": 9, "delta": 1e-10, "level": "client"}, "stage": [stage, *beside]})
