"""The clipped sum of a batch's gradients."""

import math
import statistics
from collections.abc import Sequence

from torch import Tensor, nn

from dpcalc.calibration.trials import Clip
from dpcalc.errors import InputError
from dpcalc.options.calibration import Clipping
from dpcalc.training.clipping import probe
from dpcalc.training.clipping.gradients import ByParameter
from dpcalc.training.clipping.methods import Method, by_layer
from dpcalc.training.learner import Learner
from dpcalc.training.models import trainable
from dpcalc.training.products import skipping_padding
from dpcalc.training.sampling import chunks, spaced
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams

_MEDIAN_EXAMPLES = 1000


class Clipper:
    """Clips one model's gradients, whatever weights are loaded into it later.

    `x` and `y` are the training examples: a few are tried on the model. `clips` has one for each member of a
    stack. "auto" is the examples' median gradient norm at the present weights. Under per-layer clipping a
    clip norm bounds each layer, and a list has a bound for each.
    """

    def __init__(
        self,
        learner: Learner,
        x: Tensor,
        y: Tensor,
        clips: Sequence[Clip | list[float]],
        clipping: Clipping = "flat",
    ) -> None:
        self._learner = learner
        self._groups = _layers(learner) if clipping == "per-layer" else [trainable(learner.model)]
        self._methods: list[Method] = [by_layer]  # Only a model that it suits is stacked.
        self.chunk = 0
        """The most examples of a lone trial in one pass."""
        if not isinstance(learner, Stack):
            self._methods, self.chunk = probe.examine(learner, *probe.a_few_examples(x, y))
        self.bounds: list[list[float]] = [
            self._bounds(place, clip, x, y, clipping) for place, clip in enumerate(clips)
        ]
        """Of each member, for each group of parameters."""
        by_group = self._groups[0][0].new_tensor(self.bounds).T
        self._limits = list(by_group[..., None] if isinstance(learner, Stack) else by_group)

    @property
    def sensitivities(self) -> list[float]:
        """For each member, the most that one example can move the sum, in L2."""
        return [math.hypot(*bounds) for bounds in self.bounds]

    @property
    def method(self) -> str:
        return self._methods[0].__name__

    def add_clipped_sum(
        self, x: Tensor, y: Tensor, totals: dict[nn.Parameter, Tensor], weight: float | Tensor
    ) -> None:
        """Add the examples' clipped gradients, times `weight`, to `totals`. A stack's is (members, rows)."""
        with skipping_padding(weight if isinstance(weight, Tensor) else None):
            for examples, labels in self._learner.chunks(x, y, self.chunk):
                self._add_chunk(examples, labels, totals, weight)

    def _add_chunk(
        self, x: Tensor, y: Tensor, totals: dict[nn.Parameter, Tensor], weight: float | Tensor
    ) -> None:
        gradients = self._gradients(x, y)
        for group, bound in zip(self._groups, self._limits, strict=True):
            norms = _norms(gradients, group)
            if norms is None:
                continue
            scales = norms.view(*bound.shape[:-1], -1).clamp_(min=bound).reciprocal_().mul_(bound * weight)
            # In the loss, clipping would undo the weights of the classes.
            scales = self._learner.objective.weighted(scales.view(-1), y).view(scales.shape)
            for parameter in group:
                if parameter in gradients:
                    gradients[parameter].add_to(totals[parameter], scales)

    def _gradients(self, x: Tensor, y: Tensor) -> ByParameter:
        try:
            return self._methods[0](self._learner, x, y)
        except (RuntimeError, ValueError):
            # A model that branches on the data can take a path that the probe never saw.
            if len(self._methods) == 1:
                raise
            gradients = self._methods[1](self._learner, x, y)
            del self._methods[0]
            return gradients

    def _bounds(
        self, place: int, clip: Clip | list[float], x: Tensor, y: Tensor, clipping: Clipping
    ) -> list[float]:
        if clip != "auto":
            return clip if isinstance(clip, list) else [clip] * len(self._groups)
        if isinstance(self._learner, Stack):
            return Clipper(self._learner.members[place], x, y, [clip], clipping).bounds[0]
        return self._medians(x, y)

    def _medians(self, x: Tensor, y: Tensor) -> list[float]:
        chosen = spaced(len(x), _MEDIAN_EXAMPLES)
        found: list[list[float]] = [[] for _ in self._groups]
        with Streams().as_default("median", x.device):
            for examples, labels in chunks(self._learner.model, x[chosen], y[chosen], self.chunk):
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
    if not parts:
        return None
    squares = parts[0].square()
    for part in parts[1:]:
        squares += part.square()
    return squares.sqrt_()
