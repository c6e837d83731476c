"""A model's state as one vector, since Flower's cost is by the array."""

import numpy as np
import torch
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray
from torch import nn

from dpcalc.training.models import trainable

Vector = NDArray[np.float32]


def record_of(vector: Vector) -> ArrayRecord:
    return ArrayRecord({"weights": Array(vector)})


def vector_of(record: ArrayRecord) -> Vector:
    return record["weights"].numpy()


class Weights:
    """The weights that train, and then the buffers of real numbers. Frozen weights do not travel."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._parameters = model, trainable(model)
        self.trained = sum(parameter.numel() for parameter in self._parameters)
        """How many of the vector's leading entries train."""
        self._counters = {
            name: buffer.clone() for name, buffer in model.named_buffers() if not buffer.is_floating_point()
        }

    @torch.no_grad()
    def read(self) -> Vector:
        return torch.cat([tensor.reshape(-1) for tensor in self._tensors()]).cpu().numpy()

    @torch.no_grad()
    def load(self, vector: Vector) -> None:
        """Integer buffers have no mean. They start anew, so that one client leaves nothing for the next."""
        tensors = self._tensors()
        parts = torch.split(torch.from_numpy(vector), [tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))
        for name, initial in self._counters.items():
            self._model.get_buffer(name).copy_(initial)

    def _tensors(self) -> list[torch.Tensor]:
        # A layer may replace its buffer, so those are looked up each time.
        return [*self._parameters, *(each for each in self._model.buffers() if each.is_floating_point())]
