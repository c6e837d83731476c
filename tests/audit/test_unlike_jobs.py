"""Other shapes of batch, loss, model and precision."""

from collections import namedtuple
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import dpcalc
from dpcalc import samplers
from tests.audit import loops
from tests.audit.loops import BATCH, CLIP, DECLARED, RECORDS, SIGMA

Pair = namedtuple("Pair", "x y")


def generic(make_model, make_loader, losses, *, closure=False):
    """`losses(model, batch)` has a value for each record."""

    def build(sigma):
        model = make_model()
        weights = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.RMSprop(weights)

        def set_gradients(batch):
            rows = [torch.autograd.grad(each, weights, retain_graph=True) for each in losses(model, batch)]
            for weight, total in zip(weights, loops.clip_each(loops.stacked(rows, weights)), strict=True):
                weight.grad = total.add_(torch.empty_like(total).normal_(0, sigma * CLIP)) / BATCH

        def step(batch):
            if closure:
                optimizer.step(torch.enable_grad()(partial(set_gradients, batch)))
            else:
                set_gradients(batch)
                optimizer.step()

        return model, make_loader(), step

    return build


class Mapped:
    def __init__(self, loader, change):
        self.loader, self.change = loader, change

    def __iter__(self):
        return (self.change(*batch) for batch in self.loader)


def one_weight(sigma):
    """No autograd, no optimiser, and a loader that serves once."""
    model = nn.Linear(1, 1, bias=False).requires_grad_(False)

    def step(batch):
        gradients = ((model(batch) - 1) * batch).clamp(-CLIP, CLIP)
        model.weight -= 0.1 * (gradients.sum() + torch.normal(0, sigma * CLIP, ())) / BATCH

    return model, (x for x, _ in loops.Poisson(*loops.table(features=1))), step


def in_bfloat16(model, batch):
    with torch.autocast("cpu", torch.bfloat16):
        return functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


def padded():
    x, y = loops.table()
    sampler = samplers.TruncatedPoisson(RECORDS, BATCH, seed=0, max_batch_size=20, pad=True)
    return DataLoader(samplers.Padded(TensorDataset(x, y), (0 * x[0], 0 * y[0])), batch_sampler=sampler)


def opacus_with(**options):
    return lambda sigma: loops.with_opacus(noise_multiplier=sigma, **options)()


def images():
    x, y = loops.table(features=36)
    return x.view(-1, 1, 6, 6).sigmoid(), y


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(30, 4, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.2, batch_first=True)

    def forward(self, words):
        return self.layer(self.embedding(words)).mean(1)


JOBS = {
    "one weight": one_weight,
    "an autoencoder on one tensor, in a closure": generic(
        lambda: nn.Linear(12, 12),
        lambda: Mapped(loops.Poisson(*loops.table()), lambda x, _: x),
        lambda model, x: (model(x) - x).square().sum(1),
        closure=True,
    ),
    "regression in float64, from a named tuple": generic(
        lambda: nn.Linear(12, 1).double(),
        lambda: Mapped(loops.Poisson(*loops.table()), lambda x, y: Pair(x.double(), 3.0 * y)),
        lambda model, batch: (model(batch.x)[:, 0] - batch.y).square(),
    ),
    "probabilities, from a dict": generic(
        lambda: nn.Sequential(nn.Linear(12, 1), nn.Sigmoid()),
        lambda: Mapped(loops.Poisson(*loops.table(classes=2)), lambda x, y: {"x": x, "y": y.float()}),
        lambda model, batch: functional.binary_cross_entropy(
            model(batch["x"])[:, 0], batch["y"], reduction="none"
        ),
    ),
    "bfloat16": generic(loops.mlp, lambda: loops.Poisson(*loops.table()), in_bfloat16),
    "attention with dropout": generic(
        Attention,
        lambda: loops.Poisson(*loops.tokens()),
        lambda model, batch: (
            functional.cross_entropy(model(batch[0]), batch[1], reduction="none") if len(batch[0]) else []
        ),
    ),
    "padded": generic(
        loops.linear,
        padded,
        lambda model, batch: (
            functional.cross_entropy(model(batch[0][0]), batch[0][1], reduction="none") * batch[1]
        ),
    ),
    "a convolution in Opacus, with expanded weights": opacus_with(
        model=lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(64, 3)),
        data=images,
        grad_sample_mode="ew",
    ),
}


@pytest.mark.parametrize(("name", "share"), [*((name, 1) for name in JOBS), ("bfloat16", 0.9)])
def test_only_the_declared_noise_passes(name, share):
    declared = DECLARED | ({"sampling": "truncated", "max_batch_size": 20} if name == "padded" else {})
    result = dpcalc.audit(partial(JOBS[name], share * SIGMA), **declared)
    assert [row.check for row in result.rows if not row.passed] == ([] if share == 1 else ["sigma"]), (
        result.failure()
    )
    assert result.passed is (share == 1)
    assert result.sigma_measured == pytest.approx(share * SIGMA, rel=0.05)
