"""A split that stays in the array that it came from, so that the data is in memory once."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dpcalc.training.data.records import Array

_ANSWERED_BY_THE_STAND_IN = {
    Tensor.__len__,
    Tensor.is_floating_point,
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cpu", "is_cuda")),
}


class Selected(Tensor):
    """The float32 tensor `values[positions] / divisor`, to be read and not written.

    Taking some of its examples copies only those. Any other operation works on a copy of the whole.
    """

    _parts: tuple[Any, Array, float]

    def __new__(cls, values: Any, positions: Array, divisor: float) -> Self:
        """`values` is an array, or a table's `PackedRows`."""
        # Gathering scattered values for each batch would be slow.
        if isinstance(values, np.ndarray) and not values.flags.c_contiguous:
            values, positions = np.ascontiguousarray(values[positions]), np.arange(len(positions))
        # A stand-in of the right shape, in the memory of one number.
        self = torch.tensor(np.float32("nan")).expand(len(positions), *values.shape[1:]).as_subclass(cls)
        self._parts = values, positions, divisor
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ANSWERED_BY_THE_STAND_IN:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func is Tensor.to and args[1:] == (torch.device("cpu"),) and not kwargs:
            return args[0]
        return func(*_whole(args), **{name: _whole(value) for name, value in (kwargs or {}).items()})

    def index_select(self, dim: Any, index: Tensor) -> Tensor:
        return self._examples(index.numpy()) if dim == 0 else super().index_select(dim, index)

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, Tensor) and index.dtype == torch.int64 and index.ndim == 1:
            return self._examples(index.cpu().numpy())
        if isinstance(index, slice):
            return self._examples(index)
        return self._examples([index])[0] if type(index) is int else self[:][index]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Another process gets these examples alone."""
        values, positions, divisor = self._parts
        return Selected, (values[positions], np.arange(len(positions)), divisor)

    def _examples(self, chosen: Array | slice | list[int]) -> Tensor:
        values, positions, divisor = self._parts
        x = values.take(positions[chosen], axis=0).astype(np.float32, copy=False)
        return torch.from_numpy(x if divisor == 1 else np.divide(x, np.float32(divisor), out=x))


def _whole(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_whole, value))
    return value[:] if isinstance(value, Selected) else value
