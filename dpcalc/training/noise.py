"""Gaussian noise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray
from torch import Tensor

from dpcalc.runs.toeplitz import Blt, Column
from dpcalc.training.streams import Streams

# So many values stay in a CPU's cache through all the passes that make them.
_AT_ONCE = 1 << 17
_ZEROS = memoryview(bytes(4 * _AT_ONCE))


class Noise:
    """A stream of it for each member of a stack.

    Torch's generator for CPUs keeps 32 bits of its seed, too few to keep the streams of a large study
    apart, and is slow. AES in counter mode gives bits at twice the speed of NumPy's generators.
    """

    def __init__(self, streams: Sequence[Streams], purpose: str, device: torch.device) -> None:
        self._bits = [
            Cipher(algorithms.AES(each.numpy(purpose).bytes(16)), modes.CTR(bytes(16))).encryptor()
            for each in streams
        ]
        self.generators = [each.generator(purpose, device) for each in streams if device.type != "cpu"]
        self.state: list[Tensor] = []
        """What one draw leaves for the next."""

    def like(self, tensor: Tensor, deviations: Sequence[float]) -> Tensor:
        """The members share out its first axis."""
        rows = tensor.new_empty(len(deviations), tensor.numel() // len(deviations))
        return self.fill(rows, deviations).view(tensor.shape)

    def fill(self, rows: Tensor, deviations: Sequence[float]) -> Tensor:
        """Overwrite each member's row with independent draws of N(0, deviation^2). 0 draws nothing."""
        if self.generators:
            for row, deviation, generator in zip(rows, deviations, self.generators, strict=True):
                if deviation:
                    row.normal_(0, deviation, generator=generator)
                else:
                    row.zero_()
            return rows
        values, together = rows.numpy(), _AT_ONCE // (rows.shape[1] + 1) or 1
        for first in range(0, len(values), together):
            own = slice(first, first + together)
            for start in range(0, values.shape[1], _AT_ONCE):
                _box_muller(values[own, start : start + _AT_ONCE], self._bits[own], deviations[own])
        return rows


def _box_muller(
    values: NDArray[np.float32], streams: Sequence[CipherContext], deviations: Sequence[float]
) -> None:
    """Two independent normal values from each 64 bits: 32 for a radius, and 32 for an angle."""
    pairs, rest = -(-values.shape[1] // 2), values.shape[1] // 2
    bits = np.empty((len(values), 2, pairs), np.uint32)
    for row, stream, deviation in zip(
        bits.reshape(len(bits), -1).view(np.uint8), streams, deviations, strict=True
    ):
        if deviation:
            stream.update_into(_ZEROS[: len(row)], row.data)
        else:
            row.fill(0)
    radius, angle = bits[:, 0].astype(np.float32), bits[:, 1].view(np.int32).astype(np.float32)
    radius += 0.5
    radius *= 2.0**-32
    np.log(radius, out=radius)
    np.sqrt(np.negative(radius, out=radius), out=radius)
    radius *= (math.sqrt(2) * np.array(deviations)).astype(np.float32)[:, None]
    angle *= math.tau * 2.0**-32
    np.multiply(np.cos(angle), radius, out=values[:, :pairs])
    np.multiply(np.sin(angle, out=angle)[:, :rest], radius[:, :rest], out=values[:, pairs:])


class CorrelatedNoise(Noise):
    """Each `fill` is the next step's y, where C y = z for independent z, and C has this first `column`."""

    def __init__(self, streams: Sequence[Streams], purpose: str, flat: Tensor, column: Column) -> None:
        super().__init__(streams, purpose, flat.device)
        # The past is a BLT's decaying sums of the earlier y, or else the last y themselves, in a ring.
        if isinstance(column, Blt):
            self._diagonal, self._weights = 1.0, flat.new_tensor(column.scales)
        else:
            self._diagonal, self._weights = column[0], flat.new_tensor(column[:0:-1] or (0,))
        self._decays = flat.new_tensor(column.decays)[:, None] if isinstance(column, Blt) else None
        self._past = flat.new_zeros(len(flat), len(self._weights), flat.shape[1])
        self._oldest = flat.new_zeros(1, dtype=torch.int64)
        self.state = [self._past, self._weights, self._oldest]

    def fill(self, rows: Tensor, deviations: Sequence[float]) -> Tensor:
        """`rows` has the shape of `flat`."""
        super().fill(rows, deviations)
        for row, past in zip(rows, self._past, strict=True):
            row.addmv_(past.T, self._weights, alpha=-1)
        rows.div_(self._diagonal)
        if self._decays is None:
            self._past.index_copy_(1, self._oldest, rows[:, None])
            self._oldest.add_(1).remainder_(len(self._weights))
            self._weights.copy_(self._weights.roll(1))
        else:
            self._past.mul_(self._decays).add_(rows[:, None])
        return rows
