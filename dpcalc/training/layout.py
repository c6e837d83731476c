"""Channels last in memory, where pooling and convolution run several times faster. No value changes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv1d(nn.Conv1d):
    """Torch's own copies its input to channels first, so this one runs as a 2-D convolution of height 1."""

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode != "zeros" or isinstance(self.padding, str):
            return super().forward(input)
        geometry = (1, *self.stride), (0, *self.padding), (1, *self.dilation), self.groups
        output = functional.conv2d(input.unsqueeze(-2), self.weight.unsqueeze(-2), self.bias, *geometry)
        return output.squeeze_(-2)  # In place, it is no view, which clipping would have to copy.


class MaxPool1d(nn.MaxPool1d):
    """Torch's own copies its input to channels first where it needs no gradient, as in scoring."""

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.stride, self.padding, self.dilation
        numbers = [size for size in sizes if isinstance(size, int)]
        if input.requires_grad or self.return_indices or len(numbers) < len(sizes):
            return super().forward(input)
        kernel, stride, padding, dilation = zip((1, 1, 0, 1), numbers, strict=True)
        rows = input.unsqueeze(-2)
        return functional.max_pool2d(rows, kernel, stride, padding, dilation, self.ceil_mode).squeeze(-2)


_FASTER: dict[type[nn.Module], type[nn.Module]] = {nn.Conv1d: Conv1d, nn.MaxPool1d: MaxPool1d}


def channels_last(model: nn.Module, works: Callable[[], object]) -> None:
    """Lay the convolutions out so, unless `works` then raises, as it does where a model calls `view`."""
    layers = [layer for layer in model.modules() if type(layer) in (nn.Conv1d, nn.Conv2d)]
    weights = [weight for layer in layers for weight in layer.parameters() if weight.ndim > 2]
    before = [weight.data for weight in weights]
    one_dimensional = {layer: type(layer) for layer in model.modules() if type(layer) in _FASTER}
    for weight in weights:
        moved = weight.data.movedim(1, -1)
        weight.data = moved.clone(memory_format=torch.contiguous_format).movedim(-1, 1)
    for layer, usual in one_dimensional.items():
        layer.__class__ = _FASTER[usual]
    try:
        works()
    except RuntimeError:
        for weight, data in zip(weights, before, strict=True):
            weight.data = data
        for layer, usual in one_dimensional.items():
            layer.__class__ = usual
