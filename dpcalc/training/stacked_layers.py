"""Layers that hold the weights of several trials, and take their examples one trial after the other."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpcalc.training import layout, products


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = products.StackedAffine.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return output


class Conv1d(nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        return _convolved(self, input)


class Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _convolved(self, input)


def _convolved(layer: Conv1d | Conv2d, input: Tensor) -> Tensor:
    """vmap makes this one convolution, with a group for each trial."""
    convolve = functional.conv1d if isinstance(layer, Conv1d) else functional.conv2d
    each = partial(convolve, stride=layer.stride, padding=layer.padding, dilation=layer.dilation)
    output: Tensor = torch.vmap(each)(torch.unflatten(input, 0, (len(layer.weight), -1)), *layer.parameters())
    return output.flatten(0, 1)


_STACKED: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: Linear,
    products.Linear: Linear,
    nn.Conv1d: Conv1d,
    layout.Conv1d: Conv1d,
    nn.Conv2d: Conv2d,
}


def stacked_class(layer: nn.Module) -> type[nn.Module] | None:
    """Exact types only: a subclass or a patched layer may compute something else."""
    usual = getattr(layer, "padding_mode", "zeros") == "zeros" and getattr(layer, "groups", 1) == 1
    return _STACKED.get(type(layer)) if usual and "forward" not in vars(layer) else None
