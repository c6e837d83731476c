"""Calling a model that takes several inputs, or returns more than its logits."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dpcalc.training.data.records import Argument


class Called(nn.Module):
    """From one tensor to one tensor. With `arguments`, each row is taken apart into those."""

    def __init__(self, model: nn.Module, arguments: tuple[Argument, ...] = ()) -> None:
        super().__init__()
        self.model, self.arguments = model, arguments

    def forward(self, x: Tensor) -> Any:
        if not self.arguments:
            return logits_of(self.model(x))
        by_position, by_name = [], {}
        for argument, columns in zip(self.arguments, x.split_with_sizes(self._widths, dim=1), strict=True):
            values = columns.to(argument.dtype, copy=True).view(len(x), *argument.shape)
            if argument.name is None:
                by_position.append(values)
            else:
                by_name[argument.name] = values
        return logits_of(self.model(*by_position, **by_name))

    def whole_numbers(self) -> Tensor:
        """Which columns of a row are indices or flags."""
        whole = torch.tensor([not argument.dtype.is_floating_point for argument in self.arguments])
        return whole.repeat_interleave(torch.tensor(self._widths))

    @property
    def _widths(self) -> list[int]:
        return [math.prod(argument.shape) for argument in self.arguments]


def logits_of(outputs: Any) -> Any:
    """The entry or the attribute named logits. Any other result stays as it is."""
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs)
    return getattr(outputs, "logits", outputs)
