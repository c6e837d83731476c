"""What a CNN's first filters make of one picture that is none of the user's records."""

from os import PathLike

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.calibration.results import Grid
from dpcalc.errors import InputError
from dpcalc.training.mechanisms import Noiseless
from dpcalc.training.models import predict

_FILTERS = 8
_LARGEST_SIDE = 64


def first_convolution(model: nn.Module) -> nn.Conv2d | None:
    """The model's first layer with weights, if that is a 2-D convolution."""
    first = next(layer for layer in model.modules() if list(layer.parameters(recurse=False)))
    return first if isinstance(first, nn.Conv2d) else None


def synthetic_image(shape: torch.Size) -> Tensor:
    """A ring, a diagonal and a square, so that there are edges in every direction."""
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in shape[1:]), indexing="ij")
    ring = (torch.hypot(down, across) - 0.65).abs() < 0.14
    diagonal = (down - across).abs() < 0.14
    square = (down < -0.6) & (across > 0.6)
    return (ring | square).float().maximum(0.6 * diagonal).expand(shape).clone()


def read_image(path: str | PathLike[str], shape: torch.Size) -> Tensor:
    from PIL import Image

    channels, height, width = shape
    try:
        with Image.open(path) as image:
            pixels = np.array(image.convert("RGB" if channels == 3 else "L").resize((width, height)))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"`feature_image` cannot be read ({error}). Name a PNG or JPEG file.") from error
    return (torch.from_numpy(np.atleast_3d(pixels)).movedim(2, 0) / 255).expand(shape).clone()


def feature_maps(mechanism: Noiseless, image: Tensor) -> tuple[Grid, ...]:
    """The first filters' responses, with whatever noise the mechanism puts in the forward pass."""
    layer = first_convolution(mechanism.model)
    if layer is None:
        return ()
    maps: list[Tensor] = []
    hook = layer.register_forward_hook(lambda _, __, output: maps.extend(output[0, :_FILTERS].clone()))
    with hook, mechanism.noisy_forward():
        predict(mechanism.model, image[None].to(mechanism.device))
    return tuple(map(as_grid, maps[:_FILTERS])) if all(one.isfinite().all() for one in maps) else ()


def as_grid(picture: Tensor) -> Grid:
    step = -(-max(picture.shape) // _LARGEST_SIDE)
    return tuple(tuple(float(f"{value:.4g}") for value in row) for row in picture[::step, ::step].tolist())
