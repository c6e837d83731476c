"""Cutting and joining a loader's batches, and making extreme records from ordinary ones."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from dpcalc.errors import InputError

_FACTORS = (1e3, -1e3, 30.0, 1e-3, 0.0)


@dataclass(frozen=True, eq=False)
class TensorBatch:
    form: Any
    """A batch of the loader's, whose containers this one copies."""
    tensors: Sequence[Tensor]

    @classmethod
    def of(cls, form: Any) -> Self:
        tensors: list[Tensor] = []
        _mapped(form, tensors.append)
        if len({len(tensor) for tensor in tensors}) > 1:
            raise InputError(
                "The tensors of a batch differ in their first dimension. Put the records first in each."
            )
        return cls(form, [tensor.detach() for tensor in tensors])

    def __len__(self) -> int:
        return len(self.tensors[0]) if self.tensors else 0

    def __add__(self, other: Self) -> Self:
        return replace(
            self, tensors=[torch.cat(pair) for pair in zip(self.tensors, other.tensors, strict=True)]
        )

    def take(self, count: int, start: int = 0) -> Self:
        """So many records from `start` on, going round as often as it takes."""
        rows = torch.arange(start, start + count) % len(self)
        return replace(self, tensors=[tensor[rows] for tensor in self.tensors])

    def shapes(self) -> list[torch.Size]:
        """Of one record. Padding can make them differ between batches."""
        return [tensor.shape[1:] for tensor in self.tensors]

    def for_step(self) -> Any:
        copies = (tensor.clone() for tensor in self.tensors)
        return _mapped(self.form, lambda _: next(copies))

    def fingerprints(self) -> list[int]:
        """A number for each record, which equal records share."""
        if not len(self):
            return []
        rows = [tensor.cpu().reshape(len(self), -1).double().numpy() for tensor in self.tensors]
        return [hash(b"".join(map(bytes, record))) for record in zip(*rows, strict=True)]


def extreme_records(pool: TensorBatch) -> Iterator[TensorBatch]:
    """Records that are huge, tiny, mislabelled or the same all along a sequence, the likeliest first.

    Whole numbers may be indices, so they take only values that the pool has.
    """
    scalable = [place for place, tensor in enumerate(pool.tensors) if _may_scale(pool, tensor)]
    for start, factor in enumerate(_FACTORS if scalable else ()):
        record = pool.take(1, start)
        for place in scalable:
            yield _with_tensor(record, place, record.tensors[place] * factor)
    for start in range(2):
        record = pool.take(1, start)
        # Gradients that agree along a sequence add up, which a wrong ghost norm misses.
        level = replace(record, tensors=[_level(tensor) for tensor in record.tensors])
        yield level
        for place in scalable[:1]:
            yield _with_tensor(level, place, level.tensors[place] * 1e-3)
    record = pool.take(1)
    for place in scalable[:1]:
        record = _with_tensor(record, place, record.tensors[place] * _FACTORS[0])
    for place, tensor in enumerate(pool.tensors):
        if place not in scalable:
            for value in (tensor.min(), tensor.max()):
                yield _with_tensor(record, place, torch.full_like(record.tensors[place], value.item()))


def _may_scale(pool: TensorBatch, tensor: Tensor) -> bool:
    """Masks and probabilities stay between 0 and 1. The largest tensor is taken for the input."""
    if not tensor.is_floating_point():
        return False
    is_input = tensor is max(pool.tensors, key=Tensor.numel)
    return is_input or bool(((tensor < 0) | (tensor > 1)).any())


def _level(tensor: Tensor) -> Tensor:
    return tensor[:, :1].expand_as(tensor).clone() if tensor.ndim > 1 else tensor


def _with_tensor(record: TensorBatch, place: int, tensor: Tensor) -> TensorBatch:
    return replace(record, tensors=[*record.tensors[:place], tensor, *record.tensors[place + 1 :]])


def _mapped(form: Any, change: Callable[[Tensor], object]) -> Any:
    if isinstance(form, Tensor):
        return change(form) if form.ndim else form
    if isinstance(form, Mapping):
        changed: Any = copy.copy(form)
        changed.update({key: _mapped(value, change) for key, value in form.items()})
        return changed
    if isinstance(form, tuple | list):
        items = [_mapped(item, change) for item in form]
        return type(form)(*items) if hasattr(form, "_fields") else type(form)(items)
    return form
