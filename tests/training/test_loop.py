import copy
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from opacus import PrivacyEngine
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dpcalc.calibration.trials import Trial
from dpcalc.training.data import load
from dpcalc.training.isolation import repeatable
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.models import initial_model
from dpcalc.training.objectives import Classification
from dpcalc.training.sampling import batches_of
from dpcalc.training.streams import Streams

TEN_CLASSES = Classification(10)

FASHION = Path("/usr/share/datasets/fashion-mnist")
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def test_batches_are_poisson():
    batches = batches_of(Trial(steps=1, batch_size=2, lr=1), 12, np.random.default_rng(0))
    joined = np.zeros((20_000, 12), dtype=int)
    for row in joined:
        np.add.at(row, next(batches), 1)
    assert joined.max() == 1
    sizes = np.bincount(joined.sum(axis=1), minlength=13) / len(joined)
    assert sizes == pytest.approx(stats.binom.pmf(range(13), 12, 1 / 6), abs=0.01)
    assert sizes[0] > 0.1
    assert joined.mean(axis=0) == pytest.approx(1 / 6, abs=0.01)
    # Neither two examples nor two steps depend on each other.
    assert np.corrcoef(np.hstack([joined[1:], joined[:-1]]).T) == pytest.approx(np.eye(24), abs=0.03)


def test_an_empty_batch_is_a_noisy_step_and_the_rate_is_the_accounted_one():
    x, y = torch.randn(50, 2), torch.randint(2, (50,))
    model, sizes, weights = nn.Linear(2, 2), [], []
    trial = Trial(steps=1000, batch_size=1, lr=0.1, mechanism="dp-sgd", sigma=1.0, clip=1.0)
    model.register_forward_hook(
        lambda layer, inputs, _: sizes.append(len(inputs[0])) if layer is model else None
    )

    def watch(_):
        weights.append(model.bias[0].item())
        return True

    assert train(Learner(model, TEN_CLASSES), x, y, [Member(trial, Streams())], keep_going=watch) == 1000
    assert len(set(weights)) == 1000
    assert len(sizes) == pytest.approx(1000 * (1 - 0.98**50), abs=50)
    assert sum(sizes) == pytest.approx(1000, abs=100)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("private", [{}, {"mechanism": "dp-sgd", "clip": 1e6}])
@pytest.mark.parametrize("settings", [{}, {"momentum": 0.9}, {"optimizer": "adam"}])
def test_full_batches_without_noise_equal_plain_torch(settings, private, device):
    torch.manual_seed(0)
    x, y = torch.randn(33, 2, 8, 8), torch.randint(3, (33,))
    model = initial_model("cnn-small", x[:3], Classification(3), hidden=(), seed=0).to(device, torch.float64)
    x, y, plain = x.to(device, torch.float64), y.to(device), copy.deepcopy(model)
    trial = Trial(steps=6, batch_size=33, lr=0.01, lr_decay=0.5, decay_steps=4, **settings, **private)
    train(Learner(model, TEN_CLASSES), x, y, [Member(trial, Streams())])

    if trial.optimizer == "adam":
        optimizer = torch.optim.Adam(plain.parameters(), lr=0.01)
    else:
        optimizer = torch.optim.SGD(plain.parameters(), lr=0.01, momentum=trial.momentum)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.5, 4)
    for _ in range(6):
        optimizer.zero_grad()
        nn.functional.cross_entropy(plain(x), y).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=1e-5, atol=1e-7)


def test_stretches_of_the_schedule_join_up():
    x, y = torch.randn(10, 2), torch.randint(2, (10,))
    whole = nn.Linear(2, 2)
    parts = copy.deepcopy(whole)
    trial = Trial(steps=6, batch_size=10, lr=0.5, lr_decay=0.1, decay_steps=6)
    train(Learner(whole, TEN_CLASSES), x, y, [Member(trial, Streams())])
    assert [
        train(Learner(parts, TEN_CLASSES), x, y, [Member(trial, Streams(n))], steps=range(n, n + 3))
        for n in (0, 3)
    ] == [3, 3]
    torch.testing.assert_close(parts.state_dict(), whole.state_dict())


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_accuracy_on_fashion_mnist_is_within_a_point_of_opacus():
    data = load(FASHION)
    x, y = data.train.x[:25_600], data.train.y[:25_600]
    ours, theirs = [], []
    for seed in range(3):
        model = initial_model("mlp", x[:3], Classification(10), hidden=(32,), seed=seed)
        peer = copy.deepcopy(model)
        trial = Trial(steps=200, batch_size=256, lr=0.5, seed=seed, mechanism="dp-sgd", sigma=2.0, clip=1.0)
        with repeatable():
            train(Learner(model, TEN_CLASSES), x, y, [Member(trial, Streams(trial.identity()))])
            torch.manual_seed(seed)
            wrapped, optimizer, criterion, loader = PrivacyEngine().make_private(
                module=peer,
                optimizer=torch.optim.SGD(peer.parameters(), lr=0.5),
                criterion=nn.CrossEntropyLoss(),
                data_loader=DataLoader(TensorDataset(x, y), batch_size=256),
                noise_multiplier=2.0,
                max_grad_norm=1.0,
                grad_sample_mode="ghost",
            )
            for examples, labels in [*loader, *loader]:
                optimizer.zero_grad()
                criterion(wrapped(examples), labels).backward()
                optimizer.step()
        ours.append(TEN_CLASSES.scorer.score(Learner(model, TEN_CLASSES).answers(data.test.x, data.test.y)))
        theirs.append(TEN_CLASSES.scorer.score(Learner(peer, TEN_CLASSES).answers(data.test.x, data.test.y)))
    assert statistics.mean(ours) == pytest.approx(statistics.mean(theirs), abs=0.01)
    assert min(ours) > 0.65
