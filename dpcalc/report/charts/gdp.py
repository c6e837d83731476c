"""The figure of `gdp`: the trade-off curve, and its corner of few false positives on log axes."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dpcalc import rounding
from dpcalc.accounting.tradeoff import Curve
from dpcalc.figures import Chart, Line, draw
from dpcalc.figures.files import Drawing
from dpcalc.results.gdp import GdpResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def drawing(result: GdpResult, curve: Curve) -> Drawing:
    """Both panels, with the result's rows marked."""
    asked = [row.fpr for row in result.rows]
    least = min(1e-5, min(asked) / 2)
    fprs = sorted({*np.geomspace(least, 1, 150).tolist(), *np.linspace(0, 1, 201).tolist(), *asked})
    mu = (rounding.down if result.question == "mu" else rounding.up)(result.mu)
    rates = [
        Line(
            label="certified curve" if result.delta_floor else f"mu = {mu}",
            x=fprs,
            y=curve.tpr(fprs),
            marked=[fprs.index(fpr) for fpr in asked],
        )
    ]
    if result.delta_floor:
        rates.append(Line(label=f"mu = {mu}", x=fprs, y=Curve(mu=result.mu).tpr(fprs), style="dashed"))
    rates.append(Line(label="guessing", x=fprs, y=fprs, style="reference"))
    trade_off = Chart(
        title=f"{_subject(result, mu)}\nNo attack is below the curve",
        x_label="false-positive rate",
        y_label="false-negative rate",
        lines=[replace(line, y=[1 - (rate or 0) for rate in line.y]) for line in rates],
        x_limits=(0, 1),
        y_limits=(0, 1),
    )
    corner = Chart(
        title="No attack is above the curve",
        x_label="false-positive rate",
        y_label="true-positive rate",
        lines=rates,
        log_x=True,
        log_y=True,
        x_limits=(least, 1),
        y_limits=(least, 1.2),
    )

    def fill(figure: "Figure") -> None:
        figure.set_size_inches(11, 4.8)
        left, right = figure.subplots(1, 2)
        draw(left, trade_off)
        draw(right, corner)
        left.get_legend().remove()

    return fill


def _subject(result: GdpResult, mu: str) -> str:
    if result.q is None or result.sigma is None or result.steps is None:
        return f"Gaussian differential privacy at mu = {mu}"
    group = f", groups of {result.group_size}" if result.group_size != 1 else ""
    return (
        f"q = {rounding.nearest(result.q)}, sigma = {rounding.exact(result.sigma)}, "
        f"{rounding.counted(result.steps, 'step')}\n"
        f"{result.sampling} sampling, {result.adjacency} adjacency{group}"
    )
