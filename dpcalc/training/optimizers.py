"""SGD and Adam, through torch's functions: its optimiser classes take a second to import their compiler."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from dpcalc.calibration.trials import Trial
from dpcalc.training.learner import Learner
from dpcalc.training.stack import Stack


def learning_rate(trial: Trial, step: int) -> float:
    """Falls in a straight line over the decay's steps, then stays.

    >>> trial = Trial(steps=20, batch_size=1, lr=0.1, lr_decay=0.5, decay_steps=10)
    >>> [round(learning_rate(trial, step), 3) for step in (0, 5, 10, 15)]
    [0.1, 0.075, 0.05, 0.05]
    """
    done = min(1, step / trial.decay_steps) if trial.decay_steps else 0
    return trial.lr * (1 + (trial.lr_decay - 1) * done)


class Optimizer:
    """Moves each parameter along the tensor that `gradients` holds for it. Those are views of `flat`."""

    def __init__(
        self, learner: Learner, flat: Tensor, gradients: dict[nn.Parameter, Tensor], trials: Sequence[Trial]
    ) -> None:
        self._trial = trials[0]
        self._parameters: list[Tensor] = list(gradients)
        self._gradients = list(gradients.values())
        self._stack = learner if isinstance(learner, Stack) else None
        if self._stack:
            # Torch's functions take one rate, so they find the move for a rate of 1, which is then scaled.
            self._rates = flat.new_tensor([[trial.lr] for trial in trials])
            self._trial = replace(self._trial, lr=1)
            self._parameters, self._gradients = [torch.zeros_like(flat)], [flat]
        self._velocities: list[Tensor | None] = [None] * len(self._gradients)
        if self._trial.optimizer == "adam":
            self._means = [torch.zeros_like(gradient) for gradient in self._gradients]
            self._squares = [torch.zeros_like(gradient) for gradient in self._gradients]
            self._counts = [torch.zeros((), device=gradient.device) for gradient in self._gradients]

    @torch.no_grad()
    def step(self, number: int) -> None:
        self._move(learning_rate(self._trial, number))
        if self._stack:
            self._stack.weights.addcmul_(self._parameters[0], self._rates)
            self._parameters[0].zero_()

    def _move(self, lr: float) -> None:
        if self._trial.optimizer == "adam":
            adam(
                self._parameters,
                self._gradients,
                self._means,
                self._squares,
                [],
                self._counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        else:
            sgd(
                self._parameters,
                self._gradients,
                self._velocities,
                foreach=self._gradients[0].is_cuda,
                weight_decay=0.0,
                momentum=self._trial.momentum,
                lr=lr,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
