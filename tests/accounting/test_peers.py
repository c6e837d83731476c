"""The cross-checks: runs reach them faithfully, and their failures stay contained."""

import math
import sys
from dataclasses import replace

import pytest

import dpcalc
from dpcalc.accounting import gaussian
from dpcalc.accounting.methods import METHODS
from dpcalc.accounting.peers import process
from dpcalc.errors import InputError, MethodError
from dpcalc.runs.releases import Gaussian, Laplace, Mixture, Zcdp
from dpcalc.runs.run import Run
from tests.builders import changed, dp_sgd

PEERS = ["dp-accounting", "prv-accountant"]
STAGE = dp_sgd(q=0.01, sigma=4, steps=10_000, passes=100)
TEXTBOOK = Run(stages=(STAGE,))
MNIST = dp_sgd(q=256 / 60000, sigma=1.1, steps=14063, passes=60)


def epsilon(name, run, delta=1e-5):
    return METHODS[name].epsilon(run, delta, 5e-4).upper


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_is_an_estimate_close_to_the_truth_and_prints_nothing(name, capfd):
    assert METHODS[name].kind == "estimate"
    ours = epsilon(name, TEXTBOOK)
    assert ours == pytest.approx(0.94687, abs=0.011)
    assert METHODS[name].delta(TEXTBOOK, ours, 5e-4).upper == pytest.approx(1e-5, rel=0.01)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", PEERS)
def test_a_replaced_group_scales_the_training_and_a_release(name):
    stages = changed(STAGE, sampling="shuffle", sigma=120), Gaussian(sigma=24, repeat=2)
    exact = gaussian.epsilon(math.hypot(2 * 3 * 10 / 120, 2 * 3 * math.sqrt(2) / 24), 1e-5).upper
    ours = epsilon(name, Run(stages=stages, adjacency="replace", group_size=3))
    assert ours == pytest.approx(exact, abs=0.011)


@pytest.mark.parametrize("name", PEERS)
def test_no_noise_is_no_privacy(name):
    assert epsilon(name, Run(stages=(changed(STAGE, sigma=0),))) == math.inf


@pytest.mark.parametrize("name", PEERS)
def test_a_laplace_release(name):
    assert epsilon(name, Run(stages=(Laplace(scale=2),))) == pytest.approx(0.5, abs=0.011)


@pytest.mark.parametrize(
    ("run", "figure"),
    [
        (Run(stages=(MNIST,), adjacency="replace"), 4.22),
        (Run(stages=(changed(MNIST, sampling="truncated", dataset_size=60000, max_batch_size=320),)), 2.409),
    ],
)
def test_dp_accounting_gets_the_sampler_and_the_adjacency(run, figure):
    assert epsilon("dp-accounting", run) == pytest.approx(figure, rel=1e-3)


def test_dp_accounting_gets_a_group_as_a_mixture():
    run = Run(stages=(dp_sgd(q=0.1, sigma=10, steps=100, passes=10),), group_size=2)
    assert epsilon("dp-accounting", run) == pytest.approx(epsilon("gdp-clt", pair_as_one(run)), rel=0.03)


def pair_as_one(run):
    """Under much noise, two records at rate q act like one at rate 2q."""
    return Run(stages=(changed(run.stages[0], q=2 * run.stages[0].q),))


@pytest.mark.parametrize("name", PEERS)
def test_a_run_that_a_peer_cannot_describe_is_refused(name):
    with pytest.raises(InputError, match=name):
        epsilon(name, Run(stages=(Zcdp(rho=1),)))
    with pytest.raises(InputError, match=name):
        epsilon(name, Run(stages=(changed(STAGE, sampling="fixed"),), adjacency="replace"))


@pytest.mark.parametrize(("name", "reason"), [("dp-accounting", "returned inf"), ("prv-accountant", "Error")])
def test_a_peers_failure_is_a_method_error(name, reason):
    with pytest.raises(MethodError, match=f"{name} could not answer: .*{reason}"):
        epsilon(name, TEXTBOOK, delta=1e-30)


def test_a_run_that_would_exhaust_a_peer_is_stopped_and_spoils_no_later_answer(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(process, "SECONDS", 0.3)
        with pytest.raises(MethodError, match=r"within 0\.3 seconds"):
            epsilon("dp-accounting", Run(stages=(changed(STAGE, sigma=0.05, steps=10**9),)))
    assert epsilon("dp-accounting", TEXTBOOK) == pytest.approx(0.947, abs=1e-3)


@pytest.mark.parametrize(
    "stage",
    [
        Laplace(scale=2, q=0.1, repeat=20),
        Mixture(sigma=8, sensitivities=(0, 1, 2), weights=(0.7, 0.2, 0.1), repeat=5),
    ],
    ids=["sampled Laplace", "mixture"],
)
def test_dp_accounting_agrees_on_a_stage_that_only_events_give(stage):
    run = Run(stages=(stage,))
    ours = METHODS["pld"].epsilon(run, 1e-5, 5e-4)
    assert ours.lower <= epsilon("dp-accounting", run) <= ours.upper * 1.002
    with pytest.raises(InputError, match=r"no PLD for this kind|only for one added"):
        epsilon("dp-accounting", replace(run, adjacency="replace"))


@pytest.mark.parametrize("name", ["dp-accounting", "prv-accountant"])
def test_a_peer_that_is_not_installed_names_the_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name.replace("-", "_"), None)
    run = {"q": 0.01, "sigma": 4, "steps": 10}
    for ask in (
        lambda: dpcalc.epsilon(**run, method=name),
        lambda: dpcalc.delta(**run, epsilon=1, method=name),
        lambda: dpcalc.compare(**run, peers=True),
    ):
        with pytest.raises(dpcalc.MissingExtraError, match=f'{name} needs the "peers" extra'):
            ask()
