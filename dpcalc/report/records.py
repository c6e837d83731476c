"""A result as plain data, at full precision, for the formats that programs read."""

import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def plain(value: Any) -> Any:
    """Dictionaries, lists and scalars. A field declared with `repr=False` is left out.

    >>> plain({"epsilon": math.inf, "losses": (0.5, math.nan)})
    {'epsilon': 'inf', 'losses': [0.5, None]}
    """
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):  # A NumPy scalar or array.
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
