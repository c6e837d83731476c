"""A frozen encoder, run once on each example. The trials see only its features."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import transformers
from joblib import Parallel, delayed  # type: ignore[import-untyped]
from torch import Tensor

from dpcalc.calibration.settings import Settings
from dpcalc.errors import InputError
from dpcalc.training import products
from dpcalc.training.data.inputs import Inputs
from dpcalc.training.data.records import Array, Examples
from dpcalc.training.data.scaling import BYTE_PEAK, divisor, standardiser
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.devices import choose_device
from dpcalc.training.pretrained.hub import Checkpoint, guarded
from dpcalc.training.pretrained.tokens import Tokens, padding_id, run_on_tokens
from dpcalc.training.sampling import PADDING, by_length

_IMAGES_AT_ONCE = 16


def fit_features(
    sweep: Settings, examples: Examples, train: Array, settings: DataSettings
) -> tuple[Inputs, tuple[str, ...]]:
    """As `fit_inputs`, with the features of the sweep's backbone standardised as a table's are."""
    if examples.kind not in ("text", "image"):
        raise InputError(
            "`backbone` encodes images or text. Give images, or name a table's column as `text`."
        )
    encoder = _Encoder(sweep)
    encode, notes = (_for_texts if examples.kind == "text" else _for_images)(
        encoder, examples, train, settings
    )
    of_training = encode(examples, train).numpy()
    scale = np.asarray if settings.unscaled else standardiser(of_training, np.arange(len(train)))

    def features(part: Examples, positions: Array) -> Tensor:
        return torch.from_numpy(scale(of_training if positions is train else encode(part, positions).numpy()))

    note = f"The inputs are the {of_training.shape[1]:,} features of the frozen {encoder.checkpoint.title}."
    return features, (note, *notes)


class _Encoder:
    def __init__(self, sweep: Settings) -> None:
        self.checkpoint = Checkpoint("backbone", str(sweep.backbone))
        self.device = choose_device(sweep.device)
        self._threads = sweep.jobs or (-1 if self.device.type == "cpu" else 1)

    def load(self, tower: str) -> tuple[Any, set[str]]:
        """The encoder alone, out of a model that also has a decoder or a second `tower`."""
        model, fresh = self.checkpoint.model(transformers.AutoModel, "an encoder")
        model = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, tower, model)
        products.use_in(model)
        return model.requires_grad_(False).to(self.device), fresh

    def run(self, encode: Callable[[Tensor], Tensor], batches: Iterable[Tensor]) -> Tensor:
        """Each batch has one thread, so the features do not depend on the number of cores."""
        try:
            with guarded():
                features = Parallel(self._threads, require="sharedmem")(map(delayed(encode), batches))
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.checkpoint.title} failed on the data ({type(error).__name__}: {error}). "
                "Name an encoder of this kind of data."
            ) from error
        return torch.cat(features).cpu()


def _for_texts(
    encoder: _Encoder, examples: Examples, train: Array, settings: DataSettings
) -> tuple[Inputs, tuple[str, ...]]:
    tokens, padding = Tokens(encoder.checkpoint, settings), padding_id(encoder.checkpoint.tokenizer())
    model, _ = encoder.load("text_model")
    of_training = tokens(examples, train)

    def mean_state(rows: Tensor) -> Tensor:
        states: Tensor = run_on_tokens(model, rows, padding).last_hidden_state
        real = (rows != PADDING)[..., None]
        return (states * real).sum(dim=1) / real.sum(dim=1)

    def encode(part: Examples, positions: Array) -> Tensor:
        rows = of_training if positions is train else tokens(part, positions)
        places, batches = zip(*by_length(rows.to(encoder.device), len(rows)), strict=True)
        return encoder.run(mean_state, batches)[torch.cat(places).argsort().cpu()]

    return encode, tokens.notes(of_training)


def _for_images(
    encoder: _Encoder, examples: Examples, train: Array, settings: DataSettings
) -> tuple[Inputs, tuple[str, ...]]:
    pictures, notes = _pictures(examples, train, settings)
    process = encoder.checkpoint.image_processor()
    model, fresh = encoder.load("vision_model")

    def encode(part: Examples, positions: Array) -> Tensor:
        def pooled(batch: Tensor) -> Tensor:
            # As "channels last", a picture that is three pixels high is not misread.
            processed = process(
                pictures(part, batch.numpy()), input_data_format="channels_last", return_tensors="pt"
            )
            outputs = model(pixel_values=processed["pixel_values"].to(encoder.device))
            # A classifier's checkpoint may have no pooler. Its class token comes first.
            own = None if fresh else outputs.get("pooler_output")
            features: Tensor = outputs.last_hidden_state[:, 0].clone() if own is None else own.flatten(1)
            return features

        return encoder.run(pooled, torch.split(torch.from_numpy(positions), _IMAGES_AT_ONCE))

    return encode, notes


def _pictures(
    examples: Examples, train: Array, settings: DataSettings
) -> tuple[Callable[[Examples, Array], list[Array]], tuple[str, ...]]:
    """The function from examples and positions to pictures in 8-bit RGB, and notes on it."""
    if not isinstance(examples.features, np.ndarray):
        geometry, notes = examples.features.geometry(train, settings.image_size, own_sizes=True)
        return lambda part, positions: [_rgb(each) for each in part.features.each(positions, geometry)], notes
    if examples.features.shape[1] not in (1, 3) or examples.features.min() < 0:
        raise InputError(
            "`backbone` normalises images as its model needs. Give it plain pixels, with one channel or "
            "three and no negative value."
        )
    peak = divisor(examples.features, train, largest_scaled=1)

    def pictures(part: Examples, positions: Array) -> list[Array]:
        pixels = (part.features[positions] * (BYTE_PEAK / peak)).round().clip(0, BYTE_PEAK).astype(np.uint8)
        return [_rgb(each) for each in np.moveaxis(pixels, 1, 3)]

    return pictures, ()


def _rgb(pixels: Array) -> Array:
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).copy()
