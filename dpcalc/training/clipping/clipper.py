"""The clipped sum of a batch's gradients."""

import math
import statistics
from functools import reduce

import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Clip
from dpcalc.errors import InputError
from dpcalc.options.calibration import Clipping
from dpcalc.training.clipping import probe
from dpcalc.training.clipping.gradients import ByParameter
from dpcalc.training.learner import Learner
from dpcalc.training.models import trainable
from dpcalc.training.sampling import a_few, chunks, spaced
from dpcalc.training.streams import Streams

_MEDIAN_EXAMPLES = 1000


class Clipper:
    """Clips one model's gradients, whatever weights are loaded into it later.

    `x` and `y` are the training examples: a few are tried on the model, and a `clip` of "auto" is their
    median gradient norm at the present weights. Under per-layer clipping `clip` bounds each layer.
    """

    def __init__(
        self, learner: Learner, x: Tensor, y: Tensor, clip: Clip, clipping: Clipping = "flat"
    ) -> None:
        self._learner = learner
        examples = a_few(x)
        labels = y[torch.arange(len(examples)) * len(y) // len(examples)]  # Any valid ones will do.
        self._methods, self._chunk = probe.examine(learner, examples, labels)
        self._groups = _layers(learner) if clipping == "per-layer" else [trainable(learner.model)]
        self.bounds = self._medians(x, y) if clip == "auto" else [clip] * len(self._groups)

    @property
    def sensitivity(self) -> float:
        """The most that one example can move the sum, in L2."""
        return math.hypot(*self.bounds)

    @property
    def method(self) -> str:
        return self._methods[0].__name__

    def add_clipped_sum(
        self, x: Tensor, y: Tensor, totals: dict[nn.Parameter, Tensor], weight: float
    ) -> None:
        """Add `weight` times the sum of the examples' clipped gradients to `totals`."""
        for examples, labels in chunks(self._learner.model, x, y, self._chunk):
            gradients = self._gradients(examples, labels)
            for group, bound in zip(self._groups, self.bounds, strict=True):
                norms = _norms(gradients, group)
                if norms is None:
                    continue
                scales = norms.clamp_(min=bound).reciprocal_().mul_(bound * weight)
                scales = self._learner.objective.weighted(
                    scales, labels
                )  # Clipping would undo it in the loss.
                for parameter in group:
                    if parameter in gradients:
                        gradients[parameter].add_to(totals[parameter], scales)
            del gradients  # Free this chunk before the next is made.

    def _gradients(self, x: Tensor, y: Tensor) -> ByParameter:
        try:
            return self._methods[0](self._learner, x, y)
        except (RuntimeError, ValueError):
            # A model that branches on the data can take a path that the probe never saw.
            if len(self._methods) == 1:
                raise
            del self._methods[0]
            return self._gradients(x, y)

    def _medians(self, x: Tensor, y: Tensor) -> list[float]:
        chosen = spaced(len(x), _MEDIAN_EXAMPLES)
        found: list[list[float]] = [[] for _ in self._groups]
        with Streams().as_default("median", x.device):
            for examples, labels in chunks(self._learner.model, x[chosen], y[chosen], self._chunk):
                gradients = self._gradients(examples, labels)
                for values, group in zip(found, self._groups, strict=True):
                    norms = _norms(gradients, group)
                    values += [0.0] * len(labels) if norms is None else norms[: len(labels)].tolist()
        medians = list(map(statistics.median, found))
        if not 0 < max(medians) < math.inf:
            raise InputError(f"`clip` auto finds a median gradient norm of {max(medians)}. Give a number.")
        # A layer behind one that starts at zero has no gradient yet.
        return [median or max(medians) for median in medians]


def _layers(learner: Learner) -> list[list[nn.Parameter]]:
    """Each layer's parameters. A shared one counts with the first layer that has it."""
    owners: dict[nn.Parameter, nn.Module] = {}
    layers: dict[nn.Module, list[nn.Parameter]] = {}
    for layer, parameters in learner.layers.items():
        for parameter in parameters.values():
            if owners.setdefault(parameter, layer) is layer:
                layers.setdefault(layer, []).append(parameter)
    return list(layers.values())


def _norms(gradients: ByParameter, group: list[nn.Parameter]) -> Tensor | None:
    parts = [gradients[parameter].norms() for parameter in group if parameter in gradients]
    return reduce(torch.hypot, parts) if parts else None
