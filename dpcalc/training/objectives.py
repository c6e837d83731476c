"""What a model is trained for. A learning task is an `Objective`, and a case in `objective_for`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from dpcalc.calibration import metrics
from dpcalc.calibration.scores import METRICS, Answers, Metric, f1_of
from dpcalc.errors import InputError
from dpcalc.training.data import Data
from dpcalc.training.devices import LANES

# A class with under this part of an even share is rare: accuracy then hardly depends on it.
_RARE = 0.5


class Objective(ABC):
    """All that training knows of the labels."""

    task: str
    metrics: tuple[str, ...]
    """The names in `METRICS` that suit it."""
    metric: str
    """The one that scores it. `choose_metric` may replace it."""
    outputs: int
    """The width of a model's last layer."""
    _class_weights: Tensor | None = None

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One for each example. It may be vectorised, so it must not branch on the values."""

    def slopes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The gradient of the summed losses at these outputs, which autograd does not follow."""
        outputs = outputs.detach().requires_grad_()
        return torch.autograd.grad(self.losses(outputs, labels).sum(), outputs)[0].contiguous()

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """As much of a batch's outputs as the scores need."""

    def choose_metric(self, wanted: str | None, labels: Tensor) -> None:
        """Take the user's, or else the one that suits these training `labels`."""
        if wanted and wanted not in self.metrics:
            raise InputError(
                f"`metric` {wanted} does not suit {self.task}. Use one of {', '.join(self.metrics)}."
            )
        self.metric = wanted or self.metric

    def balance(self, labels: Tensor) -> None:
        """From now on, each class of these training `labels` counts as much as the rarest."""
        if self.task != "classification":
            raise InputError(f"`class_weight` is for classification, not for {self.task}. Leave it out.")
        counts = labels.bincount(minlength=self.outputs)
        rarest = counts[counts > 1].min() if counts.max() > 1 else 1
        self._class_weights = (rarest / counts).clamp(max=1)

    def on(self, device: torch.device) -> Self:
        """A copy for training there. This one stays on the CPU, where it is checked."""
        moved = copy.copy(self)
        if self._class_weights is not None:
            moved._class_weights = self._class_weights.to(device)
        return moved

    def weighted(self, values: Tensor, labels: Tensor) -> Tensor:
        """A value for each label, and any padding, times its class's weight. That is at most 1."""
        if self._class_weights is None:
            return values
        weights = self._class_weights[labels].to(values.dtype)
        return values * pad(weights, (0, len(values) - len(labels)))

    @property
    def scorer(self) -> Metric:
        return METRICS[self.metric]

    def trivial_score(self, labels: Tensor) -> float | None:
        """That of the best model that ignores its inputs, where that is known."""
        return 0.0 if self.metric == "r2" else None

    def accuracy(self, answers: Answers) -> float | None:
        return None

    @abstractmethod
    def check_outputs(self, shape: tuple[int, ...], examples: int) -> None:
        """Refuse a model whose outputs for so many examples have this shape."""

    @abstractmethod
    def made_up_labels(self, outputs: Tensor) -> Tensor:
        """Valid ones, which are always the same. They go into a model's fingerprint."""

    def noisy_labels(self, labels: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """`noise` has the shape of the outputs."""
        raise InputError("`mechanism` labels does not suit these labels. Leave it out.")

    def snr_db(self, answers: Answers) -> float | None:
        return None

    def confusion(self, answers: Answers) -> tuple[tuple[int, ...], ...]:
        return ()


class Classification(Objective):
    """Cross-entropy on one logit for each class."""

    task = "classification"
    metrics = ("accuracy", "balanced-accuracy", "auc", "f1", "loss")
    metric = "accuracy"
    _positive: tuple[int, ...] = ()
    """Of two classes, the rarer."""

    def __init__(self, classes: int) -> None:
        self.outputs = classes

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim == 1 and _is_narrow(outputs):
            return cross_entropy(outputs.T[None], labels[None], reduction="none")[0]
        return cross_entropy(outputs, labels, reduction="none")

    def slopes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        shares = outputs.T.softmax(dim=0).T.contiguous() if _is_narrow(outputs) else outputs.softmax(dim=1)
        return shares.scatter_(1, labels[:, None], -1, reduce="add")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.T.log_softmax(dim=0).T if _is_narrow(outputs) else outputs.log_softmax(dim=1)

    def choose_metric(self, wanted: str | None, labels: Tensor) -> None:
        counts = labels.bincount(minlength=self.outputs).numpy()
        if self.outputs == 2:
            self._positive = (int(counts[1] <= counts[0]),)
        # A lone example is more likely a slip than a class.
        if (counts[counts > 1] < _RARE * len(labels) / self.outputs).any():
            self.metric = "auc" if self.outputs == 2 else "balanced-accuracy"
        super().choose_metric(wanted, labels)

    @property
    def scorer(self) -> Metric:
        return f1_of(self._positive) if self.metric == "f1" else super().scorer

    def trivial_score(self, labels: Tensor) -> float | None:
        shares = labels.bincount(minlength=self.outputs).numpy() / len(labels)
        present = shares[shares > 0]
        # F1 gains from naming the rare class of two every time, and from guessing among more.
        rarer = shares[list(self._positive)].sum()
        return {
            "accuracy": float(shares.max()),
            "balanced-accuracy": 1 / len(present),
            "auc": 0.5,
            "f1": float(2 * rarer / (1 + rarer)) if self._positive else 1 / len(present),
            "loss": float(-(present * np.log(present)).sum()),
        }[self.metric]

    def accuracy(self, answers: Answers) -> float | None:
        return METRICS["accuracy"].score(answers)

    def check_outputs(self, shape: tuple[int, ...], examples: int) -> None:
        if shape != (examples, self.outputs):
            raise InputError(
                f"`model` returns shape {shape} for {examples} examples, but the data has "
                f"{self.outputs} classes. Give its last layer {self.outputs} outputs."
            )

    def made_up_labels(self, outputs: Tensor) -> Tensor:
        return torch.arange(len(outputs)) % self.outputs

    def noisy_labels(self, labels: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        return (one_hot(labels, self.outputs) + noise()).clamp_(0, 1)

    def snr_db(self, answers: Answers) -> float | None:
        return metrics.snr_db(answers.labels[:, None] == np.arange(self.outputs), np.exp(answers.predictions))

    def confusion(self, answers: Answers) -> tuple[tuple[int, ...], ...]:
        cells = answers.labels * self.outputs + answers.likeliest
        counts = np.bincount(cells, minlength=self.outputs**2).reshape(self.outputs, -1)
        return tuple(map(tuple, counts.tolist()))


def _is_narrow(logits: Tensor) -> bool:
    """Whether a CPU's vectors are better filled with examples than with classes."""
    return logits.is_cpu and logits.shape[1] < LANES <= logits.shape[0]


class Regression(Objective):
    """The squared error of one output, against a standardised label."""

    task = "regression"
    metrics = ("r2", "loss")
    metric = "r2"
    outputs = 1

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs.reshape(labels.shape) - labels).square()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.flatten()

    def trivial_score(self, labels: Tensor) -> float | None:
        return 0.0 if self.metric == "r2" else float(labels.var(correction=0))

    def check_outputs(self, shape: tuple[int, ...], examples: int) -> None:
        if shape not in ((examples,), (examples, 1)):
            raise InputError(
                f"`model` returns shape {shape} for {examples} examples, but a regression predicts one "
                "number for each. Give its last layer 1 output, or set `task` to classification."
            )

    def made_up_labels(self, outputs: Tensor) -> Tensor:
        return torch.linspace(-1, 1, len(outputs))

    def noisy_labels(self, labels: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        return labels + noise().reshape(labels.shape)

    def snr_db(self, answers: Answers) -> float | None:
        return metrics.snr_db(answers.labels, answers.predictions)


class NextToken(Objective):
    """A text is its own label, so the model returns its loss: the mean cross-entropy of its tokens."""

    task = "next-token"
    metrics = ("loss",)
    metric = "loss"
    outputs = 1

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs[:, 0]

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def check_outputs(self, shape: tuple[int, ...], examples: int) -> None:
        assert shape == (examples, 1)

    def made_up_labels(self, outputs: Tensor) -> Tensor:
        return torch.zeros(len(outputs), dtype=torch.int64)


def objective_for(data: Data) -> Objective:
    if data.task == "next-token":
        return NextToken()
    if data.task == "regression":
        return Regression()
    return Classification(len(data.classes))
