"""A convolution as a linear map of patches: what the kernel sees at each position."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dpcalc.training.products import product

Convolution = nn.Conv1d | nn.Conv2d

# Gathering value by value beats copying runs that are shorter than this.
_LONG_RUN = 8


def patches(layer: Convolution, inputs: Tensor) -> Tensor:
    """(examples, each axis of the output, kernel times channels)"""
    padding = _padding(layer)
    if layer.padding_mode == "zeros":
        padded = torch.constant_pad_nd(inputs.movedim(1, -1), [0, 0, *padding])
    else:
        padded = functional.pad(inputs, padding, layer.padding_mode).movedim(1, -1)
    return _cut(layer, padded.contiguous())


@contextmanager
def forward_by_patches(layer: Convolution, kept: dict[nn.Module, Tensor]) -> Iterator[None]:
    """Let a first convolution multiply the patches that clipping needs anyway, and leave them in `kept`.

    On a CPU that is quicker than convolving few channels. The weights get no gradient.
    """
    usual, weight, bias = layer.forward, layer.weight, layer.bias

    def forward(inputs: Tensor) -> Tensor:
        # The output will have its channels last, which a model expects only if its weights have.
        fits = weight.stride(1) == 1 and max(layer.kernel_size) > 1 and inputs.ndim == weight.ndim
        if inputs.requires_grad or not (fits and inputs.is_cpu):
            return usual(inputs)
        kept[layer] = patches(layer, inputs)
        output: Tensor = _FirstLayer.apply(kept[layer], weight, bias)  # type: ignore[no-untyped-call]
        return output

    vars(layer)["forward"] = forward
    try:
        yield
    finally:
        del vars(layer)["forward"]


def _padding(layer: Convolution) -> list[int]:
    """Before and after each axis, from the last to the first, as `pad` takes it."""
    if isinstance(layer.padding, str):
        spans = [gap * (width - 1) for gap, width in zip(layer.dilation, layer.kernel_size, strict=True)]
        totals = spans if layer.padding == "same" else [0] * len(spans)
    else:
        totals = [2 * each for each in layer.padding]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class _FirstLayer(torch.autograd.Function):
    """The backward pass ends at its output, so it needs no derivative."""

    @staticmethod
    def forward(_: Any, seen: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output = product(seen.flatten(0, -2), weight.movedim(1, -1).flatten(1), bias)
        # Detached, it is no view, and an in-place activation may follow.
        return output.view(*seen.shape[:-1], -1).movedim(-1, 1).detach()


def _cut(layer: Convolution, padded: Tensor) -> Tensor:
    """The patches of contiguous examples that have their channels last."""
    geometry = layer.kernel_size, layer.stride, layer.dilation
    shape, strides, places = _places(padded.shape[1:], *geometry, padded.device)
    run = shape[-2] * shape[-1]
    if padded.is_cpu and padded.dtype == torch.float32 and layer.dilation[-1] == 1 and run >= _LONG_RUN:
        # Each row of the kernel sees one run of memory, which NumPy can move as a single item.
        steps = [4 * stride for stride in (padded.stride(0), *strides[:-2])]
        runs = np.ndarray((padded.shape[0], *shape[:-2]), f"V{4 * run}", padded.numpy(), strides=steps)
        found = torch.from_numpy(runs.copy().view(np.float32))
    else:
        found = padded.flatten(1).index_select(1, places.flatten())
    return found.view(-1, *places.shape)


@lru_cache(maxsize=64)
def _places(
    size: torch.Size, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int], on: torch.device
) -> tuple[torch.Size, tuple[int, ...], Tensor]:
    """Where each patch's values are in a flattened example: as a shape and strides, and as indices."""
    places = torch.arange(size.numel(), device=on).view(size)
    for axis, (width, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True)):
        places = places.unfold(axis, gap * (width - 1) + 1, step)[..., ::gap]
    places = places.movedim(len(kernel), -1)
    return places.shape, places.stride(), places.flatten(len(kernel)).contiguous()
