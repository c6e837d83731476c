"""The six places to put noise. A mechanism turns one batch into the gradient of one step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Trial
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.learner import Learner
from dpcalc.training.models import BatchNorm, trainable
from dpcalc.training.noise import CorrelatedNoise, Noise
from dpcalc.training.sampling import chunks, padded
from dpcalc.training.streams import Streams

_CHUNK = 512


class Noiseless:
    """The gradient of the batch's summed loss over the expected batch size. Subclasses add the noise."""

    def __init__(self, learner: Learner, trial: Trial, streams: Streams) -> None:
        self.model, self.objective, self.trial = learner.model, learner.objective, trial
        self.parameters = trainable(self.model)
        self.device = self.parameters[0].device
        self.noise = Noise(streams, "noise", self.device)
        # One buffer, so that a step's noise is one call.
        sizes = [parameter.numel() for parameter in self.parameters]
        self.flat = self.parameters[0].new_zeros(sum(sizes))
        self.gradients = {
            parameter: part.as_strided(parameter.shape, torch.empty_like(parameter).stride())
            for parameter, part in zip(self.parameters, torch.split(self.flat, sizes), strict=True)
        }
        self._mixes = any(isinstance(layer, BatchNorm) for layer in self.model.modules())

    def compute(self, x: Tensor, y: Tensor) -> None:
        """Fill `gradients`. The batch may be empty."""
        self.start()
        if len(x) < (2 if self._mixes else 1):  # A batch norm cannot take one example.
            return
        with self.noisy_forward():
            for examples, labels in chunks(self.model, x, y, _CHUNK):
                outputs = self.model(examples if self._mixes else padded(examples))[: len(labels)]
                losses = self.objective.losses(outputs, self.targets(labels, outputs))
                loss = self.objective.weighted(losses, labels).sum()
                found = torch.autograd.grad(loss / self.trial.batch_size, self.parameters, allow_unused=True)
                for total, gradient in zip(self.gradients.values(), found, strict=True):
                    if gradient is not None:
                        total.add_(gradient)

    def start(self) -> None:
        self.flat.zero_()

    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        """While this is open, the model's forward pass has the mechanism's noise, if it puts any there."""
        yield

    def targets(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return labels

    def noise_layer(self, noise: Noise, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (inputs[0] + noise.like(inputs[0], self.trial.sigma), *inputs[1:])


class DpSgd(Noiseless):
    """N(0, (sigma C)^2) on the sum of gradients clipped to C, over the expected batch size.

    Under dp-ftrl the noise is correlated over the steps.
    """

    def __init__(self, learner: Learner, trial: Trial, streams: Streams, clipper: Clipper) -> None:
        super().__init__(learner, trial, streams)
        self.clipper = clipper
        if trial.column:
            self.noise = CorrelatedNoise(streams, "noise", self.flat, trial.column)

    def compute(self, x: Tensor, y: Tensor) -> None:
        weight = 1 / self.trial.batch_size
        self.noise.fill(self.flat, self.trial.sigma * self.clipper.sensitivity * weight)
        self.clipper.add_clipped_sum(x, y, self.gradients, weight)


class InputNoise(Noiseless):
    @contextmanager
    def noisy_forward(self) -> Iterator[None]:
        with self.model.register_forward_pre_hook(partial(self.noise_layer, self.noise)):
            yield


class HiddenNoise(Noiseless):
    """Noise layers, dealt out from the front over `noise_sites`. Each has its own stream."""

    def __init__(self, learner: Learner, trial: Trial, streams: Streams) -> None:
        super().__init__(learner, trial, streams)
        sites = noise_sites(self.model)
        self._layers = [
            (site, Noise(streams, f"noise layer {position}", self.device))
            for position, site in enumerate(islice(cycle(sites), trial.noise_layers or len(sites)))
        ]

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
            parameter.data = parameter.data + self.noise.like(parameter, self.trial.sigma)
        try:
            yield
        finally:
            for parameter, data in zip(self.parameters, clean, strict=True):
                parameter.data = data


class GradientNoise(Noiseless):
    def start(self) -> None:
        self.noise.fill(self.flat, self.trial.sigma)


class LabelNoise(Noiseless):
    def targets(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return self.objective.noisy_labels(labels, partial(self.noise.like, outputs, self.trial.sigma))


_UNCLIPPED = {
    "none": Noiseless,
    "input": InputNoise,
    "hidden": HiddenNoise,
    "weights": WeightNoise,
    "gradients": GradientNoise,
    "labels": LabelNoise,
}


def mechanism_for(learner: Learner, trial: Trial, streams: Streams, clipper: Clipper | None) -> Noiseless:
    if not trial.is_private:
        return _UNCLIPPED[trial.mechanism](learner, trial, streams)
    if clipper is None:
        raise TypeError("dp-sgd needs a clipper")
    return DpSgd(learner, trial, streams, clipper)


def noise_sites(model: nn.Module) -> list[nn.Module]:
    """Each convolution and hidden layer; in a model that has none, the output layer."""
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    return [*layers[:-1]] or [*layers]
