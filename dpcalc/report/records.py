"""A result as plain data, at full precision, for the formats that programs read."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def plain(value: Any, *, finite: bool = True) -> Any:
    """Dictionaries, lists and scalars. A field declared with `repr=False` is left out.

    With `finite`, a number that JSON cannot hold becomes text or None.

    >>> plain({"epsilon": math.inf, "losses": (0.5, math.nan)})
    {'epsilon': 'inf', 'losses': [0.5, None]}
    """
    if is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name), finite=finite)
            for field in fields(value)
            if field.repr
        }
    if isinstance(value, Mapping):
        return {str(key): plain(item, finite=finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, finite=finite) for item in value]
    if hasattr(value, "tolist"):  # A NumPy scalar or array.
        return plain(value.tolist(), finite=finite)
    if finite and isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def flat(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A plain record's keys and values. The key `b` of a record under `a` becomes `a_b`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}_")
        else:
            yield prefix + key, value
