"""RDP on runs beyond the textbook one."""

import math
from dataclasses import replace

import numpy as np
import pytest

from dpcalc.accounting.renyi import curve, rdp
from dpcalc.runs.releases import EpsilonDelta, Gaussian, Laplace, Zcdp
from dpcalc.runs.run import Run
from tests.builders import changed, dp_sgd

MNIST = dp_sgd(q=256 / 60000, sigma=1.1, steps=14063, passes=60)


def epsilon(*stages, delta=1e-5, **setting):
    return rdp.epsilon(Run(stages=stages, **setting), delta, 5e-4).upper


def test_a_mixed_run_agrees_with_dp_accounting_at_its_best_whole_order():
    import dp_accounting as peer

    accountant = peer.rdp.RdpAccountant(list(range(2, 64)))
    accountant.compose(peer.PoissonSampledDpEvent(0.01, peer.GaussianDpEvent(2)), 6000)
    accountant.compose(peer.PoissonSampledDpEvent(0.02, peer.GaussianDpEvent(3)), 500)
    accountant.compose(peer.GaussianDpEvent(7), 2).compose(peer.LaplaceDpEvent(10), 3)
    accountant.compose(peer.ZCDpEvent(0.01), 4)
    theirs = accountant.get_epsilon(1e-5)
    ours = epsilon(
        dp_sgd(q=0.01, sigma=2, steps=3000, passes=30, repeat=2),
        dp_sgd(q=0.02, sigma=3, steps=500, passes=10),
        Gaussian(sigma=7, repeat=2),
        Laplace(scale=10, repeat=3),
        Zcdp(rho=0.01, repeat=4),
    )
    assert theirs * 0.997 <= ours <= theirs


@pytest.mark.parametrize(
    ("sampling", "adjacency", "truth", "most"),
    [
        ("poisson", "zero-out", 2.3817, 2.6),
        ("poisson", "replace", 4.22, 6),
        ("shuffle", "zero-out", 54.05, 58),
        ("fixed", "add-remove", 14.718, 17),
        ("fixed", "replace", 18.454, 25),
    ],
)
def test_other_samplers_are_above_the_tight_epsilon(sampling, adjacency, truth, most):
    assert truth < epsilon(changed(MNIST, sampling=sampling), adjacency=adjacency) < most


def test_a_group_is_above_the_mixture_bound():
    # The mixture's figure is from TensorFlow Privacy's compute_dp_sgd_privacy_test.py.
    stage = dp_sgd(q=0.0064, sigma=1, steps=782, passes=5)
    assert 2.5321 < epsilon(stage, delta=1e-6, group_size=2) < 4.5


@pytest.mark.parametrize("group_size", [2, 12, 13, 1000])
def test_the_chain_of_neighbours_is_exact_for_a_gaussian(group_size):
    nearly_all = dp_sgd(q=1 - 1e-12, sigma=2 * group_size, steps=4, passes=4)
    exact = epsilon(Gaussian(sigma=1))
    assert epsilon(changed(nearly_all, q=1), group_size=group_size) == pytest.approx(exact)
    assert exact * (1 - 1e-9) <= epsilon(nearly_all, group_size=group_size) <= exact * 1.001


def test_a_group_leaves_alone_the_releases_that_cover_it():
    releases = Gaussian(sigma=3), Laplace(scale=5), Zcdp(rho=0.1), EpsilonDelta(epsilon=0.1, delta=1e-7)
    covering = [replace(release, covers_unit=True) for release in releases]
    assert epsilon(*covering, group_size=8, adjacency="replace") == epsilon(*releases)


def test_stated_deltas_come_out_of_the_budget():
    release = EpsilonDelta(epsilon=1, delta=1e-5)
    assert epsilon(release) == 1
    assert epsilon(release, delta=0.9e-5) == epsilon(release, release) == epsilon(release, MNIST) == math.inf
    free = EpsilonDelta(epsilon=0, delta=1e-6, repeat=4)
    assert epsilon(free, MNIST) == pytest.approx(epsilon(MNIST, delta=6e-6), rel=1e-6)
    assert rdp.delta(Run(stages=(release,)), 1, 5e-4).upper == 1e-5
    assert rdp.delta(Run(stages=(free, MNIST)), 100, 5e-4).upper == pytest.approx(4e-6, rel=1e-5)


def test_one_pure_release_is_between_its_exact_epsilon_and_its_stated_one():
    assert 2 + 2 * math.log1p(-0.1) <= epsilon(Laplace(scale=0.5), delta=0.1) < 2
    exact = math.log(math.e - 0.1 * (1 + math.e))
    assert exact <= epsilon(EpsilonDelta(epsilon=1, delta=0), delta=0.1) < 1


@pytest.mark.parametrize("sigmas", [(0.6, 3), (5, 6)])
def test_a_long_schedule_loses_nothing_to_the_pilot(sigmas, monkeypatch):
    rng = np.random.default_rng(0)
    stages = [
        dp_sgd(q=rng.uniform(1e-3, 1e-2), sigma=rng.uniform(*sigmas), steps=20, passes=1) for _ in range(400)
    ]
    with_pilot = epsilon(*stages)
    monkeypatch.setattr(curve, "_PILOT_STEPS", 400)
    assert with_pilot == pytest.approx(epsilon(*stages), rel=1e-3)
