"""Which trials train as one stack."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from dpcalc.calibration.trials import Trial
from dpcalc.runs.toeplitz import Blt
from dpcalc.training.batches import rows_for
from dpcalc.training.clipping import probe
from dpcalc.training.learner import Learner
from dpcalc.training.models import trainable
from dpcalc.training.stack import has_stacked_layers

Item = TypeVar("Item")

# What a stack may hold at once: what a CPU's cache serves well, or a small part of any GPU.
_MEMORY = {"cpu": 32 << 20, "cuda": 1 << 30}
# Where fewer fit, a member is so large that its padding costs more than the shared overhead saves.
_FEWEST = {"cpu": 12, "cuda": 3}
_MOST = 64


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The bytes that a model needs in a stack."""

    example: int
    weights: int

    @classmethod
    def of(
        cls, learners: Sequence[Learner], x: Tensor, y: Tensor, device: torch.device
    ) -> "Footprint | None":
        """None where it cannot be stacked. Each seed's model is tried on a CPU, on a few examples."""
        models = [learner.model for learner in learners]
        convolves = any(weight.ndim > 2 for weight in models[0].parameters())
        # A CPU is quicker with convolutions one by one.
        if convolves and device.type == "cpu":
            return None
        if not (all(map(has_stacked_layers, models)) and x.is_floating_point()):
            return None
        with suppress(Exception):  # A model's own code can fail in any way on weights with one more axis.
            if example := probe.stacked_bytes(learners, x, y):
                return cls(example=example, weights=sum(each.nbytes for each in trainable(models[0])))
        return None

    def room(self, trial: Trial, device: torch.device) -> int:
        """How many such trials a stack takes. 0 where each is better off as it is."""
        # The weights, their gradient, its noise, the optimiser's state, and the past of correlated noise.
        past = trial.column.decays if isinstance(trial.column, Blt) else trial.column or ()
        copies = 4 + len(past)
        rows = rows_for(trial, on_cpu=device.type == "cpu")
        fits = _MEMORY[device.type] // (rows * self.example + copies * self.weights)
        return min(fits, _MOST) if fits >= _FEWEST[device.type] else 0


def likeness(trial: Trial) -> Trial:
    """The same for trials that can share a stack."""
    if trial.pca_sigma:  # It has examples of its own.
        return trial
    return replace(
        trial,
        seed=0,
        lr=0,
        sigma=0,
        clip=trial.clip and 1,
        rounds=trial.rounds and replace(trial.rounds, sigmas=()),
    )


def in_stacks(
    items: Iterable[Item], kind: Callable[[Item], Hashable], room: Callable[[Item], int], workers: int = 1
) -> list[Sequence[Item]]:
    """Stacks of one kind each, even in size, and enough of them for so many workers.

    >>> in_stacks(range(9), lambda item: item < 2, lambda _: 4)
    [[0, 1], [2, 4, 6, 8], [3, 5, 7]]
    """
    kinds: dict[Hashable, list[Item]] = {}
    for item in items:
        kinds.setdefault(kind(item), []).append(item)
    share = math.ceil(sum(map(len, kinds.values())) / workers)
    stacks: list[Sequence[Item]] = []
    for alike in kinds.values():
        size = max(min(room(alike[0]), share), 1)
        count = math.ceil(len(alike) / size)
        stacks += [alike[start::count] for start in range(count)]
    return stacks
