"""The built-in models. None has a layer that mixes examples."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from dpcalc.errors import InputError

# The channels of each convolution, and the width of the dense layer.
_CNNS = {
    "cnn-small": ((16, 32), 64),
    "cnn-medium": ((32, 64), 128),
    "cnn-large": ((32, 64, 128, 128), 256),
}
NAMES = ("logistic", "mlp", *_CNNS, "cnn1d")
_LARGEST_MAP = 7
_MOST_WEIGHTS = 100_000_000


def build(name: str, shape: Sequence[int], outputs: int, hidden: Sequence[int]) -> nn.Module:
    """A built-in model for examples of this shape. `hidden` has the widths of the MLP's hidden layers."""
    if name in ("logistic", "mlp"):
        widths = (math.prod(shape), *(hidden if name == "mlp" else ()), outputs)
        if (weights := sum(map(math.prod, pairwise(widths)))) > _MOST_WEIGHTS:
            raise InputError(
                f"`model` {name} would have {weights:,} weights; the limit is {_MOST_WEIGHTS:,}. "
                "Lower `hidden`, or use fewer features."
            )
        return nn.Sequential(*_dense(widths[0], widths[1:-1], outputs))
    if name == "cnn1d":
        _require(name, shape, "windows of shape (channels, length); `window` cuts a table into them", 2)
        return _cnn1d(shape[0], outputs)
    _require(name, shape, "images of shape (channels, height, width)", 3)
    return _cnn(shape, *_CNNS[name], outputs)


def _require(name: str, shape: Sequence[int], wanted: str, dimensions: int) -> None:
    if len(shape) != dimensions:
        raise InputError(
            f"`model` {name} takes {wanted}, but an example here has shape {tuple(shape)}. "
            "mlp and logistic take any shape."
        )


def _dense(features: int, hidden: Sequence[int], outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for width in hidden:
        layers += [nn.Linear(features, width), nn.ReLU()]
        features = width
    return [*layers, nn.Linear(features, outputs)]


def _cnn(shape: Sequence[int], convolutions: Sequence[int], dense: int, outputs: int) -> nn.Module:
    channels, *size = shape
    layers: list[nn.Module] = []
    for position, width in enumerate(convolutions):
        kernel, stride = (5, 2) if position == 0 and min(size) >= 20 else (3, 1)
        layers.append(nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2))
        channels, size = width, [math.ceil(side / stride) for side in size]
        if min(size) >= 4:
            layers.append(nn.MaxPool2d(2))
            size = [side // 2 for side in size]
        # A bounded activation trains better under clipping than ReLU, and this one is as quick.
        layers.append(nn.Hardtanh())
    if max(size) > _LARGEST_MAP:
        # Adaptive pooling has no deterministic backward pass on a GPU.
        height, width = (math.ceil(side / _LARGEST_MAP) for side in size)
        layers.append(nn.AvgPool2d((height, width)))
        size = [size[0] // height, size[1] // width]
    return nn.Sequential(*layers, *_dense(channels * math.prod(size), (dense,), outputs))


class MeanOverTime(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # This way round, its gradient has the channels last. That of `mean` would divide every value.
        return x.mT.sum(dim=1) / x.shape[2]


def _cnn1d(channels: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(channels, 32, 5, stride=2, padding=2),
        nn.MaxPool1d(2, ceil_mode=True),
        nn.ReLU(),
        nn.Conv1d(32, 64, 5, padding=2),
        nn.ReLU(),
        MeanOverTime(),
        nn.Linear(64, outputs),
    )
