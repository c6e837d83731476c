"""torch Datasets of (features, label) pairs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import as_array, read_arrays
from dpcalc.training.data.records import Examples
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.devices import CPU
from dpcalc.training.isolation import seeded


def read_dataset(dataset: Dataset[Any], settings: DataSettings, seed: int) -> Examples:
    """Each item is read once, so a random transform gives one seeded draw of it."""
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        return read_arrays(dataset.tensors[0], dataset.tensors[1], settings)
    with seeded(seed, CPU):
        pairs = [_pair(item) for item in _items(dataset, settings.limit, seed)]
    xs = [x for x, _ in pairs]
    ys = [y.tolist() if isinstance(y, torch.Tensor) else y for _, y in pairs]
    if xs and isinstance(xs[0], Mapping):
        if any(x.keys() != xs[0].keys() for x in xs):
            raise InputError("The items of the Dataset differ in their inputs. Give each the same ones.")
        return read_arrays({key: _stacked([x[key] for x in xs]) for key in xs[0]}, ys, settings)
    return read_arrays(_stacked(xs), ys, settings)


def _pair(item: Any) -> tuple[Any, Any]:
    """An item's features and label. Several inputs are a dict, by keyword or by position."""
    if isinstance(item, Mapping):
        label = next((key for key in ("labels", "label") if key in item), None)
        if label and len(item) > 2:
            return {key: value for key, value in item.items() if key != label}, item[label]
        item = sorted(item.items(), key=lambda entry: entry[0] == label)
        item = [value for _, value in item] if len(item) == 2 else None
    if not isinstance(item, Sequence) or isinstance(item, str) or len(item) < 2:
        raise InputError(
            "Each item of a Dataset must be a pair (features, label), several inputs and then the label, or "
            'a dict with "labels".'
        )
    *inputs, label = item
    if len(inputs) == 1 and isinstance(inputs[0], tuple) and all(map(torch.is_tensor, inputs[0])):
        inputs = list(inputs[0])
    return inputs[0] if len(inputs) == 1 else dict(enumerate(inputs)), label


def _stacked(xs: list[Any]) -> Any:
    features = as_array(
        [x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else x for x in xs], "features"
    )
    # Only tensors of integers are taken for indices.
    return torch.from_numpy(features) if isinstance(xs[0], torch.Tensor) else features


def _items(dataset: Any, limit: int | None, seed: int) -> Iterable[Any]:
    if isinstance(dataset, IterableDataset):
        return islice(dataset, limit)
    if not hasattr(dataset, "__len__"):
        raise InputError("The Dataset has no length. Give it a __len__ method.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(dataset))[:limit])
    return (dataset[position] for position in chosen.tolist())
