"""The adapter, on real trainings with Opacus."""

import math

import numpy as np
import pytest
import torch
from opacus import PrivacyEngine
from opacus.accountants import PRVAccountant
from opacus.data_loader import DPDataLoader
from opacus.schedulers import ExponentialNoise
from opacus.utils.batch_memory_manager import BatchMemoryManager
from opacus.utils.uniform_sampler import UniformWithReplacementSampler
from torch.utils.data import DataLoader, TensorDataset

import dpcalc
from dpcalc.opacus import OpacusAccountant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def parts():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2)
    data = TensorDataset(torch.randn(200, 4), torch.randint(2, (200,)))
    return {
        "module": model,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
        "data_loader": DataLoader(data, batch_size=20, shuffle=True),
        "max_grad_norm": 1.0,
    }


def epoch(model, optimizer, loader):
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def test_a_schedule_agrees_with_opacus_and_survives_a_checkpoint(tmp_path):
    engine = PrivacyEngine(accountant="dpcalc")
    assert engine.get_epsilon(1e-5) == 0
    model, optimizer, loader = engine.make_private(**parts(), noise_multiplier=2.0)
    scheduler = ExponentialNoise(optimizer, gamma=np.float64(0.5) ** 0.5)
    for _ in range(3):
        epoch(model, optimizer, loader)
        scheduler.step()
    assert np.allclose(engine.accountant.history, [(2, 0.1, 10), (2**0.5, 0.1, 10), (1, 0.1, 10)])
    theirs = PRVAccountant()
    theirs.history = list(engine.accountant.history)
    # Opacus adds its own error of 0.01.
    assert engine.get_epsilon(1e-5) == pytest.approx(theirs.get_epsilon(1e-5) - 0.01, rel=1e-3)

    engine.save_checkpoint(path=tmp_path / "checkpoint.pt", module=model)
    saved = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["privacy_accountant_state_dict"]
    for state in (saved, theirs.state_dict()):
        resumed = PrivacyEngine(accountant="dpcalc")
        resumed.accountant.load_state_dict(state)
        assert resumed.get_epsilon(1e-5) == engine.get_epsilon(1e-5)
        assert len(resumed.accountant) == 30


@pytest.mark.parametrize("target", [0.5, 3, 50])
def test_make_private_with_epsilon_meets_its_target(target):
    engine = PrivacyEngine(accountant="dpcalc")
    private = engine.make_private_with_epsilon(**parts(), target_epsilon=target, target_delta=1e-5, epochs=2)
    epoch(*private)
    assert engine.accountant.as_accountant().steps_left(target * 1.001, 1e-5) == 10
    epoch(*private)
    assert target - 0.01 <= engine.get_epsilon(1e-5) <= target


def test_a_batch_split_for_memory_is_one_step():
    engine = PrivacyEngine(accountant="dpcalc")
    model, optimizer, loader = engine.make_private(**parts(), noise_multiplier=1.0)
    with BatchMemoryManager(data_loader=loader, max_physical_batch_size=8, optimizer=optimizer) as split:
        epoch(model, optimizer, split)
    assert engine.accountant.history == [(1, 0.1, 10)]


def test_a_loader_that_shuffles_is_refused():
    engine = PrivacyEngine(accountant="dpcalc")
    with pytest.raises(dpcalc.InputError, match="does not draw Poisson samples"):
        engine.make_private(**parts(), noise_multiplier=1.0, poisson_sampling=False)


def test_a_poisson_loader_of_ones_own_counts_at_its_true_rate_and_may_not_accumulate():
    engine, given = PrivacyEngine(accountant="dpcalc"), parts()
    given["data_loader"] = DPDataLoader(given["data_loader"].dataset, sample_rate=0.3)
    model, optimizer, loader = engine.make_private(**given, noise_multiplier=1.0, poisson_sampling=False)
    epoch(model, optimizer, loader)
    assert engine.accountant.history == [(1, 0.3, 3)]
    optimizer.zero_grad()
    for x, _ in loader:
        model(x).sum().backward()
    with pytest.raises(dpcalc.InputError, match="adds up several batches"):
        optimizer.step()


@pytest.mark.parametrize("history", [None, [(1, 0.1)], [(math.nan, 0.1, 3)], [(1, 0.1, -3)], [(1, 2, 3)]])
def test_a_bad_history_is_refused(history):
    with pytest.raises(dpcalc.InputError):
        OpacusAccountant().load_state_dict({"history": history, "mechanism": "prv"})


@pytest.mark.parametrize(
    ("loaded", "kept"),
    [
        ([], [(2, 0.1, 5), (1, 0.1, 3)]),
        ([(2, 0.1, 2), (2, 0.1, 3), (1, 0.1, 1)], [(2, 0.1, 5), (1, 0.1, 3)]),
        ([(2, 0.1, 5), (1, 0.1, 4)], [(2, 0.1, 5), (1, 0.1, 4)]),
        ([(2, 0.1, 6)], [(2, 0.1, 6), (1, 0.1, 3)]),
        ([(2, 0.1, 4), (3, 0.1, 1)], [(2, 0.1, 4), (3, 0.1, 1), (2, 0.1, 1), (1, 0.1, 3)]),
        ([(2, 0.2, 9)], [(2, 0.2, 9), (2, 0.1, 5), (1, 0.1, 3)]),
    ],
)
def test_loading_drops_no_recorded_step(loaded, kept):
    accountant = OpacusAccountant()
    accountant.load_state_dict({"history": [(9, 0.1, 1)]})
    accountant.load_state_dict({"history": [(2, 0.1, 5)]})
    for _ in range(3):
        accountant.step(noise_multiplier=1, sample_rate=0.1)
    for _ in range(2):
        accountant.load_state_dict({"history": loaded})
        assert accountant.history == kept


@pytest.mark.parametrize("other_steps", [3, 5, 9])
def test_a_checkpoint_of_another_branch_at_the_same_noise_adds_its_steps(other_steps):
    def trained(steps, state):
        accountant = OpacusAccountant()
        accountant.load_state_dict(state)
        for _ in range(steps):
            accountant.step(noise_multiplier=1, sample_rate=0.1)
        return accountant

    trunk = trained(4, {"history": [(1, 0.1, 2)]}).state_dict()
    own, other = trained(5, trunk), trained(other_steps, trunk).state_dict()
    for state in (trunk, own.state_dict()):
        own.load_state_dict(state)
        assert len(own) == 11
    for _ in range(2):
        own.load_state_dict(other)
        assert len(own) == 11 + other_steps
    own.load_state_dict(trained(7, own.state_dict()).state_dict())
    assert len(own) == 18 + other_steps


def test_noise_that_fades_below_the_limit_counts_as_none():
    engine = PrivacyEngine(accountant="dpcalc")
    model, optimizer, loader = engine.make_private(**parts(), noise_multiplier=1.0)
    ExponentialNoise(optimizer, gamma=0.04).step()
    epoch(model, optimizer, loader)
    assert engine.get_epsilon(1e-5) == math.inf


def test_a_training_ends_inside_its_target_where_opacus_counts_a_step_too_few():
    assert int(3 / (1 / 75)) == 3 * 75 - 1
    # Opacus tries a sigma of 2.5, at which this target holds for all but the last step.
    short, full = (dpcalc.epsilon(q=1 / 75, sigma=2.5, steps=steps).epsilon for steps in (224, 225))
    target = (short + full) / 2
    data = TensorDataset(torch.randn(750, 4), torch.randint(2, (750,)))
    engine = PrivacyEngine(accountant="dpcalc")
    private = engine.make_private_with_epsilon(
        **parts() | {"data_loader": DataLoader(data, batch_size=10)},
        target_epsilon=target,
        target_delta=1e-5,
        epochs=3,
    )
    for _ in range(3):
        epoch(*private)
    assert len(engine.accountant) == 225
    assert target - 0.01 <= engine.get_epsilon(1e-5) <= target


@pytest.mark.parametrize(("target", "sigma"), [(1000, 0.0884), (2000, 0.0628), (1e6, 0.05)])
def test_the_search_for_a_large_target_ends(target, sigma):
    engine = PrivacyEngine(accountant="dpcalc")
    private = engine.make_private_with_epsilon(**parts(), target_epsilon=target, target_delta=1e-5, epochs=5)
    assert private[1].noise_multiplier == pytest.approx(sigma, abs=1e-4)


def test_the_noise_fits_the_rate_and_the_steps_of_ones_own_sampler():
    engine, given = PrivacyEngine(accountant="dpcalc"), parts()
    sampler = UniformWithReplacementSampler(num_samples=200, sample_rate=0.1, steps=100)
    given["data_loader"] = DataLoader(given["data_loader"].dataset, batch_sampler=sampler)
    target = {"target_epsilon": 3, "target_delta": 1e-5, "epochs": 1}
    epoch(*engine.make_private_with_epsilon(**given, **target, poisson_sampling=False))
    assert engine.accountant.history[0][1:] == (0.1, 100)
    assert 2.99 <= engine.get_epsilon(1e-5) <= 3
