"""Overflow and underflow are expected in accounting, and the bounds allow for them."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quietly() -> Iterator[None]:
    """Set aside the caller's NumPy error settings, in this thread. Each way into accounting has it."""
    import numpy as np  # Not at the top, since listing the methods must not load NumPy.

    with np.errstate(all="ignore"):
        yield
