"""The dp-ftrl stage, against dense matrices, brute force and Google's published figures."""

import itertools
import json
import math

import mpmath
import numpy as np
import pytest
from scipy.linalg import toeplitz

import dpcalc
from dpcalc.report import statement
from dpcalc.runs.toeplitz import Blt, sensitivity

# From google-parfait/federated-compute.
GOOGLE = {
    "mechanism": "dp-ftrl",
    "buffer_decays": [0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778],
    "output_scales": [0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734],
}
FIXED = {
    "mechanism": "dp-ftrl",
    "coefficients": [1, 0.5, 0.375],
    "sigma": 5,
    "steps": 40,
    "min_separation": 2,
}
CYCLIC = {
    "mechanism": "dp-ftrl",
    "coefficients": [4, -3],
    "sampling": "cyclic",
    "dataset_size": 1000,
    "batch_size": 10,
    "sigma": 10,
    "steps": 200,
}


def without(stage, *keys):
    return {key: value for key, value in stage.items() if key not in keys}


def brute_force(column, steps, separation, participations):
    """The largest norm over every pattern of steps, with every choice of signs."""
    matrix = np.tril(toeplitz(np.append(column, np.zeros(steps))[:steps]))
    return max(
        np.linalg.norm(matrix[:, pattern] @ signs)
        for count in range(1, participations + 1)
        for pattern in itertools.combinations(range(steps), count)
        if all(np.diff(pattern) >= separation)
        for signs in itertools.product([1, -1], repeat=count)
    )


def test_sensitivity_is_that_of_the_worst_pattern_or_is_not_called_attained():
    rng, exact = np.random.default_rng(0), 0
    for trial in range(150):
        steps, separation, participations = (int(rng.integers(1, most)) for most in (10, 5, 5))
        column = rng.normal(size=rng.integers(1, 12))
        column = [column, abs(column), np.sort(abs(column))[::-1]][trial % 3]
        norm, attained = sensitivity(tuple(column.tolist()), steps, separation, participations)
        truth = brute_force(column, steps, separation, participations)
        assert norm >= truth * (1 - 1e-14)
        assert attained or trial % 3 < 2
        if attained:
            exact += 1
            assert float(norm) == pytest.approx(truth, rel=1e-14)
    assert 50 < exact < 150


@pytest.mark.parametrize("scales", [(0.1, 0.3, 0.2), (0.9, 0.8, 0.0)])
def test_a_blt_is_rounded_up_and_no_more(scales):
    decays = (1.0, 0.7, 0.0)
    with mpmath.workdps(60):
        column = [1] + [mpmath.fdot(scales, [mpmath.mpf(d) ** j for d in decays]) for j in range(49)]
        sums = [sum(column[row - start] for start in (0, 7, 14) if start <= row) for row in range(50)]
        norm, attained = sensitivity(Blt(decays=decays, scales=scales), 50, 7, 3)
        excess = mpmath.mpf(norm.numerator) / norm.denominator - mpmath.norm(sums)
    assert attained == (sum(scales) <= 1)
    assert 0 <= excess < (1e-30 if attained else 1)


def test_googles_figures():
    stage = GOOGLE | {"sigma": 1, "steps": 100, "min_separation": 50, "participations": 2}
    assert dpcalc.gdp([stage]).mu ** 2 / 2 == pytest.approx(3.17226586, abs=1e-8)
    stage = GOOGLE | {"sigma": 7.379, "steps": 1280, "min_separation": 300, "participations": 4}
    result = dpcalc.epsilon([stage], delta=1e-10)
    assert result.epsilon == pytest.approx(3.4583, abs=1e-4)
    assert result.epsilon_lower == pytest.approx(result.epsilon)
    assert (result.adjacency, result.sampling, result.steps) == ("zero-out", "fixed-order", 1280)


def test_one_coefficient_is_dp_sgd_in_a_fixed_order():
    plain = dpcalc.epsilon(q=0.1, sigma=5, epochs=4, sampling="shuffle").epsilon
    stage = FIXED | {"coefficients": [1], "min_separation": 10}
    assert dpcalc.epsilon([stage]).epsilon == pytest.approx(plain)


def test_groups_replacement_and_repeats_scale_mu():
    mu = dpcalc.gdp([FIXED]).mu
    assert dpcalc.gdp([FIXED], group_size=3, adjacency="replace").mu == pytest.approx(6 * mu)
    assert dpcalc.gdp([FIXED | {"repeat": 4}]).mu == pytest.approx(2 * mu)


@pytest.mark.parametrize("options", [{}, {"adjacency": "replace"}, {"method": "rdp"}])
def test_cyclic_sampling_is_dp_sgd_on_one_part(options):
    result = dpcalc.epsilon([CYCLIC], **options)
    assert result.epsilon == dpcalc.epsilon(q=0.02, sigma=2, steps=100, **options).epsilon
    assert (result.q, result.sigma, result.steps, result.epsilon_if_shuffled) == (0.01, 10, 200, None)


def test_uneven_parts_are_charged_at_the_smallest_and_get_no_lower_bound():
    result = dpcalc.epsilon([CYCLIC | {"dataset_size": 101, "steps": 201}])
    assert result.epsilon == pytest.approx(dpcalc.epsilon(q=0.2, sigma=2, steps=101).epsilon)
    assert result.epsilon_lower is None
    assert dpcalc.epsilon([FIXED | {"coefficients": [1, -1, 1]}]).epsilon_lower is None


@pytest.mark.parametrize("stage", [FIXED, CYCLIC, without(FIXED, "coefficients") | GOOGLE])
def test_the_solvers_just_meet_the_target(stage):
    sigma = dpcalc.sigma([without(stage, "sigma")], epsilon=2).sigma
    assert 1.99 < dpcalc.epsilon([stage | {"sigma": sigma}]).epsilon <= 2
    steps = dpcalc.epochs([without(stage, "steps")], epsilon=2).steps
    at, after = (dpcalc.epsilon([stage | {"steps": count}]).epsilon for count in (steps, steps + 1))
    assert at <= 2 < after


def test_the_accountant_keeps_it_and_a_plan_states_it(tmp_path):
    accountant = dpcalc.Accountant()
    accountant.record(**CYCLIC)
    accountant.record(mechanism="gaussian", sigma=9)
    with pytest.raises(dpcalc.InputError, match="adjacency"):
        accountant.step(sigma=1, dataset_size=100, batch_size=10, sampling="fixed")
    accountant.save(tmp_path / "state.json")
    spent = dpcalc.epsilon([CYCLIC, {"mechanism": "gaussian", "sigma": 9}]).epsilon
    assert (dpcalc.Accountant.load(tmp_path / "state.json").epsilon(), accountant.steps) == (spent, 200)
    budget = {"epsilon": 9, "delta": 1e-5}
    stated = dpcalc.statement({"budget": budget, "stage": [{"accountant": str(tmp_path / "state.json")}]})
    assert stated.epsilon == pytest.approx(spent)
    assert "Toeplitz" in statement.write(stated)


@pytest.mark.parametrize(
    ("setting", "passes"), [({}, True), ({"noise_multiplier": 1}, False), ({"epochs": 21}, False)]
)
def test_a_config_that_contradicts_it_fails_the_gate(tmp_path, setting, passes):
    (config := tmp_path / "train.json").write_text(json.dumps({"column": FIXED["coefficients"], **setting}))
    stage = FIXED | {"coefficients": {"file": str(config), "key": "column"}}
    assert dpcalc.check({"budget": {"epsilon": 9, "delta": 1e-5}, "stage": [stage]}).passed == passes


def test_no_noise_has_no_guarantee():
    assert math.isinf(dpcalc.epsilon([FIXED | {"sigma": 0}]).epsilon)
    assert math.isinf(dpcalc.epsilon([CYCLIC | {"sigma": 0.1}]).epsilon)


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        (FIXED, {"adjacency": "add-remove"}, "moves the others"),
        (CYCLIC, {"group_size": 2}, "different parts"),
        (FIXED | GOOGLE, {}, "either `coefficients`"),
        (without(FIXED, "coefficients"), {}, "either `coefficients`"),
        (without(FIXED, "coefficients") | {"buffer_decays": [0.5]}, {}, "one of each"),
        (without(CYCLIC, "coefficients") | GOOGLE, {}, "no last band"),
        (without(FIXED, "min_separation"), {}, "how often"),
        (without(CYCLIC, "sampling"), {}, "needs `sampling` cyclic"),
        (without(CYCLIC, "dataset_size"), {}, "needs `dataset_size`"),
        (CYCLIC | {"participations": 3}, {}, "for a fixed order"),
        (CYCLIC | {"batch_size": 501}, {}, "cannot fill"),
        (FIXED | {"coefficients": [0, 1]}, {}, "diagonal"),
        (FIXED | {"coefficients": [1, math.nan]}, {}, "coefficients"),
        (FIXED | {"steps": 10**7}, {}, "steps"),
    ],
)
def test_refusals(stage, options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.epsilon([stage], **options)
