"""Two jobs for `dpcalc audit`: an honest one, and one that clips each layer by itself."""

import torch
from torch import nn
from torch.func import functional_call, grad, vmap

RECORDS, BATCH_SIZE, SIGMA, CLIP = 2000, 50, 1.1, 1.0
X = torch.randn(RECORDS, 20, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


class PoissonLoader:
    def __iter__(self):
        for _ in range(RECORDS // BATCH_SIZE):
            chosen = torch.rand(RECORDS) < BATCH_SIZE / RECORDS
            yield X[chosen], Y[chosen]


def build(each_layer=False):
    model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters())

    def loss(weights, x, y):
        return nn.functional.cross_entropy(functional_call(model, weights, x), y)

    def step(batch):
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        gradients = vmap(grad(loss), in_dims=(None, 0, 0))(weights, *batch)
        squares = {name: each.flatten(1).square().sum(1) for name, each in gradients.items()}
        for name, weight in model.named_parameters():
            norms = (squares[name] if each_layer else sum(squares.values())).sqrt()
            total = torch.einsum("i,i...", (CLIP / norms).clamp(max=1), gradients[name])
            weight.grad = (total + SIGMA * CLIP * torch.randn_like(total)) / BATCH_SIZE
        optimizer.step()

    return model, PoissonLoader(), step


def build_with_a_slip():
    return build(each_layer=True)
