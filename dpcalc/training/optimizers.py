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
    """Moves each parameter along the tensor that `gradients` holds for it. Those are views of `flat`.

    Torch's functions take one rate, as a Python number. A stack has several, and a step that is `replayed`
    must read its own from the device. There they find the move for a rate of 1, which is then scaled.
    """

    def __init__(
        self,
        learner: Learner,
        flat: Tensor,
        gradients: dict[nn.Parameter, Tensor],
        trials: Sequence[Trial],
        *,
        replayed: bool,
    ) -> None:
        self._trial = trials[0]
        self._parameters: list[Tensor] = list(gradients)
        self._gradients = list(gradients.values())
        self._rates: Tensor | None = None
        is_plain = self._trial.optimizer == "sgd" and not self._trial.momentum
        self._plain_stack = learner if is_plain and isinstance(learner, Stack) else None
        if isinstance(learner, Stack) or replayed:
            moves, parts = learner.zeros()
            if isinstance(learner, Stack):
                self._rates = flat.new_tensor([[trial.lr] for trial in trials])
                self._moves = {learner.weights: moves}
            else:
                self._rates = flat.new_tensor(self._trial.lr)
                self._moves = dict(zip(gradients, parts, strict=True))
            self._trial = replace(self._trial, lr=1)
            self._parameters, self._gradients = [moves], [flat]
        self._means: list[Tensor] = []
        self._squares: list[Tensor] = []
        self._counts: list[Tensor] = []
        self._velocities: list[Tensor | None] = [None] * len(self._gradients)
        if self._trial.optimizer == "adam":
            self._means = [torch.zeros_like(gradient) for gradient in self._gradients]
            self._squares = [torch.zeros_like(gradient) for gradient in self._gradients]
            self._counts = [torch.zeros((), device=gradient.device) for gradient in self._gradients]

    @property
    def state(self) -> list[Tensor]:
        """What a step leaves for the next, beside the weights. The first makes the velocities."""
        velocities = [each for each in self._velocities if each is not None]
        return [*self._parameters, *velocities, *self._means, *self._squares, *self._counts]

    def rate(self, number: int) -> float | Tensor:
        """What `step` takes at this point of the schedule."""
        rate = learning_rate(self._trial, number)
        return rate if self._rates is None else self._rates * rate

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        if not isinstance(rate, Tensor):
            self._move(rate)
            return
        if self._plain_stack:  # One pass over the weights, and not three.
            self._plain_stack.weights.addcmul_(self._gradients[0], rate, value=-1)
            return
        self._move(1.0)
        for weights, move in self._moves.items():
            weights.addcmul_(move, rate)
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
