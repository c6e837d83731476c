"""Line charts as inline SVG. Their titles and shared legend are HTML, so that they wrap with the page."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from dpcalc import figures
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.scores import METRICS
from dpcalc.figures import Chart, Line

GREY = "#566273"
INK = "#1b2430"
ACCENT = "#e8410c"

# The page's text width in inches, so that the charts of a full row have their text at its nominal size.
_ROW_WIDTH = 12.4
_WIDE_RATIO = 15
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.edgecolor": "#aab3bf",
    "axes.labelcolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.minor.size": 0,
    "ytick.minor.size": 0,
}


@dataclass(frozen=True, kw_only=True)
class Trace(Line):
    """A line whose colour stays the same from chart to chart. The style "points" draws rings."""

    colour: str
    spread: Sequence[float | None] = ()
    width: float = 1.6


@dataclass(frozen=True, kw_only=True)
class Figures:
    """A row of charts, as (title, SVG), and the traces that its legend names."""

    charts: Sequence[tuple[str, Markup]]
    keys: Sequence[Trace]


def side_by_side(charts: Sequence[Chart]) -> Figures:
    """Draw charts whose lines are all `Trace`s."""
    width = _ROW_WIDTH / max(len(charts), 2)
    keys = {trace.label: trace for chart in charts for trace in _traces(chart)}
    return Figures(charts=[(chart.title, _svg(chart, width)) for chart in charts], keys=list(keys.values()))


def distinct_colours(count: int) -> list[str]:
    pairs = mpl.colormaps["tab20"]
    return [to_hex(pairs(2 * place % 20 + place // 10 % 2)) for place in range(count)]


def ordered_colours(count: int) -> list[str]:
    return [to_hex(colour) for colour in mpl.colormaps["viridis"](np.linspace(0.08, 0.88, count))]


def score_axis(result: Calibration) -> tuple[str, float]:
    """The name of the score with its unit, and the factor that gives that unit."""
    scorer = METRICS[result.metric]
    return (f"{scorer.title} in %", 100) if scorer.percent else (scorer.title, 1)


def is_wide(values: Sequence[float | None]) -> bool:
    """Whether the values need a log axis."""
    positive = [value for value in values if value is not None and 0 < value < np.inf]
    return bool(positive) and max(positive) > _WIDE_RATIO * min(positive)


def _traces(chart: Chart) -> list[Trace]:
    return [line for line in chart.lines if isinstance(line, Trace)]


def _svg(chart: Chart, width: float) -> Markup:
    document = figures.render(partial(_draw, chart, width), "svg").decode()
    start = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', document)
    assert start is not None
    body = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", document[start.end() :], flags=re.DOTALL)
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    # matplotlib's ids are unique within one figure, and a page holds many.
    prefix = hashlib.sha256(f"{chart.title}{body}".encode()).hexdigest()[:6]
    body = re.sub(r'( id="|href="#|url\(#)', rf"\1c{prefix}", re.sub(r"\s+", " ", body))
    opening = Markup('<svg role="img" aria-label="{}" ').format(f"{chart.title} against {chart.x_label}")
    return opening + Markup(f"{start[1]}>{body}")


def _draw(chart: Chart, width: float, figure: Figure) -> None:
    mpl.rcParams.update(_STYLE)  # `render` restores them.
    height = min(0.8 * width, 3.3)
    figure.set_size_inches(width, height)
    # Fixed margins line the charts up, and spare the layout engine's second drawing.
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.55 / width, 0.48 / height, 1 - 0.7 / width, 1 - 0.62 / height))
    figures.draw(axes, replace(chart, title=""))
    if legend := axes.get_legend():
        legend.remove()
    for artist, trace in zip(list(axes.lines), _traces(chart), strict=True):
        artist.set(color=trace.colour, linewidth=trace.width, marker="o" if trace.marked else "")
        artist.set_zorder(2 + trace.width / 10)  # The boldest line is on top.
        if trace.style == "points":
            artist.set(marker="o", markersize=12, markeredgewidth=1.3, zorder=3)
        if any(trace.spread):
            x, y = (np.asarray(values, dtype=float) for values in artist.get_data())
            spread = np.array(trace.spread, dtype=float)
            axes.vlines(x, y - spread, y + spread, color=trace.colour, linewidth=1, alpha=0.6)
            if chart.y_limits == (None, None) and not chart.log_y:
                axes.autoscale(axis="y")
