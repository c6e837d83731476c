"""Runs of many stages, against dp-accounting on a fine grid and against closed forms."""

import math
import random
import re

import mpmath
import pytest
from dp_accounting.pld import common
from dp_accounting.pld import privacy_loss_distribution as pld

import dpcalc
from dpcalc import InputError, UnreachableError

GRID = {"value_discretization_interval": 2e-4}
PCA = {"name": "pca", "mechanism": "gaussian", "sigma": 7}
TRAINING = {"q": 0.01, "sigma": 4, "epochs": 100}
COUNTS = {"mechanism": "laplace", "scale": 5, "repeat": 3}
STATED = {"mechanism": "epsilon-delta", "epsilon": 0.3, "delta": 1e-7, "repeat": 4}
SCHEDULE = [{"q": q, "sigma": sigma, "steps": 200} for q, sigma in [(0.01, 3), (0.02, 2), (0.04, 1.5)]]


def their_pld(stage):
    match stage.get("mechanism"):
        case "laplace":
            one = pld.from_laplace_mechanism(stage["scale"], **GRID)
        case "epsilon-delta":
            stated = common.DifferentialPrivacyParameters(stage["epsilon"], stage["delta"])
            one = pld.from_privacy_parameters(stated, **GRID)
        case _:
            one = pld.from_gaussian_mechanism(stage["sigma"], sampling_prob=stage.get("q", 1), **GRID)
    return one.self_compose(stage.get("steps", 1) * stage.get("repeat", 1))


def gaussian_delta(mu, epsilon):
    return float(
        mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
    )


@pytest.mark.parametrize(
    "stages",
    [
        SCHEDULE,
        [PCA],
        [COUNTS],
        [STATED],
        [COUNTS, STATED],
        [PCA, COUNTS, STATED, SCHEDULE[0] | {"repeat": 2}],
    ],
)
def test_stages_agree_with_dp_accounting(stages):
    theirs = their_pld(stages[0])
    for stage in stages[1:]:
        theirs = theirs.compose(their_pld(stage))
    epsilon = theirs.get_epsilon_for_delta(1e-5)
    ours = dpcalc.epsilon(stages=stages, delta=1e-5)
    assert ours.epsilon_lower <= epsilon * (1 + 1e-9)
    assert ours.epsilon == pytest.approx(epsilon, rel=1e-3)
    half = dpcalc.delta(stages=stages, epsilon=epsilon / 2)
    assert half.delta == pytest.approx(theirs.get_delta_for_epsilon(epsilon / 2), rel=2e-3)


def test_gaussian_releases_and_shuffled_epochs_are_one_gaussian():
    stages = [PCA | {"repeat": 2}, {"q": 0.1, "sigma": 5, "epochs": 3, "sampling": "shuffle", "repeat": 2}]
    spent = dpcalc.delta(stages=stages, epsilon=1)
    exact = gaussian_delta(math.sqrt(2 / 49 + 6 / 25), 1)
    assert exact <= spent.delta <= exact * (1 + 1e-9)
    assert (spent.adjacency, spent.sampling, spent.steps, spent.sigma) == ("zero-out", "shuffle", 60, None)


def test_zcdp_covers_randomised_response_which_a_gaussian_does_not():
    rho = math.tanh(0.5)  # Of randomised response at epsilon 1, and also its advantage.
    assert gaussian_delta(math.sqrt(2 * rho), 0) == pytest.approx(0.369, abs=1e-3)
    assert dpcalc.delta(stages=[{"mechanism": "zcdp", "rho": rho}], epsilon=0).delta >= rho


@pytest.mark.parametrize("others", [[], [PCA]])
def test_zcdp_lies_between_its_gaussian_and_the_conversion_from_rdp(others):
    rho = 0.2 + len(others) / 98
    spent = dpcalc.epsilon(stages=[{"mechanism": "zcdp", "rho": 0.1, "repeat": 2}, *others], delta=1e-6)
    orders = (1 + step / 100 for step in range(1, 3000))
    converted = min(a * rho + math.log1p(-1 / a) - math.log(1e-6 * a) / (a - 1) for a in orders)
    assert converted * (0.98 if others else 0.999) <= spent.epsilon <= converted * (1 + 1e-6)
    assert gaussian_delta(math.sqrt(2 * rho), spent.epsilon) <= 1e-6
    assert spent.epsilon_lower is None


def test_one_stage_is_the_same_as_its_keywords():
    assert dpcalc.epsilon(stages=[TRAINING]) == dpcalc.epsilon(**TRAINING)
    assert dpcalc.epsilon(stages=iter([TRAINING]), group_size=2) == dpcalc.epsilon(**TRAINING, group_size=2)


def test_order_is_immaterial_and_one_more_stage_never_helps():
    rng = random.Random(0)
    for _ in range(5):
        stages = rng.sample([PCA, COUNTS, STATED, {"mechanism": "zcdp", "rho": 0.01}, *SCHEDULE], 4)
        spent = dpcalc.epsilon(stages=stages).epsilon
        assert dpcalc.epsilon(stages=stages[::-1]).epsilon == pytest.approx(spent, rel=1e-3)
        assert dpcalc.epsilon(stages=stages[1:]).epsilon < spent


def test_stated_deltas_that_use_up_delta_are_named():
    spent = dpcalc.epsilon(stages=[STATED | {"delta": 1e-5}])
    assert spent.epsilon == math.inf
    assert "own deltas add up to 4e-5" in spent.notes[0]


def test_a_gate_needs_each_sampler():
    stages = [PCA, {"dataset_size": 1000, "batch_size": 10, "sigma": 4, "epochs": 1}]
    with pytest.raises(InputError, match="Give `sampling`"):
        dpcalc.epsilon(stages=stages, max_epsilon=1)
    assert [dpcalc.epsilon(stages=[PCA, TRAINING], max_epsilon=x).passed for x in (1, 1.2)] == [False, True]


@pytest.mark.parametrize(
    "unknown",
    [
        {"q": 0.02, "epochs": 10, "repeat": 3},
        {"mechanism": "gaussian"},
        {"q": 0.1, "epochs": 4, "sampling": "shuffle"},
    ],
)
def test_the_least_sigma_for_one_stage(unknown):
    solved = dpcalc.sigma(stages=[COUNTS, unknown, TRAINING], epsilon=2)
    at, below = (
        dpcalc.epsilon(stages=[COUNTS, unknown | {"sigma": solved.sigma * factor}, TRAINING]).epsilon
        for factor in (1, 0.995)
    )
    assert solved.epsilon == at <= 2 < below


def test_a_solved_gaussian_is_the_closed_form():
    solved = dpcalc.sigma(stages=[PCA, {"mechanism": "gaussian", "repeat": 4}], mu=0.5)
    exact = 2 / math.sqrt(0.25 - 1 / 49)
    assert exact <= solved.sigma <= exact * 1.001


def test_the_longest_stage():
    unknown = {"q": 0.01, "sigma": 2, "repeat": 2}
    solved = dpcalc.epochs(stages=[PCA, unknown], epsilon=1)
    assert dpcalc.epsilon(stages=[PCA, unknown | {"epochs": solved.epochs}]).epsilon <= 1
    assert dpcalc.epsilon(stages=[PCA, unknown | {"steps": solved.steps + 2}]).epsilon > 1


@pytest.mark.parametrize(("solve", "unknown"), [(dpcalc.sigma, {"epochs": 1}), (dpcalc.epochs, {"sigma": 1})])
def test_solving_says_when_the_others_spend_the_budget(solve, unknown):
    with pytest.raises(UnreachableError, match=r"Stage 2 .* the other stages already spend 0\.50"):
        solve(stages=[PCA, {"q": 0.01, **unknown}], epsilon=0.4)


def test_solving_needs_exactly_one_unknown():
    with pytest.raises(InputError, match="No stage leaves it out"):
        dpcalc.sigma(stages=[PCA, COUNTS], epsilon=3)
    with pytest.raises(InputError, match="Stage 1 and Stage 3 both leave it out"):
        dpcalc.epochs(stages=[{"q": 0.1, "sigma": 1}, PCA, {"q": 0.1, "sigma": 2}], epsilon=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": []}, "There are no stages"),
        ({"stages": TRAINING}, "must be a list of stages"),
        ({"stages": [PCA, 3]}, "Stage 2 must be a dictionary"),
        ({"stages": [PCA] * 10_001}, "more than 10,000 stages"),
        ({"stages": [TRAINING | {"repeat": 1e6}]}, "10,000,000,000 steps with their repeats"),
        ({"stages": [TRAINING], "q": 0.1}, "`q` cannot stand beside `stages`"),
        ({"stages": [PCA | {"sigma": math.nan}]}, "Stage 'pca': `sigma` must be a finite number"),
        ({"stages": [PCA | {"repeat": 0}]}, "`repeat` must be from 1"),
        ({"stages": [PCA | {"repeat": True}]}, "`repeat` must be a number"),
        ({"stages": [PCA | {"name": 3}]}, "`name` must be text"),
        ({"stages": [PCA | {"mechanism": "gauss"}]}, "Did you mean gaussian?"),
        ({"stages": [PCA | {"sigm": 1}]}, "Did you mean `sigma`?"),
        ({"stages": [{"scale": 1}]}, "key of `mechanism` laplace"),
        ({"stages": [TRAINING | {"delta": 1e-5}]}, "`delta` is given once"),
        ({"stages": [{"mechanism": "epsilon-delta", "epsilon": 1}]}, "Give `delta`"),
        ({"stages": [TRAINING, TRAINING | {"sampling": "fixed"}]}, "no usual adjacency in common"),
        ({"stages": [TRAINING | {"sampling": "shuffle"}], "adjacency": "add-remove"}, "no valid analysis"),
        ({"stages": [COUNTS], "method": "strong"}, "covers only DP-SGD and Gaussian noise"),
    ],
)
def test_bad_stages_are_refused(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        dpcalc.epsilon(**options)


def test_gdp_of_stages():
    assert dpcalc.gdp(stages=[PCA | {"repeat": 4}]).mu == pytest.approx(2 / 7)
    both = dpcalc.gdp(stages=[PCA, TRAINING])
    assert both.mu == pytest.approx(math.hypot(1 / 7, dpcalc.gdp(**TRAINING).mu), rel=0.01)
    assert both.epsilon == dpcalc.epsilon(stages=[PCA, TRAINING]).epsilon <= both.epsilon_from_mu
    response = {"mechanism": "epsilon-delta", "epsilon": 1, "delta": 0}
    assert dpcalc.gdp(stages=[response]).advantage == pytest.approx(math.tanh(0.5), rel=1e-3)
    assert dpcalc.gdp(stages=[response | {"delta": 1e-7}]).mu == math.inf
