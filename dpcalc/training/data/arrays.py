"""Arrays and tensors in memory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dpcalc.errors import InputError
from dpcalc.training.data.amounts import are_amounts, coded_amounts
from dpcalc.training.data.labels import code_array
from dpcalc.training.data.records import Array, Coded, Examples, Kind
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.several import are_several, side_by_side

GROUPS = "groups"
"""What `person` calls the third array of a tuple."""
_CHANNEL_COUNTS = (1, 3, 4)


def read_arrays(x: Any, y: Any, settings: DataSettings, groups: Any = None, people: Any = None) -> Examples:
    """Examples from features and labels, each with one entry for each example."""
    labels = _class_values(as_array(y, "labels"))
    if are_several(x, len(labels)):
        inputs = x.items() if isinstance(x, Mapping) else enumerate(x)
        rows, arguments = side_by_side({key: as_array(each, "features") for key, each in inputs}, len(labels))
        examples = read_arrays(torch.from_numpy(rows), y, settings, groups, people)
        return replace(examples, arguments=arguments, notes=("The model's inputs are not scaled.",))
    features = as_array(x, "features")
    if len(features) != len(labels):
        raise InputError(
            f"The features have shape {features.shape} but there are {len(labels):,} labels. "
            "Give one label for each example, with the examples along the first axis."
        )
    features = _numbers(features)
    whole = features.dtype.kind == "i"
    indices = whole and (settings.unscaled or (isinstance(x, torch.Tensor) and features.ndim <= 2))
    kind: Kind = "table"
    if not indices:
        features, kind = _arranged(features, settings.layout)
    coded = None if groups is None else _coded(groups, "group", len(labels))
    ids = {} if people is None else {str(settings.person): _coded(people, "person", len(labels))}
    if coded and len(coded.names) < len(labels) and not settings.clients_are_groups:
        ids[settings.group or GROUPS] = coded
    return Examples(
        features=features,
        labels=_labels(labels, settings, of_images=kind == "image"),
        groups=coded,
        ids=ids,
        kind=kind,
        indices=indices,
    )


def as_array(values: Any, what: str) -> Array:
    """A NumPy array of one or more examples, without a copy where that is possible."""
    if isinstance(values, torch.Tensor):
        dense = values.detach().cpu().to_dense()
        values = (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    except ValueError:
        raise InputError(
            f"The {what} differ in shape between examples. Pad or resize them to one shape."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"The {what} hold no examples: their shape is {array.shape}.")
    return array


def _labels(labels: Array, settings: DataSettings, *, of_images: bool) -> Coded:
    if settings.task is None and labels.dtype.kind in "fiu":
        regression = are_amounts(labels, "The label", of_images=of_images)
    else:
        regression = settings.task == "regression"
    if not regression:
        return code_array(labels, "label")
    try:
        values = labels.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError("The labels are not all numbers. Correct them, or leave `task` out.") from None
    if not (finite := np.isfinite(values)).all():
        raise InputError(f"The example at index {finite.argmin()} has no label. Give it one, or remove it.")
    return coded_amounts(values)


def _coded(values: Any, what: str, size: int) -> Coded:
    if np.shape(values) != (size,):
        raise InputError(
            f"The {what}s have shape {np.shape(values)}. Give one for each of {size:,} examples."
        )
    return code_array(as_array(values, f"{what}s"), what)


def _class_values(labels: Array) -> Array:
    if labels.size == len(labels):
        return labels.reshape(-1)
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    raise InputError(
        f"The labels have shape {labels.shape}. Give one number, class or one-hot row for each example."
    )


def _numbers(features: Array) -> Array:
    if features.dtype.kind == "c":
        raise InputError("The features are complex numbers. Give their real and imaginary parts as channels.")
    if features.dtype.kind not in "fiu":
        try:
            features = features.astype(np.float32 if features.dtype.kind == "b" else np.float64)
        except (TypeError, ValueError):
            raise InputError(
                "The features are not all numbers. Give a table with categories as a DataFrame."
            ) from None
    if not (np.isfinite(features.min()) and np.isfinite(features.max())):
        where = np.unravel_index(np.isfinite(features).argmin(), features.shape)
        raise InputError(
            f"The features hold {features[where]} at index {[int(axis) for axis in where]}. "
            "Fill in that value, or remove the example."
        )
    return features


def _arranged(features: Array, layout: str | None) -> tuple[Array, Kind]:
    """The features with their channels second, as torch has them."""
    if layout is None:
        if features.ndim == 3:
            square = features.shape[1] == features.shape[2]
            layout = "nhw" if square or features.dtype == np.uint8 else "ncl"
        elif features.ndim == 4:
            last = features.shape[3] in _CHANNEL_COUNTS and features.shape[1] > max(_CHANNEL_COUNTS)
            layout = "nhwc" if last else "nchw"
        else:
            return (features[:, None] if features.ndim == 1 else features), "table"
    if len(layout) != features.ndim:
        raise InputError(
            f"`layout` {layout} names {len(layout)} axes, but the features have shape {features.shape}."
        )
    arranged = np.moveaxis(features, layout.index("c"), 1) if "c" in layout else features[:, None]
    return arranged, "image" if "h" in layout else "window"
