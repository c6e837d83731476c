"""Gaussian noise."""

import math

import numpy as np
import torch
from torch import Tensor

from dpcalc.runs.toeplitz import Blt, Column
from dpcalc.training.streams import Streams


class Noise:
    """One stream of it.

    Torch's generator for CPUs keeps 32 bits of its seed, too few to keep the streams of a large study
    apart, and is slower than Box and Muller's transform of NumPy's bits.
    """

    def __init__(self, streams: Streams, purpose: str, device: torch.device) -> None:
        self._bits = streams.numpy(purpose).bit_generator
        self._on_gpu = None if device.type == "cpu" else streams.generator(purpose, device)

    def like(self, tensor: Tensor, deviation: float) -> Tensor:
        return self.fill(tensor.new_empty(tensor.shape), deviation)

    def fill(self, tensor: Tensor, deviation: float) -> Tensor:
        """Overwrite a contiguous tensor with independent draws of N(0, deviation^2)."""
        if self._on_gpu is not None:
            return tensor.normal_(0, deviation, generator=self._on_gpu)
        values = tensor.numpy().reshape(-1)
        pairs, rest = -(-len(values) // 2), len(values) // 2
        radius, angle = self._bits.random_raw(pairs).view(np.uint32).astype(np.float32).reshape(2, pairs)
        radius += 0.5
        radius *= 2.0**-32
        np.log(radius, out=radius)
        np.sqrt(np.negative(radius, out=radius), out=radius)
        radius *= math.sqrt(2) * deviation
        angle *= math.tau * 2.0**-32
        np.multiply(np.cos(angle), radius, out=values[:pairs])
        np.multiply(np.sin(angle[:rest]), radius[:rest], out=values[pairs:])
        return tensor


class CorrelatedNoise(Noise):
    """Each `fill` is the next step's y, where C y = z for independent z, and C has this first `column`."""

    def __init__(self, streams: Streams, purpose: str, flat: Tensor, column: Column) -> None:
        super().__init__(streams, purpose, flat.device)
        # The past is a BLT's decaying sums of the earlier y, or else the last y themselves, in a ring.
        if isinstance(column, Blt):
            self._diagonal, self._weights = 1.0, flat.new_tensor(column.scales)
        else:
            self._diagonal, self._weights = column[0], flat.new_tensor(column[:0:-1] or (0,))
        self._decays = flat.new_tensor(column.decays)[:, None] if isinstance(column, Blt) else None
        self._past = flat.new_zeros(len(self._weights), len(flat))
        self._oldest = 0

    def fill(self, tensor: Tensor, deviation: float) -> Tensor:
        """`tensor` has the shape of `flat`."""
        super().fill(tensor, deviation)
        tensor.addmv_(self._past.T, self._weights.roll(self._oldest), alpha=-1).div_(self._diagonal)
        if self._decays is None:
            self._past[self._oldest] = tensor
            self._oldest = (self._oldest + 1) % len(self._past)
        else:
            self._past.mul_(self._decays).add_(tensor)
        return tensor
