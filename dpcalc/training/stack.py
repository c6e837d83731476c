"""Several trials' models as one, whose weights have a leading axis.

A step of a small model is nearly all overhead, which a stack pays once. A plain `Learner` is a stack of one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dpcalc.training.devices import in_whole_lanes
from dpcalc.training.learner import Learner
from dpcalc.training.models import clone, trainable
from dpcalc.training.stacked_layers import stacked_class


@dataclass(frozen=True, eq=False)
class Stack(Learner):
    """It takes as many examples for each member, one member after the other."""

    members: Sequence[Learner]
    """Their weights are views of the stack's, so each can be scored, read and loaded alone."""
    weights: Tensor
    """A row for each member."""

    @classmethod
    def of(cls, members: Sequence[Learner]) -> "Stack":
        model = clone(members[0].model)
        weights, parts = _rows_like(trainable(model), len(members))
        for parameter, part in zip(trainable(model), parts, strict=True):
            parameter.data = part
        for layer in model.modules():
            layer.__class__ = stacked_class(layer) or type(layer)
        for place, member in enumerate(members):
            for parameter, part in zip(trainable(member.model), parts, strict=True):
                parameter.data = part[place].copy_(parameter.data)
        return cls(model, members[0].objective, members, weights)

    def zeros(self) -> tuple[Tensor, list[Tensor]]:
        return _rows_like(trainable(self.members[0].model), len(self.members))

    def chunks(self, x: Tensor, y: Tensor, most: int) -> Iterable[tuple[Tensor, Tensor]]:
        return [(x, y)]  # The number of members was chosen so that it fits.

    def padded(self, x: Tensor) -> Tensor:
        return x


def _rows_like(parameters: Sequence[Tensor], count: int) -> tuple[Tensor, list[Tensor]]:
    """So many rows of zeros, and views of them as each parameter with a leading axis."""
    sizes = [parameter.numel() for parameter in parameters]
    width = in_whole_lanes(sum(sizes))  # So a row may end in a few values that nothing reads.
    rows = parameters[0].new_zeros(count, width)
    return rows, [
        part.as_strided((count, *parameter.shape), (width, *torch.empty_like(parameter).stride()))
        for parameter, part in zip(parameters, torch.split(rows[:, : sum(sizes)], sizes, dim=1), strict=True)
    ]


def has_stacked_layers(model: nn.Module) -> bool:
    """Whether every weight trains, in one layer that has a stacked form, and the model keeps nothing else."""
    layers = [layer for layer in model.modules() if list(layer.parameters(recurse=False))]
    owned = [each for layer in layers for each in layer.named_parameters(recurse=False)]
    return (
        all(map(stacked_class, layers))
        and {name for name, _ in owned} <= {"weight", "bias"}
        and len(owned) == len(trainable(model))
        and not list(model.buffers())
    )
