"""A job in several processes. Each rank runs the whole audit, on rank 0's batches and updates."""

from typing import Any, TypeVar

from torch import distributed

_Value = TypeVar("_Value")


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def own() -> int:
    return distributed.get_rank() if count() > 1 else 0


def of_each(value: _Value) -> list[_Value]:
    values: list[Any] = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def of_first(value: _Value) -> _Value:
    values = [value]
    if count() > 1:
        distributed.broadcast_object_list(values, src=0)
    return values[0]
