"""A loss of the user's, in place of the task's."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import torch
from torch import Tensor

from dpcalc.calibration.scores import Answers, Metric
from dpcalc.errors import InputError
from dpcalc.training.models import clone
from dpcalc.training.objectives import Objective
from dpcalc.training.sampling import spaced

Loss = Callable[[Tensor, Tensor], Tensor]

_PROBED_VALUES = 1 << 14
_CONTRACT = (
    "It must take (outputs, labels) and return one value for each example, as reduction='none' does. "
    "For a model with one output, compare outputs[:, 0] with labels.float()."
)


class OwnLoss(Objective):
    """The task's metrics score it, where the model's outputs are those that the task knows."""

    def __init__(self, usual: Objective, loss: Loss) -> None:
        self._usual, self._loss = usual, loss
        self.task, self.metrics, self.outputs = usual.task, usual.metrics, usual.outputs
        self._wanted: str | None = None
        self._one_logit = self._probability = self._unreadable = False

    def on(self, device: torch.device) -> Self:
        moved = super().on(device)
        if isinstance(self._loss, torch.nn.Module):
            moved._loss = clone(self._loss).to(device)
        return moved

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # Scoring is in double precision, which the loss's own weights may not be.
        return self._loss(outputs.float(), labels).reshape(len(labels)).to(outputs.dtype)

    def predictions(self, outputs: Tensor) -> Tensor:
        if self._unreadable:
            return outputs.new_zeros(len(outputs))
        if self._probability:
            outputs = outputs.logit(eps=1e-15)
        if self._one_logit:
            outputs = torch.nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
        return self._usual.predictions(outputs)

    def choose_metric(self, wanted: str | None, labels: Tensor) -> None:
        self._usual.choose_metric(wanted, labels)
        self._wanted, self.metric = wanted, self._usual.metric

    @property
    def scorer(self) -> Metric:
        return super().scorer if self.metric == "loss" else self._usual.scorer

    def trivial_score(self, labels: Tensor) -> float | None:
        return None if self.metric == "loss" else self._usual.trivial_score(labels)

    def check_outputs(self, shape: tuple[int, ...], examples: int) -> None:
        """Any shape will do for the loss, but the other metrics need the task's."""
        self._one_logit = self.outputs == 2 and shape in ((examples,), (examples, 1))
        try:
            self._usual.check_outputs((examples, 2) if self._one_logit else shape, examples)
        except InputError:
            if shape[:1] != (examples,) or self._wanted not in (None, "loss"):
                raise
            self._unreadable, self.metric = True, "loss"

    def made_up_labels(self, outputs: Tensor) -> Tensor:
        return self._usual.made_up_labels(outputs)

    def noisy_labels(self, labels: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        return self._usual.noisy_labels(labels, noise)

    def accuracy(self, answers: Answers) -> float | None:
        return None if self._unreadable else self._usual.accuracy(answers)

    def snr_db(self, answers: Answers) -> float | None:
        return None if self._unreadable else self._usual.snr_db(answers)

    def confusion(self, answers: Answers) -> tuple[tuple[int, ...], ...]:
        return () if self._unreadable else self._usual.confusion(answers)

    @torch.enable_grad()
    def check(self, outputs: Tensor, labels: Tensor) -> None:
        """Refuse a loss whose value for one example depends on another: clipping would not bound that."""
        # The rarest and the commonest label are both among them.
        labels = labels.sort().values if labels.ndim == 1 else labels
        labels = torch.cat([labels[spaced(len(labels), 2 * len(outputs) + 1)], labels[-1:]])
        outputs = outputs[torch.arange(len(labels)) % len(outputs)]
        together = self._checked(outputs, labels)
        alone = torch.cat(
            [
                self._checked(*pair)
                for pair in zip(torch.split(outputs, 1), torch.split(labels, 1), strict=True)
            ]
        )
        if not torch.allclose(together, alone, rtol=1e-3, atol=1e-5, equal_nan=True):
            raise InputError(
                "`loss` gives an example another value alone than in a batch, so no clip norm bounds one "
                "example's effect. Take out any sum, mean or count over the batch, and anything random."
            )
        self._probability = self._one_logit and self._takes_probability(outputs[:2])

    def _takes_probability(self, outputs: Tensor) -> bool:
        """Whether it favours neither class at one half, or has no value below zero. A logit's does."""
        classes = torch.arange(2)
        try:
            below_zero = self.losses(torch.full_like(outputs, -1), classes)
        except RuntimeError:
            return True
        at_half = self.losses(torch.full_like(outputs, 0.5), classes)
        return not below_zero.isfinite().all() or torch.allclose(at_half[0], at_half[1])

    @torch.enable_grad()
    def digest(self, outputs: Tensor, labels: Tensor) -> str:
        """Of its code, and of its values on many outputs, which also show the constants that it reads."""
        code = getattr(self._loss, "__code__", None)
        digest = hashlib.sha256(code.co_code if code else b"")
        labels = labels[spaced(len(labels), math.ceil(_PROBED_VALUES / outputs[0].numel()))]
        shares = torch.rand(len(labels), *outputs.shape[1:], generator=torch.Generator().manual_seed(0))
        for tried in (shares, -shares, 4 * shares - 2, 100 * shares - 50):
            with suppress(Exception):  # It may take only probabilities.
                values = self.losses(tried.requires_grad_(), labels)
                digest.update(values.detach().numpy().tobytes())
                digest.update(torch.autograd.grad(values.sum(), tried)[0].numpy().tobytes())
        return digest.hexdigest()

    def _checked(self, outputs: Tensor, labels: Tensor) -> Tensor:
        try:
            values: object = self._loss(outputs.clone().requires_grad_(), labels.clone())
        except Exception as error:
            raise InputError(
                f"`loss` raised {type(error).__name__}: {error}. {_CONTRACT} The outputs have shape "
                f"{tuple(outputs.shape)}, and the labels are {labels.dtype} of shape {tuple(labels.shape)}."
            ) from error
        if not isinstance(values, Tensor) or values.numel() != len(labels):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"`loss` returns {found} for outputs of shape {tuple(outputs.shape)} and labels of shape "
                f"{tuple(labels.shape)}. {_CONTRACT}"
            )
        if not values.requires_grad:
            raise InputError("`loss` has no gradient. Compute it from the outputs with torch's operations.")
        return values.detach().flatten()
