"""The figure of `explore`: the answer along one axis and, along the batch, the noise that is left."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpcalc.errors import InputError
from dpcalc.figures import Chart, Line, draw
from dpcalc.figures.files import Drawing
from dpcalc.figures.lines import spanning
from dpcalc.report.explore import answer_title, cell_name, fixed_facts, words
from dpcalc.results.explore import ENOUGH_RATIO, Exploration, ExploreRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 9
_MOST_MARKERS = 30


def axis_to_draw(axes: Mapping[str, Sequence[Any]]) -> str:
    """The batch if it varies, or else the longest list of numbers."""
    numeric = [name for name, values in axes.items() if not any(isinstance(each, str) for each in values)]
    if not numeric:
        raise InputError("A figure needs numbers to draw along. Give a list, as for `batch_size`.")
    return max(numeric, key=lambda name: (name in ("batch_size", "q"), len(axes[name])))


def drawing(result: Exploration) -> Drawing:
    """A line for each combination of the other axes or, of many, for a few that span them."""
    along = axis_to_draw(result.axes)
    series: dict[str, list[ExploreRow]] = {}
    for row in sorted(result.rows, key=lambda row: row.varied[along]):
        others = {name: value for name, value in row.varied.items() if name != along}
        series.setdefault(cell_name(others) or "this run", []).append(row)
    names = list(series)
    shown = {names[place]: series[names[place]] for place in spanning(len(names), _MOST_LINES)}

    def chart(key: str, title: str, *references: Line) -> Chart:
        lines = [
            Line(
                label=name,
                x=[row.varied[along] for row in rows],
                y=[None if row.error else getattr(row, key) for row in rows],
                style="dashed" if any(row.kind == "estimate" for row in rows) else "solid",
                marked=range(len(rows)) if len(rows) <= _MOST_MARKERS else (),
            )
            for name, rows in shown.items()
        ]
        return Chart(
            title=title,
            x_label=words(along),
            y_label="",
            lines=[*lines, *references],
            log_x=_is_wide(result.axes[along]),
            log_y=_is_wide([y for line in lines for y in line.y if y is not None]),
        )

    charts = [chart(result.solved, answer_title(result))]
    if along == result.batch_axis() and any(row.noise_on_mean for row in result.rows):
        charts.append(chart("noise_on_mean", "Noise on the mean gradient"))
    if any(row.noise_ratio for row in result.rows):
        ends = [min(result.axes[along]), max(result.axes[along])]
        enough = Line(label="a larger batch stops paying", x=ends, y=[ENOUGH_RATIO] * 2, style="reference")
        charts.append(chart("noise_ratio", "The run's noise, over that of full batches", enough))
    about = [f"{label}: {text}" for label, text in fixed_facts(result).items()]
    if len(shown) < len(series):
        about.append(f"{len(shown)} of {len(series):,} lines are shown")

    def fill(figure: "Figure") -> None:
        width = 4 + 3.4 * len(charts)
        figure.set_size_inches(width, 4.8)
        figure.suptitle(textwrap.fill(". ".join(about), int(13 * width)), x=0.01, ha="left", fontsize="small")
        panels = figure.subplots(1, len(charts), squeeze=False)[0]
        for panel, each in zip(panels, charts, strict=True):
            draw(panel, each)
            panel.tick_params(axis="x", labelrotation=45)
            if panel is not panels[-1] and (legend := panel.get_legend()):
                legend.remove()

    return fill


def _is_wide(values: Sequence[float]) -> bool:
    return bool(values) and 0 < 8 * min(values) < max(values)
