"""Balls-in-bins against closed forms, quadrature, exact moments and figures from another method."""

import math
import random

import mpmath
import numpy as np
import pytest

import dpcalc
from dpcalc.accounting.pairs.bins import BinsPair
from dpcalc.accounting.pld import query, search

# sigma, batches, epochs, delta, epsilon and its relative error. They come from sums on ever finer geometric
# grids, with no bands and no lower bound, and share no code with the package.
REFERENCE = [
    (1, 100, 1, 1e-05, 0.6209462, 0.0001),
    (1, 1000, 1, 1e-06, 0.1717335, 0.0006),
    (1.1, 235, 60, 1e-05, 2.334914, 9e-05),
    (4, 100, 100, 1e-05, 0.9423689, 4e-05),
    (0.5, 1000, 1, 1e-06, 4.106005, 2e-05),
    (1, 2, 1, 1e-05, 3.69739, 2e-05),
    (1.39, 9, 20, 0.0001, 4.818607, 2e-05),
    (1.05, 6, 7, 1e-05, 6.014453, 2e-05),
    (6.98, 323, 15, 0.0001, 0.07310154, 7e-05),
    (2.54, 8, 7, 1e-08, 2.039428, 2e-05),
    (0.78, 208, 2, 0.0001, 0.8146593, 0.0003),
    (2.17, 155, 36, 1e-07, 1.104257, 2e-05),
    (3.67, 18, 14, 1e-08, 1.264434, 3e-05),
    (7.6, 7, 7, 1e-06, 0.5345263, 3e-05),
    (4.35, 211, 56, 1e-06, 0.4823769, 2e-05),
    (0.72, 6, 3, 0.0001, 6.559844, 2e-05),
    (1.25, 52, 22, 0.0001, 2.174198, 5e-05),
    (0.7, 896, 2, 1e-05, 0.7734779, 7e-05),
    (1.92, 177, 58, 1e-07, 1.537852, 2e-05),
    (3.52, 50, 3, 0.0001, 0.1876585, 0.0003),
    (5.17, 12, 4, 1e-05, 0.3880596, 0.0002),
    (3.59, 137, 17, 0.0001, 0.276121, 8e-05),
    (1.66, 58, 2, 1e-07, 0.5716047, 0.0004),
    (0.8, 259, 2, 1e-08, 2.188748, 4e-05),
    (0.72, 14, 6, 1e-06, 8.992291, 2e-05),
]


def spent(sigma, batches, epochs, delta, sampling="balls-in-bins", **more):
    return dpcalc.epsilon(
        sigma=sigma, q=f"1/{batches}", epochs=epochs, delta=delta, sampling=sampling, **more
    )


def delta_of_two_batches(shift, epsilon, backward):
    """Given one batch's lognormal, the mean over the other is a Black-Scholes price."""
    with mpmath.workdps(30):
        shift, ratio = mpmath.mpf(shift), mpmath.exp(epsilon)
        strike = 2 / ratio if backward else 2 * ratio
        kink = mpmath.log(strike) / shift + shift / 2

        def given(z):
            left = strike - mpmath.exp(shift * z - shift**2 / 2)
            if left <= 0:
                return 0 if backward else mpmath.npdf(z) * (1 - left) / 2
            d = mpmath.log(left) / shift + shift / 2
            if backward:
                return mpmath.npdf(z) * ratio * (left * mpmath.ncdf(d) - mpmath.ncdf(d - shift)) / 2
            return mpmath.npdf(z) * (mpmath.ncdf(shift - d) - left * mpmath.ncdf(-d)) / 2

        near = [kink + gap for gap in (-4, -1, -0.1, 0, 1)]
        return float(mpmath.quad(given, sorted([*near, *mpmath.linspace(-16, 16 + shift, 9)])))


@pytest.mark.parametrize(("sigma", "batches", "epochs", "delta", "truth", "error"), REFERENCE)
def test_reference_figures_are_enclosed(sigma, batches, epochs, delta, truth, error):
    found = spent(sigma, batches, epochs, delta)
    assert found.epsilon_lower <= truth * (1 + error)
    assert truth * (1 - error) <= found.epsilon <= found.epsilon_lower * 1.0005


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("shift", "epsilon"), [(0.05, 0.1), (0.3, 1.2), (1, 0), (1, 3.7), (3, 14), (8, 40)])
def test_two_batches_enclose_the_quadrature_on_any_grid(shift, epsilon, backward):
    truth = delta_of_two_batches(shift, epsilon, backward)
    pair = BinsPair(batches=2, shift=shift, backward=backward)
    # The shortest range cuts the losses off under epsilon, and the longest is fine enough to be tight.
    for low, high, count in (-0.1, 0.05, 3), (-3, 3, 8), (-3, 3, 40), (-6, 12 + shift, 7000):
        upper, lower = pair.enclose(np.linspace(low, high, count) * shift)
        above, below = query.delta_above(upper, epsilon), query.delta_below(lower, epsilon)
        assert below <= truth <= above
    assert above <= below * 1.002


@pytest.mark.parametrize(("sigma", "epochs", "delta"), [(0.1, 1, 1e-30), (1, 7, 1e-5), (1e3, 1000, 1e-9)])
def test_one_batch_is_the_gaussian_mechanism(sigma, epochs, delta):
    found = search.epsilon([(BinsPair(batches=1, shift=1 / sigma), epochs)], delta, 5e-4)
    truth = spent(sigma, 1, epochs, delta)
    assert truth.epsilon == spent(sigma, 1, epochs, delta, "poisson").epsilon
    assert found.lower <= truth.epsilon_lower <= truth.epsilon <= found.upper <= found.lower * 1.0005


@pytest.mark.parametrize(("batches", "shift"), [(3, 0.5), (235, 1), (999_999, 1), (10**6, 0.1)])
def test_exact_moments_of_the_ratio_are_enclosed(batches, shift):
    variance = math.expm1(shift**2) / batches
    third = (math.exp(3 * shift**2) - 3 * math.exp(shift**2) + 2) / batches**2
    unit = np.sinh(np.arange(-2.7, 12, 0.02)) * math.sqrt(variance)
    upper, lower = BinsPair(batches=batches, shift=shift).enclose(unit[unit < 15])
    for power, truth in (1, 1 + variance), (2, 1 + 3 * variance + third):
        above, below = (float(side.mass @ np.exp(power * side.loss)) for side in (upper, lower))
        assert below <= truth <= above <= below + 0.002 * variance + 1e-11 * batches


def test_random_runs_over_the_limits_are_tight_and_ordered():
    draw = random.Random(7)
    for _ in range(25):
        sigma = math.exp(draw.uniform(math.log(0.05), math.log(draw.choice([2, 30, 1e6]))))
        batches = max(2, round(10 ** draw.uniform(0, draw.choice([1, 3, 6]))))
        epochs, delta = round(10 ** draw.uniform(0, draw.choice([0, 2]))), 10 ** -draw.uniform(3, 30)
        found = spent(sigma, batches, epochs, delta)
        assert found.epsilon_lower <= found.epsilon <= found.epsilon_lower * 1.001
        # Telling the attacker the batch can only help, and adding up each epoch's batches can only hurt.
        assert found.epsilon <= spent(sigma, 1, epochs, delta).epsilon * 1.0005
        summed = dpcalc.epsilon(sigma=min(sigma * math.sqrt(batches), 1e6), q=1, steps=epochs, delta=delta)
        assert summed.epsilon_lower <= found.epsilon or summed.sigma == 1e6


@pytest.mark.parametrize("sigma", [0.05, 0.1])
def test_the_least_noise_in_the_fewest_batches_is_resolved_in_both_orders(sigma):
    found = spent(sigma, 2, 1, 1e-30)
    assert found.epsilon <= found.epsilon_lower * 1.0005


def test_an_epoch_has_whole_batches_and_counts_once_begun():
    run = {"sampling": "balls-in-bins", "sigma": 1.1, "dataset_size": 60000, "batch_size": 256}
    whole, begun = dpcalc.epsilon(**run, epochs=3), dpcalc.epsilon(**run, steps=471)
    assert (whole.steps, whole.batch_size, whole.q) == (705, 256, 1 / 235)
    assert begun.epsilon == whole.epsilon == dpcalc.epsilon(**run, epochs=2.1).epsilon
    assert begun.epsilon_lower is None
    assert dpcalc.epsilon(**run, steps=470).epsilon < whole.epsilon


@pytest.mark.parametrize(("q", "batches"), [("256/60000", 235), (256 / 60000, 235), (1 / 3, 3), (0.33, 3)])
def test_a_rounded_rate_never_adds_a_batch(q, batches):
    assert dpcalc.epsilon(sampling="balls-in-bins", sigma=2, q=q, epochs=1).steps == batches


@pytest.mark.parametrize("unit", [{"adjacency": "replace"}, {"adjacency": "zero-out", "group_size": 3}])
def test_a_group_or_a_replacement_is_charged_as_shuffling(unit):
    found = spent(4, 100, 5, 1e-5, **unit)
    assert found.epsilon == spent(4, 100, 5, 1e-5, "shuffle", **unit).epsilon
    assert found.epsilon_lower is None
    assert "charged as shuffling" in found.notes[0]


def test_each_solver_finds_the_last_value_that_fits():
    run = {"sampling": "balls-in-bins", "dataset_size": 6000, "batch_size": 256, "sigma": 2, "epochs": 10}
    for name, further in (
        ("sigma", lambda x: x * 0.998),
        ("epochs", lambda x: x + 1),
        ("batch_size", lambda x: x + 1),
    ):
        others = {key: value for key, value in run.items() if key != name}
        value = getattr(getattr(dpcalc, name)(epsilon=1, **others), name)
        fits, over = (dpcalc.epsilon(**others, **{name: each}).epsilon for each in (value, further(value)))
        assert fits <= 1 < over


def test_a_live_accountant_and_its_saved_state_count_epochs():
    accountant, restored = dpcalc.Accountant(), dpcalc.Accountant()
    for _ in range(60):
        accountant.record(sampling="balls-in-bins", dataset_size=60000, batch_size=256, sigma=1.1, epochs=1)
    restored.load_state_dict(accountant.state_dict())
    assert restored.epsilon(1e-5) == accountant.epsilon(1e-5) == spent(1.1, 235, 60, 1e-5).epsilon


def test_each_client_of_a_federation_has_its_own_batches():
    found = dpcalc.federated(
        client_sizes=[1000, 250], batch_size=64, rounds=5, sigma=2, sampling="balls-in-bins", delta=1e-5
    )
    assert found.epsilon == spent(2, 4, 5, 1e-5).epsilon
