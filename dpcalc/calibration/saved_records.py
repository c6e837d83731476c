"""A trial's record as JSON values, and back."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from dpcalc.calibration.results import Curves, Metrics
from dpcalc.calibration.scores import METRICS
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Trial, TrialRecord


def as_saved(record: TrialRecord) -> dict[str, Any]:
    """JSON has no infinity, which is the SNR of a perfect model."""
    metrics = {name: "inf" if value == math.inf else value for name, value in asdict(record.metrics).items()}
    return asdict(record) | {"metrics": metrics}


def record_from(saved: Any, subject: Subject | None) -> TrialRecord:
    """Raises a built-in error for anything that no training on this `subject` could have given."""
    metrics = {name: math.inf if value == "inf" else value for name, value in saved["metrics"].items()}
    curves = {name: tuple(values) for name, values in saved["curves"].items()}
    if "val_score" not in metrics:  # A study that names no score was scored by accuracy.
        metrics |= {f"{split}_score": metrics[f"{split}_accuracy"] for split in ("train", "val", "test")}
        curves |= {f"{split}_score": curves[f"{split}_accuracy"] for split in ("train", "val")}
    record = TrialRecord(
        trial=Trial.read(saved["trial"]),
        steps_taken=saved["steps_taken"],
        diverged=saved["diverged"],
        clip=saved["clip"],
        metrics=Metrics(**metrics),
        curves=Curves(**curves),
        confusion=_tuples(saved["confusion"]),
        feature_maps=_tuples(saved["feature_maps"]),
        slices=_tuples(saved.get("slices", [])),
    )
    measures = {**metrics, "steps_taken": record.steps_taken, "clip": record.clip}
    counts, maps = np.array(record.confusion), np.array(record.feature_maps)
    size = len(subject.classes) if subject else len(counts)
    scores = (subject.scorer if subject else METRICS["loss"]).limits
    slices = len(subject.slices.sizes) if subject and subject.slices else 0
    for place, (score, error) in enumerate(record.slices):
        measures |= {f"{place}_score": score, f"{place}_error": error}
    possible = (
        isinstance(record.diverged, bool)
        and (record.diverged or (record.curves.val_loss and record.metrics != Metrics()))
        and len(record.slices) in (0, slices)
        and all(value is None or _in_range(name, [value], scores) for name, value in measures.items())
        and all(_in_range(name, values, scores) for name, values in curves.items())
        and all(len(values) in (0, len(record.curves.epochs)) for values in curves.values())
        and len(record.curves.train_loss) == len(record.curves.val_loss) == len(record.curves.epochs)
        and (
            counts.shape == (0,)
            or (counts.shape == (size, size) and counts.dtype == int and counts.min() >= 0)
        )
        and (maps.shape == (0,) or (maps.ndim == 3 and maps.size > 0 and np.isfinite(maps).all()))
    )
    if not possible:
        raise ValueError("no training gives this record")
    return record


def _in_range(name: str, values: Iterable[Any], scores: tuple[float, float]) -> bool:
    least, most = 0.0, 1e300
    if name.endswith(("accuracy", "auc")):
        most = 1.0
    elif name.endswith("_db"):
        least, most = -most, math.inf
    elif name.endswith("score"):
        least, most = scores
    elif name.endswith("loss"):  # A user's can be negative.
        least = -most
    return all(type(value) in (int, float) and least <= value <= most for value in values)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
