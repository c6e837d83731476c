"""From examples to a model's input, by a rule that is fitted to the training split alone."""

from collections.abc import Callable

import numpy as np
import torch

from dpcalc.errors import InputError
from dpcalc.training.data.records import Array, Examples
from dpcalc.training.data.scaling import BYTE_PEAK, chunks, divisor, standardiser
from dpcalc.training.data.selected import Selected
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.windows import windows_per_row

Inputs = Callable[[Examples, Array], torch.Tensor]
Fit = Callable[[Examples, Array, DataSettings], tuple[Inputs, tuple[str, ...]]]
"""`fit_inputs`, or what a pretrained model puts in its place."""


def fit_inputs(examples: Examples, train: Array, settings: DataSettings) -> tuple[Inputs, tuple[str, ...]]:
    """The function from examples and positions to inputs, and notes on what it does."""
    features, window = examples.features, settings.window
    if examples.kind == "text":
        raise InputError(
            "Text needs a pretrained model. Give hf:NAME as `model` to fine-tune one, or as `backbone` to "
            "train on its features."
        )
    if isinstance(features, np.ndarray):
        return _for_arrays(examples, train, unscaled=settings.unscaled or bool(examples.arguments)), ()
    if isinstance(features, dict):
        from dpcalc.training.data.tables.encoding import Encoder  # Only tables need Arrow.

        rows = train if window is None else np.flatnonzero(windows_per_row(train, window, len(examples)))
        encode = Encoder(features, rows, unscaled=settings.unscaled)
        return lambda part, starts: encode(part.features, starts, window), encode.notes
    geometry, notes = features.geometry(train, settings.image_size)

    def decoded(part: Examples, positions: Array) -> torch.Tensor:
        pixels = part.features.decode(positions, geometry)
        return Selected(pixels, np.arange(len(pixels)), 1 if settings.unscaled else BYTE_PEAK)

    return decoded, notes


def _for_arrays(examples: Examples, train: Array, *, unscaled: bool) -> Inputs:
    if examples.indices:
        return lambda part, positions: _tensor(part.features[positions].astype(np.int64, copy=False))
    if unscaled or examples.kind == "image":
        by = 1 if unscaled else divisor(examples.features, train)
        return lambda part, positions: Selected(part.features, positions, by)
    standardise = standardiser(examples.features, train)

    def standardised(part: Examples, positions: Array) -> torch.Tensor:
        x = np.empty((len(positions), *part.features.shape[1:]), dtype=np.float32)
        for stretch in chunks(len(x), x[0].size):
            x[stretch] = standardise(part.features[positions[stretch]])
        return _tensor(x)

    return standardised


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(values))


def check_alike(train: Examples, held_out: Examples) -> None:
    """Refuse held-out examples that the training data's rule cannot take."""
    expected, found = _form(train), _form(held_out)
    if expected != found:
        raise InputError(
            f"The training data is {expected}, but the held-out data is {found}. Give them one form."
        )


def _form(examples: Examples) -> str:
    if examples.kind == "text":
        return "text"
    if examples.arguments:
        inputs = (
            f"{each.name or 'one'} of {each.dtype} and shape {each.shape}" for each in examples.arguments
        )
        return f"several inputs ({', '.join(inputs)})"
    if isinstance(examples.features, np.ndarray):
        return f"an array with examples of shape {examples.features.shape[1:]}"
    return "a table" if isinstance(examples.features, dict) else "a folder of images"
