"""Training jobs to audit. Each keyword of `by_hand` changes one thing in an honest loop."""

import math
import os
import secrets
from itertools import accumulate

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

RECORDS, BATCH, SIGMA, CLIP = 320, 16, 1.1, 0.7
DECLARED = {"sigma": SIGMA, "batch_size": BATCH, "sampling": "poisson"}


def table(records=RECORDS, features=12, classes=3):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(records, features, generator=generator)
    return inputs, torch.randint(classes, (records,), generator=generator)


def tokens(length=6, words=30):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randint(words, (RECORDS, length), generator=generator)
    return inputs, torch.randint(3, (RECORDS,), generator=generator)


def linear():
    return nn.Linear(12, 16)


def mlp(*middle):
    return nn.Sequential(nn.Linear(12, 16), *middle, nn.ReLU(), nn.Linear(16, 3))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.mix, self.head = nn.Embedding(30, 8), nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, words):
        return self.head(self.mix(self.embedding(words)).mean(1))


class Poisson:
    """A loader that is no DataLoader."""

    def __init__(self, *tensors, batch=BATCH):
        self.tensors, self.batch = tensors, batch

    def __iter__(self):
        records = len(self.tensors[0])
        for _ in range(records // self.batch):
            chosen = torch.rand(records) < self.batch / records
            yield tuple(tensor[chosen] for tensor in self.tensors)


def shuffled(*tensors, batch=BATCH, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=batch, shuffle=True, **options)


def looped(model, x, y):
    weights = list(model.parameters())
    rows = [
        torch.autograd.grad(functional.cross_entropy(model(x[i : i + 1]), y[i : i + 1]), weights)
        for i in range(len(x))
    ]
    return stacked(rows, weights)


def jointly(model, x, y):
    """One forward pass for the batch, as batch norm needs."""
    weights = list(model.parameters())
    losses = functional.cross_entropy(model(x), y, reduction="none")
    return stacked([torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses], weights)


def vmapped(model, x, y):
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    if not len(x):
        return stacked([], weights.values())

    def loss(weights, x, y):
        return functional.cross_entropy(torch.func.functional_call(model, weights, (x[None],)), y[None])

    each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
    return list(each(weights, x, y).values())


def by_layers(model, x, y):
    """For a sequence of layers, with one backward pass, as hooks do it."""
    values = list(accumulate(model, lambda value, layer: layer(value), initial=x))
    places = [place for place, layer in enumerate(model) if isinstance(layer, nn.Linear)]
    loss = functional.cross_entropy(values[-1], y, reduction="sum")
    errors = torch.autograd.grad(loss, [values[place + 1] for place in places])
    return [
        each
        for place, error in zip(places, errors, strict=True)
        for each in (error[:, :, None] * values[place].detach()[:, None, :], error)
    ]


def by_formula(model, x, y):
    """For a linear model, with no autograd."""
    with torch.no_grad():
        error = model(x).softmax(1) - functional.one_hot(y, model.out_features)
    return [error[:, :, None] * x[:, None, :], error]


def stacked(rows, weights):
    if not rows:
        return [weight.new_zeros(0, *weight.shape) for weight in weights]
    return [torch.stack(each) for each in zip(*rows, strict=True)]


def norms(gradients):
    return sum(each.flatten(1).square().sum(1) for each in gradients).sqrt()


def summed(gradients, factors):
    return [torch.einsum("i,i...", factors, each) for each in gradients]


def clip_each(gradients, clip=CLIP):
    return summed(gradients, (clip / (norms(gradients) + 1e-9)).clamp(max=1))


def clip_layers(gradients, clip=CLIP):
    return [clip_each([each], clip)[0] for each in gradients]


def clip_batch(gradients):
    return clip_each([each.sum(0, keepdim=True) for each in gradients])


def from_torch():
    return lambda total, **_: torch.randn_like(total)


def from_private_generator(seed=7):
    generator = torch.Generator().manual_seed(seed)
    return lambda total, **_: torch.randn(total.shape, generator=generator)


def from_numpy():
    generator = np.random.default_rng()
    return lambda total, **_: torch.from_numpy(generator.standard_normal(total.shape)).float()


def from_global_numpy():
    return lambda total, **_: torch.tensor(np.random.normal(size=total.shape), dtype=total.dtype)


def from_secret_seeds():
    def draw(total, **_):
        return torch.randn(total.shape, generator=torch.Generator().manual_seed(secrets.randbits(63)))

    return draw


def from_urandom():
    def draw(total, **_):
        uniform = (np.frombuffer(os.urandom(4 * total.numel()), np.uint32) + 0.5) / 2**32
        return (math.sqrt(2) * torch.erfinv(torch.from_numpy(2 * uniform - 1))).float().view_as(total)

    return draw


def with_optimizer(kind=torch.optim.SGD, **options):
    def make(weights):
        optimizer = kind(weights, lr=0.05, **options)

        def apply(gradients):
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            optimizer.step()

        return apply

    return make


def without_optimizer(momentum=0.0, decay=0.0, schedule=1.0, rule=lambda velocity: velocity):
    def make(weights):
        velocities, rate = [torch.zeros_like(weight) for weight in weights], [0.1]

        @torch.no_grad()
        def apply(gradients):
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                weight -= rate[0] * rule(velocity.mul_(momentum).add_(gradient + decay * weight))
            rate[0] *= schedule

        return apply

    return make


def by_hand(
    *,
    model=linear,
    data=table,
    loader=Poisson,
    gradients=by_formula,
    clip=clip_each,
    noise=from_torch,
    scale=lambda **_: 1,
    divisor=lambda size: BATCH,
    update=with_optimizer(),  # noqa: B008
    before=lambda **_: None,
):
    """The default model is the quickest to audit. `before` may return True, to skip the step."""

    def build():
        built, draw, steps = model(), noise(), []
        apply = update(list(built.parameters()))

        def step(batch):
            x, y = batch
            steps.append(None)
            if before(size=len(x), step=len(steps), model=built, x=x) is True:
                return
            noisy = []
            for place, total in enumerate(clip(gradients(built, x, y))):
                about = {"total": total, "place": place, "size": len(x), "step": len(steps)}
                noisy.append((total + SIGMA * CLIP * scale(**about) * draw(**about)) / divisor(len(x)))
            apply(noisy)

        return built, loader(*data()), step

    return build


def with_opacus(
    *,
    model=linear,
    data=table,
    accountant="rdp",
    batch=BATCH,
    physical=None,
    spoil=None,
    drop_last=False,
    **options,
):
    def build():
        import opacus
        from opacus.utils.batch_memory_manager import wrap_data_loader

        import dpcalc.opacus  # noqa: F401

        built, criterion = model(), nn.CrossEntropyLoss()
        built, optimizer, *ghost, loader = opacus.PrivacyEngine(accountant=accountant).make_private(
            module=built,
            optimizer=torch.optim.AdamW(built.parameters()),
            data_loader=shuffled(*data(), batch=batch, drop_last=drop_last),
            criterion=criterion,
            **{"noise_multiplier": SIGMA, "max_grad_norm": CLIP} | options,
        )
        criterion = ghost[0] if ghost else criterion
        if physical:
            loader = wrap_data_loader(data_loader=loader, max_batch_size=physical, optimizer=optimizer)
        if spoil:
            spoil(built, optimizer)

        def step(batch):
            optimizer.zero_grad()
            criterion(built(batch[0]), batch[1]).backward()
            optimizer.step()

        return built, loader, step

    return build


def accumulating(*, physical=4, noise_each=False, parts=None):
    """The step splits its batch, into `parts` or into parts of a `physical` size."""

    def build():
        model = linear()
        apply = with_optimizer()(list(model.parameters()))

        def noisy(totals):
            return [total + SIGMA * CLIP * torch.randn_like(total) for total in totals]

        def step(batch):
            pieces = [each.tensor_split(parts) if parts else each.split(physical) for each in batch]
            sums = [clip_each(by_formula(model, x, y)) for x, y in zip(*pieces, strict=True)]
            totals = [sum(each) for each in zip(*(map(noisy, sums) if noise_each else sums), strict=True)]
            apply([total / BATCH for total in (totals if noise_each else noisy(totals))])

        return model, Poisson(*table()), step

    return build


def counting_calls(calls):
    """The step makes an update at each so many calls."""

    def build():
        model, sums = nn.Sequential(linear()), []
        apply = with_optimizer()(list(model.parameters()))

        def step(batch):
            sums.append(clip_each(by_layers(model, *batch)))
            if len(sums) == calls:
                totals = [sum(each) for each in zip(*sums, strict=True)]
                apply([(total + SIGMA * CLIP * torch.randn_like(total)) / BATCH for total in totals])
                sums.clear()

        return model, shuffled(*table(), batch=4), step

    return build


class NoisySgd(torch.optim.SGD):
    """Adds the noise inside its own step."""

    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.grad += SIGMA * CLIP * torch.randn_like(weight) / BATCH
        super().step()


def noise_after_the_optimizer(weights):
    apply = with_optimizer()(weights)

    def and_add_noise(gradients):
        apply(gradients)
        for weight in weights:
            weight.data += 0.05 * SIGMA * CLIP / BATCH * torch.randn_like(weight)

    return and_add_noise
