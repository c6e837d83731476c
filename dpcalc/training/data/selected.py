"""A split that stays in the array that it came from, so that the data is in memory once."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dpcalc.training.data.records import Array


class Selected(Tensor):
    """The float32 tensor `values[positions] / divisor`, to be read and not written.

    Taking some of its examples copies only those. Any other operation works on a copy of the whole.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    _parts: tuple[Array, Array, float]

    def __new__(cls, values: Array, positions: Array, divisor: float) -> Self:
        if not values.flags.c_contiguous:  # Gathering scattered values for each batch would be slow.
            values, positions = np.ascontiguousarray(values[positions]), np.arange(len(positions))
        shape = (len(positions), *values.shape[1:])
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=torch.device("cpu"))
        self._parts = values, positions, divisor
        return self

    def index_select(self, dim: Any, index: Tensor) -> Tensor:
        return self._examples(index.numpy()) if dim == 0 else super().index_select(dim, index)

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, Tensor) and index.dtype == torch.int64 and index.ndim == 1:
            return self._examples(index.cpu().numpy())
        if isinstance(index, slice):
            return self._examples(index)
        return self._examples([index])[0] if type(index) is int else self[:][index]

    def numpy(self, *, force: bool = False) -> Array:
        return self[:].numpy(force=force)

    def tolist(self) -> list[Any]:
        return self[:].tolist()

    def __deepcopy__(self, _: object) -> Tensor:
        return self[:]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Another process gets these examples alone."""
        values, positions, divisor = self._parts
        return Selected, (values[positions], np.arange(len(positions)), divisor)

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Selected, lambda selected: selected[:], (args, kwargs or {}))
        return func(*args, **kwargs)

    def _examples(self, chosen: Array | slice | list[int]) -> Tensor:
        values, positions, divisor = self._parts
        x = values.take(positions[chosen], axis=0).astype(np.float32, copy=False)
        return torch.from_numpy(x if divisor == 1 else np.divide(x, np.float32(divisor), out=x))
