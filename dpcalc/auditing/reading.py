"""Reading one update: the gradients that torch's optimisers were given, or else the change in the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


class OptimizerSteps:
    """What optimisers do to `weights`. Each dictionary is by a tensor's place, and summed over steps."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.gradients: dict[int, Tensor] = {}
        self.moves: dict[int, Tensor] = {}
        self._weights = weights
        self._optimizers: list[Optimizer] = []
        self._before: dict[int, Tensor] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_optimizer_step_pre_hook(self._start), register_optimizer_step_post_hook(self._end):
            yield

    def rates(self) -> Tensor:
        """The learning rates now, which also shape the weights."""
        return torch.tensor([float(group.get("lr") or 0) for group in self._groups()], dtype=torch.float64)

    def trains_others(self) -> bool:
        """Whether an optimiser has a trainable tensor that is not among `weights`."""
        known = set(map(id, self._weights))
        tensors = (each for group in self._groups() for each in group["params"])
        return any(each.requires_grad and id(each) not in known for each in tensors)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._optimizers for group in each.param_groups]

    def _start(self, optimizer: Optimizer, *_: object) -> None:
        self._optimizers.append(optimizer)
        stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        self._before = {
            place: flat(weight) for place, weight in enumerate(self._weights) if id(weight) in stepped
        }

    def _end(self, *_: object) -> None:
        # A closure or a subclass sets the gradients within the step. Of nested steps, the innermost counts.
        before, self._before = self._before, {}
        for place, start in before.items():
            weight = self._weights[place]
            self.moves[place] = self.moves.get(place, 0) + (flat(weight) - start)
            gradient = torch.zeros_like(start) if weight.grad is None else flat(weight.grad.to_dense())
            self.gradients[place] = self.gradients.get(place, 0) + gradient


def flat(tensor: Tensor) -> Tensor:
    """A copy in one row, on the CPU, in double precision."""
    return tensor.detach().to("cpu", torch.float64, copy=True).reshape(-1)
