"""Large matrix products on a CPU, through oneDNN.

Torch sends them to MKL, which runs at half the speed on AMD's processors.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dpcalc.training import torch_internals
from dpcalc.training.devices import LANES

Value = TypeVar("Value")

_HAS_ONEDNN = torch.backends.mkl.is_available() and torch_internals.has_onednn_linear()  # type: ignore[no-untyped-call]
# Below this many multiplications, setting a kernel up for each batch size costs more than it saves.
_LARGE = 3_000_000
# The shapes in a stack never change, so far fewer pay there.
_LARGE_IN_A_STACK = 20_000
# A kernel is set up for each number of rows, so a member's is rounded up to a multiple of this.
_ROWS = 8

_drawn: ContextVar[Tensor | None] = ContextVar("drawn", default=None)
_weights_need_gradients = ContextVar("weights_need_gradients", default=True)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias, for tensors that autograd does not follow."""
    return _product(left, right, bias) if _pays(left, right) else nn.functional.linear(left, right, bias)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left @ right.T"""
    if _pays(left, right):
        _add_product(total, left, right)
    else:
        total.addmm_(left, right.T)


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """As torch.bmm."""
    fast = left.is_cpu and left.numel() * right.shape[2] >= _LARGE and _keeps_float32()
    return _allowing_bfloat16(torch.bmm, left, right) if fast else torch.bmm(left, right)


def stacked_product(left: Tensor, right: Tensor) -> Tensor:
    """As torch.bmm. The kernel, and so a member's rounding, does not depend on the number of members."""
    if not left.is_cpu:
        return torch.bmm(left, right)
    rows, columns = left.shape[1], right.shape[2]
    # MKL's rounding depends on the address of a vector, and on that of a result.
    if rows == 1:
        return (left.mT * right).sum(dim=1, keepdim=True)
    if columns == 1:
        return (left * right.mT).sum(dim=2, keepdim=True)
    if rows * left.shape[2] * columns >= _LARGE_IN_A_STACK and _keeps_float32():
        return _allowing_bfloat16(torch.bmm, left, right)
    if rows * columns % LANES:
        return torch.bmm(nn.functional.pad(left, (0, 0, 0, -rows % LANES)), right)[:, :rows].contiguous()
    return torch.bmm(left, right)


def add_stacked_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left.mT @ right, for each member. In a row of padding, one of the two must be zero."""
    if _is_wide(left, right.shape[2]) and total.ndim == 3:
        for own, first, second in zip(total.unbind(), _without_padding(left), right.unbind(), strict=True):
            _add_product(own, first.T, second[: first.shape[0]].T)
    else:
        total.add_(stacked_product(left.mT, right).view(total.shape))


def affine(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The rows that a linear layer gives, a stack's too, for tensors that autograd does not follow."""
    if weight.ndim == 2:
        return product(inputs, weight, bias)
    rows = inputs.reshape(weight.shape[0], -1, weight.shape[2])
    output = _by_member(rows, weight) if _is_wide(rows, weight.shape[1]) else stacked_product(rows, weight.mT)
    if bias is not None:
        output.add_(bias[:, None])
    return output.flatten(0, 1)


class StackedAffine(torch.autograd.Function):
    """A linear layer for each member of a stack. The members share out the first axis of the inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = inputs.reshape(len(weight), -1, weight.shape[2])
        ctx.save_for_backward(rows, weight)
        ctx.weights = _weights_need_gradients.get()
        # Detached, it is no view, which clipping would have to copy.
        return affine(rows, weight, bias).view(*inputs.shape[:-1], -1).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = outputs.contiguous().view(len(weight), -1, weight.shape[1])
        return (
            stacked_product(rows, weight).view(*outputs.shape[:-1], -1) if of_inputs else None,
            stacked_product(rows.mT, inputs) if of_weight and ctx.weights else None,
            rows.sum(dim=1) if of_bias and ctx.weights else None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        # A computed weight may owe its gradient to another layer, so `outputs_only` must not skip it.
        plain = isinstance(self.weight, nn.Parameter)
        return _followed_affine(input, self.weight, self.bias) if plain else super().forward(input)


class TransposedLinear(nn.Module):
    """Stands in for GPT-2's Conv1D, a linear layer whose weight has the inputs first."""

    weight: nn.Parameter
    bias: nn.Parameter

    def forward(self, x: Tensor) -> Tensor:
        return _followed_affine(x, self.weight.T, self.bias)


def use_in(model: nn.Module) -> None:
    """Give the model's linear layers these products."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
        elif (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D"):
            layer.__class__ = TransposedLinear


def _followed_affine(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # Only torch's own operations can be vectorised.
    if inputs.ndim < 2 or not _pays(inputs, weight) or torch_internals.under_torch_func():
        return nn.functional.linear(inputs, weight, bias)
    output: Tensor = _Affine.apply(inputs.contiguous(), weight, bias)  # type: ignore[no-untyped-call]
    return output


def outputs_only() -> AbstractContextManager[None]:
    """Tell `Linear` to skip its weights' gradients. Autograd says so only to torch's own layers."""
    return _setting(_weights_need_gradients, False)


def skipping_padding(drawn: Tensor | None) -> AbstractContextManager[None]:
    """Let a stack's wide layers skip each member's padding. `drawn` is (members, examples), and 0 there."""
    return _setting(_drawn, drawn)


@contextmanager
def _setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _is_wide(rows: Tensor, columns: int) -> bool:
    """Whether a member's product is worth a call of its own, which copies no weights and can skip padding."""
    return _on_onednn(rows) and rows.shape[1] * rows.shape[2] * columns >= _LARGE


def _without_padding(rows: Tensor) -> list[Tensor]:
    """Each member's rows, as far as its last example."""
    if (drawn := _drawn.get()) is None:
        return list(rows)
    examples = drawn.shape[1]
    ends = np.where(drawn.numpy(), np.arange(1, examples + 1), 1).max(axis=1)
    counts = (ends + -ends % _ROWS) * (rows.shape[1] // examples)
    return [rows[place, :count] for place, count in enumerate(counts.tolist())]


def _by_member(rows: Tensor, weights: Tensor) -> Tensor:
    parts = []
    for own, weight in zip(_without_padding(rows), weights.unbind(), strict=True):
        found = _product(own, weight)
        # The padding gets real outputs, since a later layer might divide by zeros.
        parts += [found, found[:1].expand(rows.shape[1] - found.shape[0], -1)]
    return torch.cat(parts).view(*rows.shape[:2], -1)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        ctx.weights = _weights_need_gradients.get()
        return _product(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = outputs.reshape(-1, len(weight))
        return (
            _product(outputs, weight.T) if of_inputs else None,
            _product(rows.T, inputs.view(len(rows), -1).T) if of_weight and ctx.weights else None,
            rows.sum(dim=0) if of_bias and ctx.weights else None,
        )


@cache
def _keeps_float32() -> bool:
    """Whether oneDNN takes a product that it may round, and declines to, as it does without AMX tiles."""
    usable = _HAS_ONEDNN and hasattr(torch.backends.mkldnn, "matmul")
    if not (usable and torch_internals.onednn_takes_bfloat16()) or torch_internals.may_have_amx():
        return False
    values = torch.full((2, 256, 256), 1 + 2**-12)
    return bool((_allowing_bfloat16(torch.bmm, values, values) > 256).all())


def _allowing_bfloat16(multiply: Callable[[Tensor, Tensor], Tensor], left: Tensor, right: Tensor) -> Tensor:
    """Torch's own products go to oneDNN only where it is allowed to round."""
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        return multiply(left, right)
    finally:
        settings.fp32_precision = "none"  # If it followed torch's general setting, it does so again.
        if settings.fp32_precision != before:
            settings.fp32_precision = before


def _pays(left: Tensor, right: Tensor) -> bool:
    usable = _on_onednn(left) and left.dtype == right.dtype
    return usable and left.numel() * right.shape[0] >= _LARGE and left.shape[-1] == right.shape[1]


def _on_onednn(values: Tensor) -> bool:
    return _HAS_ONEDNN and values.is_cpu and values.dtype == torch.float32


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if _keeps_float32():
        _allowing_bfloat16(total.addmm_, left, right.T)
    else:
        total.add_(_product(left, right))


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN is fast only on dense memory, in either order.
    right = right if right.T.is_contiguous() else right.contiguous()
    return torch_internals.onednn_linear(left, right, bias)
