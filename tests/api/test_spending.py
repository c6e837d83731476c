"""`epsilon` and `delta` as a user calls them. The accountant's own tests are in tests/accounting."""

import dataclasses
import math

import mpmath
import numpy as np
import pytest

import dpcalc

ABADI = {"q": 0.01, "sigma": 4, "epochs": 100}
ABADI_EPSILON = 0.94687  # By a numerical inverse Laplace transform, to five decimals.
MNIST = {"dataset_size": 60000, "batch_size": 256, "sigma": 1.1, "epochs": 60}


def gaussian_delta(mu, epsilon):
    """Balle and Wang (2018), Theorem 8."""
    with mpmath.workdps(50):
        mu = mpmath.mpf(mu)
        return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


def warnings(result):
    return " ".join(note for note in result.notes if note.startswith("Warning:"))


def test_the_result_holds_the_answer_and_its_assumptions():
    result = dpcalc.epsilon(**ABADI)
    assert result.epsilon_lower - 5e-6 <= ABADI_EPSILON <= result.epsilon + 5e-6
    assert (result.q, result.sigma, result.steps, result.epochs, result.delta) == (0.01, 4, 10_000, 100, 1e-5)
    assert (result.method, result.sampling, result.adjacency) == ("pld", "poisson", "add-remove")
    assert (result.batch_size, result.passed, result.notes) == (None, None, ())
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.epsilon = 0


def test_numpy_and_text_give_the_same_result():
    result = dpcalc.epsilon(sample_rate=np.float32(0.01), noise_multiplier="4", epochs=np.int64(100))
    assert result == dpcalc.epsilon(**ABADI)
    assert type(result.epsilon) is type(result.epsilon_lower) is float


@pytest.mark.parametrize(
    ("options", "mu"),
    [
        ({}, math.sqrt(60) / 1.1),
        ({"adjacency": "replace"}, 2 * math.sqrt(60) / 1.1),
        ({"group_size": 3}, 3 * math.sqrt(60) / 1.1),
        ({"epochs": None, "steps": 14063}, math.sqrt(61) / 1.1),
    ],
)
def test_a_poisson_answer_shows_the_shuffled_one(options, mu):
    shuffled = dpcalc.epsilon(**MNIST | options, sampling="shuffle")
    assert float(gaussian_delta(mu, shuffled.epsilon)) == pytest.approx(1e-5, rel=1e-6)
    assert shuffled.epsilon_if_shuffled is None
    assert dpcalc.epsilon(**MNIST | options).epsilon_if_shuffled == pytest.approx(shuffled.epsilon)


def test_delta_encloses_the_closed_form():
    result = dpcalc.delta(q=1, sigma=10, steps=100, epsilon=3)
    assert result.delta_lower <= gaussian_delta(1, 3) <= result.delta <= result.delta_lower * 1.001
    assert (result.epsilon, result.epsilon_lower) == (3, None)


def test_delta_inverts_epsilon():
    result = dpcalc.delta(**ABADI, epsilon=ABADI_EPSILON)
    assert result.delta == pytest.approx(1e-5, rel=0.02)
    assert result.delta_if_shuffled == pytest.approx(float(gaussian_delta(2.5, ABADI_EPSILON)))


@pytest.mark.parametrize(("sigma", "epsilon", "delta"), [(0, 1, 1), (4, 1e6, 0)])
def test_delta_at_the_ends(sigma, epsilon, delta):
    assert dpcalc.delta(q=1, sigma=sigma, steps=10, epsilon=epsilon).delta == pytest.approx(delta)


def test_no_noise_and_no_loss():
    assert dpcalc.epsilon(**ABADI | {"sigma": 0}).epsilon == math.inf
    assert dpcalc.epsilon(q=0.01, sigma=5, steps=100, delta=0.1).epsilon == 0


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (MNIST | {"delta": 1 / 60000}, "1/60,000"),
        (ABADI | {"delta": 0.01}, "1/100"),
        (ABADI | {"sigma": 0.4}, "next to nothing"),
        (ABADI | {"sigma": 0}, "no privacy"),
    ],
)
def test_warnings(options, warning):
    assert warning in warnings(dpcalc.epsilon(**options))


def test_another_method():
    result = dpcalc.epsilon(**ABADI, method="RDP")
    assert (result.method, result.kind, round(result.epsilon, 3)) == ("rdp", "bound", 1.035)


def test_the_gate_looks_closer_before_it_fails():
    assert dpcalc.epsilon(**ABADI, max_epsilon=1).passed is True
    assert dpcalc.epsilon(**ABADI, max_epsilon=ABADI_EPSILON + 1e-5).passed is True
    assert dpcalc.epsilon(**ABADI, max_epsilon=ABADI_EPSILON - 1e-5).passed is False
    assert dpcalc.epsilon(**ABADI, max_epsilon=0).passed is False
    assert dpcalc.epsilon(**ABADI | {"sigma": 0}, max_epsilon=1e20).passed is False


def test_the_gate_goes_by_the_upper_bound_under_shuffling():
    assert dpcalc.epsilon(**MNIST, sampling="poisson", max_epsilon=8).passed is True
    assert dpcalc.epsilon(**MNIST, sampling="shuffle", max_epsilon=50).passed is False


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("epsilon", MNIST | {"max_epsilon": 3}, "Give `sampling`"),
        ("epsilon", ABADI | {"max_epsilon": 3, "method": "dp-accounting"}, "cannot decide"),
        ("epsilon", ABADI | {"max_epsilon": math.nan}, "`max_epsilon` must be a finite"),
        ("epsilon", ABADI | {"max_epsilion": 3}, "Did you mean `max_epsilon`"),
        ("epsilon", ABADI | {"method": "gdp-clt"}, "`method` must be"),
        ("delta", ABADI, "Give `epsilon`"),
        ("delta", ABADI | {"epsilon": -1}, "`epsilon` must be"),
        ("delta", ABADI | {"epsilon": 1, "delta": 1e-5}, "`delta` does not apply"),
    ],
)
def test_bad_input(function, options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        getattr(dpcalc, function)(**options)
