"""Line charts, in one style for every command."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and two more.
_COLOURS = ("#D55E00", "#E69F00", "#CC79A7", "#56B4E9", "#009E73", "#0072B2", "#000000", "#882255", "#777777")
_DASHES = {"solid": "-", "dashed": "--", "reference": ":", "points": "none"}
_SHAPES = "osD^vPX<>"
_LONGEST_LABEL = 40


@dataclass(frozen=True, kw_only=True)
class Line:
    """One series. A value that is None, infinite, or 0 on a log axis leaves a gap."""

    label: str
    x: Sequence[float]
    y: Sequence[float | None]
    style: Literal["solid", "dashed", "reference", "points"] = "solid"
    """Bounds are solid and estimates dashed. A reference, such as a budget, is dotted and grey."""
    marked: Sequence[int] = ()
    """The indices of the points that get a marker."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Lines on one pair of axes. Calling it fills a whole figure; `draw` fills one panel."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    x_limits: tuple[float | None, float | None] = (None, None)
    y_limits: tuple[float | None, float | None] = (None, None)

    def __call__(self, figure: "Figure") -> None:
        draw(figure.subplots(), self)


def spanning(count: int, most: int) -> list[int]:
    """At most so many of `count` places, evenly spaced from the first to the last."""
    return sorted({round(line * (count - 1) / (most - 1)) for line in range(most)})


def draw(axes: "Axes", chart: Chart) -> None:
    """Draw `chart` on `axes`, with its legend to the right."""
    handles = []
    for index, line in enumerate(chart.lines):
        marked = range(len(line.x)) if line.style == "points" else line.marked
        handles += axes.plot(
            _visible(line.x, chart.log_x),
            _visible(line.y, chart.log_y),
            color="0.4" if line.style == "reference" else _COLOURS[index % len(_COLOURS)],
            linestyle=_DASHES[line.style],
            marker=_SHAPES[index % len(_SHAPES)] if marked else "",
            markevery=list(marked),
            markersize=9 if line.style == "points" else 4.5,
            fillstyle="none" if line.style == "points" else "full",
        )
    if chart.log_x and math.isfinite(axes.dataLim.x0):
        axes.set_xscale("log")
    if chart.log_y and math.isfinite(axes.dataLim.y0):
        axes.set_yscale("log")
    axes.set_xlim(*chart.x_limits)
    axes.set_ylim(*chart.y_limits)
    _plain_ticks(axes.xaxis)
    _plain_ticks(axes.yaxis)
    axes.set_title("\n".join(map(_printable, chart.title.split("\n"))), loc="left")
    axes.set(xlabel=_printable(chart.x_label), ylabel=_printable(chart.y_label))
    if len(handles) > 1:
        labels = [textwrap.fill(_printable(line.label), _LONGEST_LABEL, max_lines=2) for line in chart.lines]
        legend = axes.legend(handles, ["."] * len(handles), loc="upper left", bbox_to_anchor=(1.01, 1))
        # Set afterwards, as a legend drops a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)


def _visible(values: Sequence[float | None], log: bool) -> list[float]:
    # Near the largest float, the axis's own margins overflow.
    least = 0 if log else -1e100
    return [value if value is not None and least < value < 1e100 else math.nan for value in values]


def _plain_ticks(axis: "Axis") -> None:
    """A log axis labels itself in mathtext, which is off."""
    from matplotlib import ticker

    if axis.get_scale() != "log":
        return
    least, most = axis.get_view_interval()
    if most < 2000 * least:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def _printable(text: str) -> str:
    """A control character would make an SVG file ill-formed."""
    return "".join(char if char.isprintable() else " " for char in text)
