"""The figure of `compare`: each method's epsilon against epochs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpcalc import rounding
from dpcalc.figures import Chart, Line
from dpcalc.results.compare import Comparison, ComparisonRow

_HEADROOM = 300
"""How far above the tightest bound the figure reaches. Strong composition can be at 1e100."""


def chart(result: Comparison, curves: Mapping[str, Sequence[ComparisonRow]]) -> Chart:
    """Epsilon against epochs. `curves` has further points of each method, between those of `result`."""
    lines = []
    for method, curve in curves.items():
        own = [row for row in result.rows if row.method == method]
        rows = sorted((row for row in (*curve, *own) if row.epsilon is not None), key=_epochs)
        if rows:
            bound = rows[0].kind == "bound"
            lines.append(
                Line(
                    label=method if bound else f"{method} (estimate)",
                    x=[_epochs(row) for row in rows],
                    y=[row.epsilon for row in rows],
                    style="solid" if bound else "dashed" if curve else "points",
                    marked=[index for index, row in enumerate(rows) if any(row is mine for mine in own)],
                )
            )
    if (target := result.target_epsilon) is not None:
        longest = max((line.x[-1] for line in lines), default=1)
        lines.append(Line(label="target", x=[0, longest], y=[target, target], style="reference"))

    tight = [row.epsilon for row in curves["pld"] if row.epsilon and math.isfinite(row.epsilon)]
    heights = [height for line in lines for height in line.y if height]
    limits: tuple[float | None, float | None] = (None, None)
    if tight and max(heights) > (top := _HEADROOM * max(*tight, target or 0)):
        limits = (min(heights) / 1.5, top)
        lines = [_off_scale(line) if all(y and y > top for y in line.y) else line for line in lines]
    group = f", groups of {result.group_size}" if result.group_size > 1 else ""
    return Chart(
        title=f"q = {rounding.nearest(result.q)}, sigma = {rounding.exact(result.sigma)}\n"
        f"{result.sampling} sampling, {result.adjacency} adjacency{group}",
        x_label="epochs",
        y_label=f"epsilon at delta = {rounding.exact(result.delta)}",
        lines=lines,
        log_y=bool(tight),
        x_limits=(0, None),
        y_limits=limits,
    )


def _off_scale(line: Line) -> Line:
    return replace(line, label=f"{line.label}, off the scale")


def _epochs(row: ComparisonRow) -> float:
    return row.epochs or 0.0
