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
    xs, ys = [], []
    with seeded(seed, CPU):
        for item in _items(dataset, settings.limit, seed):
            pair = tuple(item.values()) if isinstance(item, Mapping) else item
            if not isinstance(pair, Sequence) or len(pair) != 2:
                raise InputError("Each item of a Dataset must be a pair (features, label).")
            xs.append(pair[0])
            ys.append(pair[1].tolist() if isinstance(pair[1], torch.Tensor) else pair[1])
    features = as_array(
        [x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else x for x in xs], "features"
    )
    # Only tensors of integers are taken for indices.
    return read_arrays(
        torch.from_numpy(features) if isinstance(xs[0], torch.Tensor) else features, ys, settings
    )


def _items(dataset: Any, limit: int | None, seed: int) -> Iterable[Any]:
    if isinstance(dataset, IterableDataset):
        return islice(dataset, limit)
    if not hasattr(dataset, "__len__"):
        raise InputError("The Dataset has no length. Give it a __len__ method.")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(dataset))[:limit])
    return (dataset[position] for position in chosen.tolist())
