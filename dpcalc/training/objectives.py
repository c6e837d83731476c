"""What a model is trained for. A learning task is an `Objective`, and a case in `objective_for`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from dpcalc.calibration import metrics
from dpcalc.errors import InputError
from dpcalc.training.data import Data


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """A model's answers on some examples."""

    losses: NDArray[np.float64]
    predictions: NDArray[Any]
    labels: NDArray[Any]

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.losses).all())

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


class Objective(ABC):
    """All that training knows of the labels. A higher score is better."""

    outputs: int
    """The width of a model's last layer."""

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One for each example. It may be vectorised, so it must not branch on the values."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """As much of a batch's outputs as the scores need."""

    @abstractmethod
    def score(self, answers: Answers) -> float: ...

    @abstractmethod
    def trivial_score(self, labels: Tensor) -> float:
        """That of the best model that ignores its inputs."""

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
    """Cross-entropy on one logit for each class, scored by accuracy."""

    def __init__(self, classes: int) -> None:
        self.outputs = classes

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(outputs, labels, reduction="none")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=1)

    def score(self, answers: Answers) -> float:
        return float((answers.predictions.argmax(axis=1) == answers.labels).mean())

    def trivial_score(self, labels: Tensor) -> float:
        return int(labels.bincount().max()) / len(labels)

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
        cells = answers.labels * self.outputs + answers.predictions.argmax(axis=1)
        counts = np.bincount(cells, minlength=self.outputs**2).reshape(self.outputs, -1)
        return tuple(map(tuple, counts.tolist()))


def objective_for(data: Data) -> Objective:
    return Classification(len(data.classes))
