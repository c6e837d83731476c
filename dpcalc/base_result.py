"""How every result shows itself at a prompt and in a notebook. What that needs is imported on first use."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dpcalc.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Result:
    """The base of the frozen dataclasses that the functions return."""

    _draw: Callable[[Any], Any] | None = None
    """From the result to its drawing. It is no field, as it is no part of the answer."""

    def __init_subclass__(cls) -> None:
        # A dataclass keeps a __repr__ that its class has already.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        from dpcalc.report import views

        return views.one_line(self)

    def _repr_html_(self) -> str:
        from dpcalc.report import views

        return views.as_html(self)

    def to_frame(self) -> "DataFrame":
        """A pandas frame of the `rows` or, for a result without rows, of one row."""
        from dpcalc.report.records import flat, plain

        try:
            import pandas as pd
        except ImportError:
            raise MissingExtraError("to_frame", "notebook") from None
        return pd.DataFrame([dict(flat(plain(row, finite=False))) for row in getattr(self, "rows", [self])])

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The result's matplotlib figure. A `path` that ends in .png, .svg or .pdf also gets it."""
        from dpcalc import figures

        if self._draw is None:
            raise InputError(f"This {type(self).__name__} has no figure. to_frame() gives its numbers.")
        checked = None if path is None else figures.figure_path("path", path)
        drawing = self._draw(self)
        if checked is not None:
            figures.save(checked, drawing)
        return figures.drawn(drawing)
