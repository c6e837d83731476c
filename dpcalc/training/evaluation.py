"""Scores of a model, always with the noise off."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from dpcalc.calibration import metrics
from dpcalc.training.models import predict
from dpcalc.training.sampling import spaced


@dataclass(frozen=True, kw_only=True, eq=False)
class Scores:
    """A model's answers on some examples."""

    log_probabilities: NDArray[np.float64]
    labels: NDArray[np.int64]

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.losses).all())

    @property
    def losses(self) -> NDArray[np.float64]:
        return -self.log_probabilities[np.arange(len(self.labels)), self.labels]

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def accuracy(self) -> float:
        return float((self.log_probabilities.argmax(axis=1) == self.labels).mean())

    def snr_db(self) -> float | None:
        one_hot = self.labels[:, None] == np.arange(self.log_probabilities.shape[1])
        return metrics.snr_db(one_hot, np.exp(self.log_probabilities))

    def confusion(self) -> tuple[tuple[int, ...], ...]:
        classes = self.log_probabilities.shape[1]
        cells = self.labels * classes + self.log_probabilities.argmax(axis=1)
        return tuple(map(tuple, np.bincount(cells, minlength=classes**2).reshape(classes, -1).tolist()))


def evaluate(model: nn.Module, x: Tensor, y: Tensor, most: int | None = None) -> Scores:
    """Score the examples, or `most` of them at even steps."""
    chosen = spaced(len(x), most or len(x)).to(x.device)
    logits = predict(model, x, chosen)
    return Scores(
        log_probabilities=logits.cpu().double().log_softmax(dim=1).numpy(), labels=y[chosen].cpu().numpy()
    )
