"""From a drawing to a PNG, SVG or PDF file."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpcalc.errors import InputError, MissingExtraError
from dpcalc.files import writable_path, write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing = Callable[["Figure"], None]
"""Fills an empty figure, and may resize it. A `Chart` is one."""

# Without a date, the same figure is the same bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's "$" is a dollar sign.
    "figure.figsize": (8, 4.8),
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlesize": "medium",
    "grid.color": "0.9",
    "legend.frameon": False,
    "svg.hashsalt": "dpcalc",
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
}

_one_figure = threading.RLock()
"""matplotlib's style and Python's warning filters are shared by all threads."""


def figure_path(name: str, value: object) -> Path:
    """The file that the option `name` asks for, once it is clear that a figure can be written there."""
    path = writable_path(name, value)
    if _format(path) not in _METADATA:
        raise InputError(f"`{name}` must end in .png, .svg or .pdf, and {str(path)!r} does not.")
    if find_spec("matplotlib") is None:
        raise MissingExtraError("Drawing a figure", "plot")
    return path


def save(path: Path, drawing: Drawing) -> None:
    """Write a figure to a path from `figure_path`. A drawing that fails leaves an older file as it was."""
    write_bytes(path, render(drawing, _format(path)), overwrite=True)


def render(drawing: Drawing, format: str) -> bytes:
    """The figure as "png", "svg" or "pdf". The caller's own figures, backend and style are untouched."""
    content = io.BytesIO()
    with _styled() as figure:
        drawing(figure)
        figure.savefig(content, format=format, metadata=_METADATA[format])
    return content.getvalue()


def drawn(drawing: Drawing) -> "Figure":
    """The figure itself, which pyplot does not know."""
    with _styled() as figure:
        drawing(figure)
        figure.draw_without_rendering()  # Ticks are made late, and take the style of that moment.
    return figure


@contextmanager
def _styled() -> Iterator["Figure"]:
    import numpy as np

    # A missing glyph or a cramped layout is no reason to stop, whatever the caller makes of warnings.
    with _one_figure, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            from matplotlib import style

            from dpcalc.figures.inline import InlineFigure
        except ImportError:
            raise MissingExtraError("Drawing a figure", "plot") from None
        with style.context(["default", _STYLE]):
            yield InlineFigure()


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
