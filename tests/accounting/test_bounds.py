"""The default accountant on whole runs: reference rows, peers, and properties over the stated range."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from dp_accounting import NeighboringRelation
from dp_accounting.pld import privacy_loss_distribution as google
from scipy import stats

from dpcalc.accounting import bounds
from dpcalc.accounting.renyi import rdp
from dpcalc.runs.releases import EpsilonDelta, Gaussian, Laplace, Mixture
from dpcalc.runs.run import Run
from tests.builders import changed, dp_sgd

ROWS = json.loads((Path(__file__).parents[1] / "data" / "epsilon.json").read_text())["rows"]
TOLERANCE = 5e-4
MNIST = dp_sgd(q=256 / 60_000, sigma=1.1, steps=14_063, passes=60, dataset_size=60_000)


def run_of(q, sigma, steps):
    return Run(stages=(dp_sgd(q=q, sigma=sigma, steps=steps, passes=1),))


def mnist(adjacency="add-remove", group_size=1, **changes):
    return Run(stages=(changed(MNIST, **changes),), adjacency=adjacency, group_size=group_size)


def draw(seed):
    """A question anywhere inside the limits, with their ends drawn often."""
    rng = random.Random(seed)

    def pick(low, high):
        return rng.choice([low, high]) if rng.random() < 0.1 else low * (high / low) ** rng.random()

    return pick(1e-9, 1), pick(0.05, rng.choice([5, 1e6])), round(pick(1, 1e9)), pick(1e-30, 0.1)


@pytest.mark.parametrize(
    "row", ROWS, ids=lambda row: f"{row['group']}-{row['q']}-{row['sigma']}-{row['delta']}"
)
@pytest.mark.usefixtures("either_engine")
def test_reference_rows(row):
    found = bounds.epsilon(run_of(row["q"], row["sigma"], row["steps"]), row["delta"], TOLERANCE)
    assert found.upper >= row["at_least"]
    assert found.lower <= row["at_most"]
    assert found.upper - found.lower <= TOLERANCE * found.upper
    assert found.converged


@pytest.mark.parametrize("row", [row for row in ROWS[::6] if row["at_least"]])
@pytest.mark.usefixtures("either_engine")
def test_delta_at_the_reference_epsilon(row):
    run = run_of(row["q"], row["sigma"], row["steps"])
    found = bounds.delta(run, row["at_least"], TOLERANCE)
    assert found.upper >= row["delta"]
    assert found.upper <= 1.01 * found.lower
    assert bounds.delta(run, row["at_most"], 0.01).lower <= row["delta"]


@pytest.mark.parametrize("seed", range(40))
def test_monotone_in_every_input_and_under_rdp(seed):
    q, sigma, steps, delta = draw(seed)
    found = bounds.epsilon(run_of(q, sigma, steps), delta, TOLERANCE)
    assert found.converged
    assert found.lower <= found.upper <= rdp.epsilon(run_of(q, sigma, steps), delta, TOLERANCE).upper
    for *worse, worse_delta in [
        (min(1.01 * q, 1), sigma, steps, delta),
        (q, max(0.99 * sigma, 0.05), steps, delta),
        (q, sigma, steps + 1, delta),
        (q, sigma, steps, delta / 2),
    ]:
        assert bounds.epsilon(run_of(*worse), worse_delta, TOLERANCE).upper >= found.lower


@pytest.mark.parametrize(
    ("q", "sigma", "steps", "delta"),
    [
        (0.0072530512, 0.05180198, 10_197, 8.4e-10),
        (3.13e-7, 0.05, 94_870_599, 2.02e-5),
        (1e-9, 0.07084, 538, 1e-30),
        (1.298e-9, 0.05, 2998, 1.93e-15),
        (8.864e-5, 0.89255, 36_141, 2.24e-16),
        (1.4e-6, 0.39, 10**9, 1e-5),
        (1e-8, 1e6, 10**9, 2.5e-12),
        (0.999, 1e6, 10**8, 2e-9),
    ],
)
@pytest.mark.usefixtures("either_engine")
def test_corners_with_lumps_or_tiny_losses_converge(q, sigma, steps, delta):
    found = bounds.epsilon(run_of(q, sigma, steps), delta, TOLERANCE)
    assert 0 < found.lower <= found.upper <= found.lower * (1 + TOLERANCE)


@pytest.mark.parametrize(
    ("run", "figure"),
    [
        (mnist(), 2.3817),
        (mnist("zero-out"), 2.3817),
        (mnist("replace"), 4.2214),
        (mnist("zero-out", sampling="shuffle"), 54.046),
        (mnist("replace", sampling="fixed"), 18.454),
        (mnist(sampling="fixed"), 14.718),
        (mnist(sampling="truncated", max_batch_size=320), 2.409),
        (mnist(sampling="truncated", max_batch_size=256), 10.280),
        (mnist(sampling="truncated", max_batch_size=60_000), 2.3817),
    ],
)
def test_the_usual_mnist_run_under_each_sampler(run, figure):
    assert bounds.epsilon(run, 1e-5, TOLERANCE).upper == pytest.approx(figure, rel=5e-4)


def google_either_order(q, sigma, width):
    """Symmetrised by hand, from dp-accounting's delta(epsilon) of one step at epsilon >= 0."""
    from dp_accounting.pld import pld_pmf, privacy_loss_mechanism

    step = privacy_loss_mechanism.GaussianPrivacyLoss(sigma, sensitivity=2, sampling_prob=q)
    knots = range(-8000, 8001)
    deltas = step.get_delta_for_epsilon([k * width for k in range(8001)])
    curve = [deltas[k] if k >= 0 else 1 - math.exp(k * width) * (1 - deltas[-k]) for k in knots]
    pmf = pld_pmf.create_pmf_pessimistic_connect_dots_fixed_gap(width, -8000, 8000, curve)
    return google.PrivacyLossDistribution(pmf)


@pytest.mark.parametrize(
    ("adjacency", "group_size", "changes", "theirs"),
    [
        (
            "replace",
            1,
            {},
            lambda: google.from_gaussian_mechanism(
                2, sampling_prob=0.05, neighboring_relation=NeighboringRelation.REPLACE_ONE
            ),
        ),
        (
            "add-remove",
            1,
            {"sampling": "fixed"},
            lambda: google.from_gaussian_mechanism(2, 2, sampling_prob=0.05),
        ),
        ("replace", 1, {"sampling": "fixed"}, lambda: google_either_order(0.05, 2, 1e-3)),
        (
            "add-remove",
            3,
            {},
            lambda: google.from_mixture_gaussian_mechanism(
                2,
                [0, 1, 2, 3],
                [math.comb(3, k) * 0.05**k * 0.95 ** (3 - k) for k in range(4)],
                value_discretization_interval=1e-3,
            ),
        ),
    ],
)
def test_each_sampler_agrees_with_dp_accounting(adjacency, group_size, changes, theirs):
    stage = dp_sgd(q=0.05, sigma=2, steps=200, passes=10, **changes)
    found = bounds.epsilon(Run(stages=(stage,), adjacency=adjacency, group_size=group_size), 1e-6, TOLERANCE)
    expected = theirs().self_compose(200).get_epsilon_for_delta(1e-6)
    assert expected * (1 - 5e-5) <= found.upper <= expected * (1 + TOLERANCE)


def test_truncation_agrees_with_its_two_cases_mixed_by_dp_accounting():
    size, q, cap = 2000, 0.05, 110
    # With one record more, batches are full more often and the record joins them more rarely.
    stage = dp_sgd(
        q=q, sigma=2, steps=200, passes=10, sampling="truncated", dataset_size=size, max_batch_size=cap
    )
    found = bounds.epsilon(Run(stages=(stage,)), 1e-6, TOLERANCE).upper
    for others in (size - 1, size):
        drawn = np.arange(cap, others + 1)
        chances = stats.binom.pmf(drawn, others, q)
        joins = q * np.average(cap / (drawn + 1), weights=chances)
        full = google.from_gaussian_mechanism(2, sensitivity=2, sampling_prob=joins)
        step = full.compute_mixture(google.from_gaussian_mechanism(2, sampling_prob=q), chances.sum())
        expected = step.self_compose(200).get_epsilon_for_delta(1e-6)
        assert expected * (1 - 5e-5) <= found <= expected * 1.01


def test_a_shuffled_epoch_has_a_proven_attack():
    one_epoch = mnist("zero-out", sampling="shuffle", steps=235, passes=1)
    found = bounds.epsilon(one_epoch, 1e-5, TOLERANCE)
    assert found.lower == pytest.approx(2.978, abs=1e-3)
    assert bounds.delta(one_epoch, found.lower, TOLERANCE).lower == pytest.approx(1e-5, rel=1e-3)
    assert (
        bounds.epsilon(mnist("zero-out", sampling="shuffle", steps=100, passes=1), 1e-5, TOLERANCE).lower
        is None
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_shuffling_attack_stays_under_the_bound(seed):
    q, sigma, _, delta = draw(seed)
    stage = dp_sgd(q=q, sigma=sigma, steps=math.ceil(1 / q), passes=1, sampling="shuffle")
    for adjacency in ("zero-out", "replace"):
        found = bounds.epsilon(Run(stages=(stage,), adjacency=adjacency), delta, TOLERANCE)
        assert 0 <= found.lower <= found.upper


def test_shuffled_groups_and_replacement_multiply_mu():
    shuffled = bounds.epsilon(mnist("replace", 3, sampling="shuffle"), 1e-5, TOLERANCE)
    release = bounds.epsilon(Run(stages=(Gaussian(sigma=1.1 / 6, repeat=60),)), 1e-5, TOLERANCE)
    assert shuffled.upper == pytest.approx(release.upper, rel=1e-12)


def test_a_release_fits_a_budget_equal_to_its_guarantee():
    run = Run(stages=(EpsilonDelta(epsilon=0.1, delta=1e-6), EpsilonDelta(epsilon=0.2, delta=2e-6)))
    found = bounds.epsilon(run, 3e-6, TOLERANCE)
    assert (found.upper, found.converged) == (0.3, True)
    assert bounds.delta(run, 0.3, TOLERANCE).upper == 3e-6
    assert bounds.epsilon(run, 2.9e-6, TOLERANCE).lower == math.inf


def test_a_certain_failure_is_infinite():
    run = Run(stages=(EpsilonDelta(epsilon=0, delta=0.9, repeat=10**9),))
    assert bounds.epsilon(run, 1e-5, TOLERANCE).lower == math.inf


def test_a_mixture_whose_parts_lie_far_apart():
    stage = Mixture(sigma=0.05, sensitivities=(0, 1000), weights=(0.999, 0.001))
    found = bounds.epsilon(Run(stages=(stage,)), 1e-5, TOLERANCE)
    # Only the far part counts, and it must reach 1e-5 / 0.001 by itself.
    exact = bounds.epsilon(Run(stages=(Gaussian(sigma=0.05 / 1000),)), 1e-2, TOLERANCE).upper + math.log(
        0.001
    )
    assert found.lower <= exact <= found.upper <= exact * (1 + TOLERANCE)


@pytest.mark.parametrize("stage", [changed(MNIST, sigma=0), Gaussian(sigma=0), Laplace(scale=0)])
def test_no_noise_is_no_privacy(stage):
    run = Run(stages=(MNIST, stage))
    assert bounds.epsilon(run, 1e-5, TOLERANCE).lower == math.inf
    assert bounds.delta(run, 100, TOLERANCE).upper == 1


def test_a_sum_that_is_no_decimal_rounds_up():
    run = Run(stages=(Laplace(scale=3.0),))
    assert bounds.delta(run, 1 / 3, TOLERANCE).upper >= 9.2e-18
    assert bounds.epsilon(run, 1e-30, TOLERANCE).upper > 1 / 3


@pytest.mark.parametrize("epsilon", [1e3, 1e8, 1e20])
def test_delta_far_past_every_loss(epsilon):
    assert bounds.delta(run_of(1e-4, 0.6, 10**6), epsilon, TOLERANCE).upper < 1e-30
