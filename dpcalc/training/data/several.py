"""Several inputs for each example. They lie side by side in one row, so that a batch stays one tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dpcalc.errors import InputError
from dpcalc.training.data.records import Argument, Array

# float32 holds every integer up to this.
_LARGEST_EXACT = 2**24


def are_several(features: Any, examples: int) -> bool:
    """A dict of inputs, or a tuple or list of whole arrays, which is not one of examples."""
    if isinstance(features, Mapping):
        return True
    if not isinstance(features, Sequence) or len(features) == examples:
        return False
    return all(getattr(each, "shape", ())[:1] == (examples,) for each in features) and len(features) > 0


def side_by_side(inputs: Mapping[Any, Array], examples: int) -> tuple[Array, tuple[Argument, ...]]:
    """One row for each example, and how to take it apart. An input whose key is no text goes by position."""
    if not inputs:
        raise InputError("The features are an empty dict. Give it an array for each input of the model.")
    real = any(values.dtype.kind == "f" for values in inputs.values())
    arguments = []
    for key, values in inputs.items():
        kind = values.dtype.kind
        if kind not in "fiub" or len(values) != examples:
            raise InputError(
                f"Input {key!r} has shape {values.shape} and type {values.dtype}. It must hold numbers, "
                f"for each of the {examples:,} examples."
            )
        if real and kind in "iu" and max(int(values.max()), -int(values.min())) > _LARGEST_EXACT:
            raise InputError(
                f"Input {key!r} has integers beyond {_LARGEST_EXACT:,}, the limit beside real numbers. "
                "Number its values from 0, or convert it to floats."
            )
        dtype = {"f": torch.float32, "b": torch.bool}.get(kind, torch.int64)
        name = key if isinstance(key, str) else None
        arguments.append(Argument(name=name, shape=values.shape[1:], dtype=dtype))
    parts = [values.reshape(examples, math.prod(values.shape[1:])) for values in inputs.values()]
    rows = np.concatenate(parts, axis=1, dtype=np.float32 if real else np.int64, casting="unsafe")
    return rows, tuple(arguments)
