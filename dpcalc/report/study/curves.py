"""How each level trained, and how alike the levels' curves are."""

from dataclasses import replace

import numpy as np

from dpcalc.calibration.results import Calibration, Row
from dpcalc.figures import Chart
from dpcalc.report.model import MISSING
from dpcalc.report.study.charts import (
    ACCENT,
    GREY,
    INK,
    Figures,
    Trace,
    distinct_colours,
    is_wide,
    ordered_colours,
    score_axis,
    side_by_side,
)
from dpcalc.report.study.panels import Panel, baseline_of, panels, recommended_row, several
from dpcalc.report.study.shading import HeatTable, heat_table
from dpcalc.report.writers.html import Section, fill

# Drawing them is most of the time that a page takes.
_MOST_PANELS = 12


def curves_section(result: Calibration) -> Section | None:
    found = [panel for panel in panels(result) if any(row.curves.epochs for row in panel.noisy)]
    if not found:
        return None
    found.sort(key=lambda panel: not panel.open)
    body = fill(
        "curves.html",
        federated=result.federation is not None,
        panels=[(panel, _curves(result, panel)) for panel in found[:_MOST_PANELS]],
        left_out=several(row.series for panel in found[_MOST_PANELS:] for row in panel.noisy),
    )
    return Section(
        title="Score and loss by round" if result.federation else "Training and validation curves",
        body=body,
    )


def correlation_section(result: Calibration) -> Section | None:
    if all(value is None for line in result.correlation for value in line):
        return None
    body = fill("correlation.html", panels=[(panel, _correlation(result, panel)) for panel in panels(result)])
    return Section(title="Correlation across levels", body=body)


def _curves(result: Calibration, panel: Panel) -> Figures:
    chosen = recommended_row(result)
    colours = (ordered_colours if panel.one_series else distinct_colours)(len(panel.noisy))
    levels = list(zip(panel.noisy, colours, strict=True))
    rows = [(baseline_of(result), GREY), *levels]
    federation, (score, score_scale) = result.federation, score_axis(result)
    per_round = federation.local_epochs if federation else 1
    pooled = [row for row in (federation.centralized if federation else ()) if not row.diverged]

    def trace(row: Row, key: str, colour: str) -> Trace:
        remark = " (diverged)" if row.diverged else " (recommended)" if row is chosen else ""
        scale = score_scale if key.endswith("score") else 1
        values = getattr(row.curves, key)
        return Trace(
            label=panel.name(row) + remark,
            x=[epochs / per_round for epochs in row.curves.epochs[: len(values)]],
            y=[scale * value for value in values],
            style="solid" if row.sigma else "reference",
            marked=[0] if len(values) == 1 else [],
            colour=ACCENT if row is chosen and panel.one_series else colour,
            width=2.6 if row is chosen else 1.4,
        )

    def chart(title: str, key: str) -> Chart:
        traces = [trace(row, key, colour) for row, colour in rows]
        traces += [replace(trace(row, key, INK), label=row.label, style="dashed", width=1) for row in pooled]
        across = "rounds" if federation else "epochs"
        return Chart(title=title, x_label=across, y_label="", lines=traces, x_limits=(0, None))

    scores = [chart(f"Training {score}", "train_score"), chart(f"Validation {score}", "val_score")]
    if result.metric == "loss":
        scores = []
    loss = [chart("Training loss", "train_loss"), chart("Validation loss", "val_loss")]
    # A loss that exploded would flatten all the others.
    sound = [row for row, _ in rows if not row.diverged] or panel.noisy
    losses = [
        y
        for row in (*sound, *pooled)
        for y in (*row.curves.train_loss, *row.curves.val_loss)
        if 0 < y < 1e100
    ]
    log, least, most = is_wide(losses), min(losses, default=0), max(losses, default=1)
    limits = (least / 1.3, most * 1.3) if log else (0, most * 1.05)
    return side_by_side(
        [replace(one, y_limits=(0, 1.01 * score_scale)) for one in scores]
        + [replace(one, log_y=log, y_limits=limits) for one in loss]
    )


def _correlation(result: Calibration, panel: Panel) -> HeatTable:
    rows = (baseline_of(result), *panel.noisy)
    places = {row.label: place for place, row in enumerate(result.rows)}
    values = np.array(
        [[result.correlation[places[down.label]][places[across.label]] for across in rows] for down in rows],
        dtype=float,
    )
    texts = [[MISSING if np.isnan(value) else f"{value:.2f}" for value in line] for line in values]
    # Learning curves all rise, so most correlations are high. The cube spreads those over more shades.
    return heat_table([panel.name(row) for row in rows], texts, np.nan_to_num(values) ** 3)
