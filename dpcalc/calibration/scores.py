"""The metrics that score a model, each with the standard error that the size of the split leaves.

A measure returns its value and each example's *influence*: to first order, the value's error is the mean
of those. So one formula gives every standard error. For AUC it is that of DeLong et al. (1988).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Measured = tuple[float, Floats] | None
"""A value and the influences, or None where these labels leave the metric undefined."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """A model's answers on some examples."""

    losses: Floats
    predictions: NDArray[Any]
    """For classes, each one's log-probability. For a regression, the number."""
    labels: NDArray[Any]

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.losses).all())

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @cached_property
    def likeliest(self) -> NDArray[np.intp]:
        """Each example's class, as the model sees it."""
        classes: NDArray[np.intp] = self.predictions.argmax(axis=1)
        return classes

    def of(self, chosen: NDArray[Any]) -> "Answers":
        return Answers(
            losses=self.losses[chosen], predictions=self.predictions[chosen], labels=self.labels[chosen]
        )


@dataclass(frozen=True, kw_only=True)
class Metric:
    title: str
    measure: Callable[[Answers], Measured]
    percent: bool = False
    """Whether people write it so."""
    higher_is_better: bool = True
    limits: tuple[float, float] = (0, 1)
    by_class: bool = False
    """Whether a small class counts as much as a large one."""

    def score(self, answers: Answers) -> float | None:
        found = self.measure(answers)
        return None if found is None else found[0]

    def error(self, answers: Answers, groups: NDArray[Any] | None = None) -> float | None:
        """The score's standard error. Examples of one of the `groups` may err together."""
        if (found := self.measure(answers)) is None:
            return None
        influences = found[1]
        variance = np.square(influences).sum()
        if groups is not None:
            variance = max(variance, np.square(np.bincount(groups, influences)).sum())
        return max(float(np.sqrt(variance) / len(influences)), self._least_error(answers.labels, groups))

    def _least_error(self, labels: NDArray[Any], groups: NDArray[Any] | None) -> float:
        """About half of what one example can change a share by. So few can agree by luck, with no spread."""
        if self.limits != (0, 1):
            return 0
        if groups is not None:
            pairs = np.unique(np.column_stack([groups, labels]), axis=0)
            # A group whose examples all have one label is no better a test than one of them.
            labels = pairs[:, 1] if len(pairs) == len(np.unique(groups)) else labels
        counts = np.unique(labels, return_counts=True)[1] if self.by_class else np.array([len(labels)])
        return float(np.linalg.norm(0.5 / counts) / max(len(counts) - 1, 1))

    def merit(self, score: float | None) -> float:
        """The score on a scale where more is better."""
        if score is None:
            return -np.inf
        return score if self.higher_is_better else -score

    def number(self, score: float) -> str:
        """For a column that names the unit."""
        if self.percent:
            return f"{100 * score:z.1f}"
        return f"{score:z.3f}" if abs(score) < 1e5 else f"{score:.1e}"

    def show(self, score: float, error: float | None = None) -> str:
        """
        >>> METRICS["accuracy"].show(0.853, 0.021), METRICS["r2"].show(-0.25)
        ('85.3% ± 2.1', '-0.250')
        """
        text = self.number(score) + ("%" if self.percent else "")
        return text if error is None else f"{text} ± {self.number(error)}"


def _mean(values: NDArray[Any]) -> Measured:
    mean = float(values.mean())
    return mean, values - mean


def _hits(answers: Answers) -> NDArray[np.bool_]:
    hits: NDArray[np.bool_] = answers.likeliest == answers.labels
    return hits


def _balanced_accuracy(answers: Answers) -> Measured:
    """The mean recall of the classes that occur."""
    hits = _hits(answers)
    _, classes, counts = np.unique(answers.labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(classes, hits) / counts
    return float(recalls.mean()), (hits - recalls[classes]) * len(hits) / (len(counts) * counts[classes])


def _over_classes(answers: Answers, classes: NDArray[Any], measure: Callable[[int], Measured]) -> Measured:
    values, influences = [], np.zeros(len(answers.labels))
    for found in filter(None, map(measure, classes)):
        values.append(found[0])
        influences += found[1]
    return (float(np.mean(values)), influences / len(values)) if values else None


def _auc(answers: Answers) -> Measured:
    """The mean over the classes, each against the rest. With two, both have the same."""

    def of(positive: int) -> Measured:
        inside, values = answers.labels == positive, answers.predictions[:, positive]
        if answers.predictions.shape[1] == 2:  # The log-odds still differ where a probability rounds to 1.
            values = values - answers.predictions[:, 1 - positive]
        if inside.all():
            return None
        wins = np.empty(len(values))
        wins[inside] = share_below(values[~inside], values[inside])
        wins[~inside] = 1 - share_below(values[inside], values[~inside])
        auc = float(wins[inside].mean())
        return auc, (wins - auc) / np.where(inside, inside.mean(), 1 - inside.mean())

    present = np.unique(answers.labels)
    return _over_classes(answers, present[:1] if answers.predictions.shape[1] == 2 else present, of)


def share_below(others: Floats, values: Floats) -> Floats:
    """For each value, the share of the `others` below it. A tie counts half."""
    others = np.sort(others)
    places = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return places / (2 * len(others))


def f1_of(classes: tuple[int, ...]) -> Metric:
    """The mean F1 of these classes or, without any, of all that are true or predicted of some example."""

    def measure(answers: Answers) -> Measured:
        predicted = answers.likeliest

        def of(positive: int) -> Measured:
            said, true = predicted == positive, answers.labels == positive
            twice_right, either = 2.0 * (said & true), said.astype(float) + true
            if not either.any():
                return None
            f1 = float(twice_right.sum() / either.sum())
            return f1, (twice_right - f1 * either) / either.mean()

        return _over_classes(answers, np.array(classes or np.union1d(predicted, answers.labels)), of)

    return Metric(title="F1", measure=measure, by_class=True)


def _r2(answers: Answers) -> Measured:
    labels = answers.labels.reshape(len(answers.labels), -1).astype(float)
    if not np.ptp(labels, axis=0).any():
        return None
    errors = np.square(answers.predictions.reshape(labels.shape) - labels).sum(axis=1)
    deviations = np.square(labels - labels.mean(axis=0)).sum(axis=1)
    unexplained = float(errors.sum() / deviations.sum())
    return 1 - unexplained, (unexplained * deviations - errors) / deviations.mean()


METRICS = {
    "accuracy": Metric(title="accuracy", measure=lambda answers: _mean(_hits(answers)), percent=True),
    "balanced-accuracy": Metric(
        title="balanced accuracy", measure=_balanced_accuracy, percent=True, by_class=True
    ),
    "auc": Metric(title="AUC", measure=_auc, by_class=True),
    "f1": f1_of(()),
    "r2": Metric(title="R²", measure=_r2, limits=(-1e300, 1)),
    "loss": Metric(
        title="loss",
        measure=lambda answers: _mean(answers.losses),
        higher_is_better=False,
        limits=(-1e300, 1e300),
    ),
}
