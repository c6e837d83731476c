"""What the functions with a figure share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dpcalc import figures
from dpcalc.base_result import Result
from dpcalc.errors import keeping
from dpcalc.figures.files import Drawing
from dpcalc.options.option import Values

_Result = TypeVar("_Result", bound=Result)


def plot_path(values: Values) -> Path | None:
    """The file that `plot` names, if any. Ask before any long work, as it may be refused."""
    return figures.figure_path("plot", values["plot"]) if "plot" in values else None


def with_figure(result: _Result, draw: Callable[[_Result], Drawing], path: Path | None = None) -> _Result:
    """The result, whose `plot()` now draws this. With a `path` from `plot_path`, the figure is saved.

    `draw` stays with the result, so it must be something that pickles: no lambda and no inner function.
    """
    object.__setattr__(result, "_draw", draw)
    if path is not None:
        with keeping(result):
            figures.save(path, draw(result))
    return result
