"""The six places to put noise. A mechanism turns one batch into the gradient of one step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from operator import mul

import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Trial
from dpcalc.training.batches import Part
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.clipping.methods import by_layer
from dpcalc.training.learner import Learner
from dpcalc.training.models import BatchNorm, trainable
from dpcalc.training.noise import CorrelatedNoise, Noise
from dpcalc.training.products import skipping_padding
from dpcalc.training.streams import Streams

CHUNK = 512
"""The most examples in one pass without clipping."""


class Noiseless:
    """The gradient of the batch's summed loss over the expected batch size. Subclasses add the noise."""

    def __init__(self, learner: Learner, trials: Sequence[Trial], streams: Sequence[Streams]) -> None:
        self.learner, self.model, self.objective = learner, learner.model, learner.objective
        self.trial, self.sigmas = trials[0], [trial.sigma for trial in trials]
        self._part_sigmas = self.sigmas
        self.parameters = trainable(self.model)
        self.device = self.parameters[0].device
        self.noise = Noise(streams, "noise", self.device)
        # One buffer, so that a step's noise is one call.
        self.flat, parts = learner.zeros()
        self.gradients = dict(zip(self.parameters, parts, strict=True))
        self._mixes = any(isinstance(layer, BatchNorm) for layer in self.model.modules())

    @property
    def generators(self) -> list[torch.Generator]:
        return self.noise.generators

    def compute(self, *parts: Part) -> None:
        """Fill `gradients` from the parts of a batch, which may be empty."""
        self.start()
        if len(parts[0].x) < (2 if self._mixes else 1):  # A batch norm cannot take one example.
            return
        with self.noisy_forward():
            for x, y, drawn, reaches in parts:
                # A member's stream must not move on for another member's long batch.
                self._part_sigmas = list(map(mul, self.sigmas, reaches)) if reaches else self.sigmas
                for examples, labels in self.learner.chunks(x, y, CHUNK):
                    self._add_gradient(examples, labels, drawn)

    def _add_gradient(self, x: Tensor, y: Tensor, drawn: Tensor | None) -> None:
        if self.trial.mechanism == "none" and self.learner.chain_for(x):
            self._add_gradient_of_chain(x, y, drawn)
            return
        outputs = self.model(x if self._mixes else self.learner.padded(x))[: len(y)]
        losses = self.objective.weighted(self.objective.losses(outputs, self.targets(y, outputs)), y)
        loss = (losses if drawn is None else losses * drawn.flatten()).sum()
        found = torch.autograd.grad(loss / self.trial.batch_size, self.parameters, allow_unused=True)
        for total, gradient in zip(self.gradients.values(), found, strict=True):
            if gradient is not None:
                total.add_(gradient)

    def _add_gradient_of_chain(self, x: Tensor, y: Tensor, drawn: Tensor | None) -> None:
        """A chain's clipping is quicker than autograd, so this is that with every example left whole."""
        x = self.learner.padded(x)
        weights = (x.new_ones(len(x)) if drawn is None else drawn) / self.trial.batch_size
        weights = self.objective.weighted(weights.flatten(), y).view(weights.shape)
        with skipping_padding(drawn):
            for parameter, gradients in by_layer(self.learner, x, y).items():
                gradients.add_to(self.gradients[parameter], weights)

    def start(self) -> None:
        self.flat.zero_()

    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        """While this is open, the model's forward pass has the mechanism's noise, if it puts any there."""
        yield

    def targets(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return labels

    def noise_layer(self, noise: Noise, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (inputs[0] + noise.like(inputs[0], self._part_sigmas), *inputs[1:])


class DpSgd(Noiseless):
    """N(0, (sigma C)^2) on the sum of gradients clipped to C, over the expected batch size.

    Under dp-ftrl the noise is correlated over the steps.
    """

    def __init__(
        self, learner: Learner, trials: Sequence[Trial], streams: Sequence[Streams], clipper: Clipper
    ) -> None:
        super().__init__(learner, trials, streams)
        self.clipper = clipper
        self._weight = 1 / self.trial.batch_size
        self._deviations = [
            sigma * sensitivity * self._weight
            for sigma, sensitivity in zip(self.sigmas, clipper.sensitivities, strict=True)
        ]
        if self.trial.column:
            self.noise = CorrelatedNoise(streams, "noise", self.flat, self.trial.column)

    def compute(self, *parts: Part) -> None:
        self.noise.fill(self.flat, self._deviations)
        for x, y, drawn, _ in parts:
            weight = self._weight if drawn is None else self._weight * drawn
            self.clipper.add_clipped_sum(x, y, self.gradients, weight)


class InputNoise(Noiseless):
    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        with self.model.register_forward_pre_hook(partial(self.noise_layer, self.noise)):
            yield


class HiddenNoise(Noiseless):
    """Noise layers, dealt out from the front over `noise_sites`. Each has its own stream."""

    def __init__(self, learner: Learner, trials: Sequence[Trial], streams: Sequence[Streams]) -> None:
        super().__init__(learner, trials, streams)
        sites = noise_sites(self.model)
        self._layers = [
            (site, Noise(streams, f"noise layer {position}", self.device))
            for position, site in enumerate(islice(cycle(sites), self.trial.noise_layers or len(sites)))
        ]

    @property
    def generators(self) -> list[torch.Generator]:
        return [generator for _, noise in self._layers for generator in noise.generators]

    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for site, noise in self._layers:
                hooks.enter_context(site.register_forward_pre_hook(partial(self.noise_layer, noise)))
            yield


class WeightNoise(Noiseless):
    """The gradient is taken at noisy weights, and applied to the clean ones."""

    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        clean = [parameter.data for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.data = parameter.data + self.noise.like(parameter, self.sigmas)
        try:
            yield
        finally:
            for parameter, data in zip(self.parameters, clean, strict=True):
                parameter.data = data


class GradientNoise(Noiseless):
    def start(self) -> None:
        self.noise.fill(self.flat, self.sigmas)


class LabelNoise(Noiseless):
    def targets(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return self.objective.noisy_labels(labels, partial(self.noise.like, outputs, self._part_sigmas))


_UNCLIPPED = {
    "none": Noiseless,
    "input": InputNoise,
    "hidden": HiddenNoise,
    "weights": WeightNoise,
    "gradients": GradientNoise,
    "labels": LabelNoise,
}


def mechanism_for(
    learner: Learner, trials: Sequence[Trial], streams: Sequence[Streams], clipper: Clipper | None
) -> Noiseless:
    if not trials[0].is_private:
        return _UNCLIPPED[trials[0].mechanism](learner, trials, streams)
    if clipper is None:
        raise TypeError("dp-sgd needs a clipper")
    return DpSgd(learner, trials, streams, clipper)


def noise_sites(model: nn.Module) -> list[nn.Module]:
    """Each convolution and hidden layer; in a model that has none, the output layer."""
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    return [*layers[:-1]] or [*layers]
