"""What the noise costs: metrics against sigma, and the score against epsilon."""

from dataclasses import replace
from itertools import zip_longest

from dpcalc import rounding
from dpcalc.calibration.results import Calibration, Row
from dpcalc.figures import Chart
from dpcalc.report.study.charts import (
    GREY,
    INK,
    Trace,
    distinct_colours,
    is_wide,
    score_axis,
    side_by_side,
)
from dpcalc.report.study.panels import baseline_of, by_series, recommended_row, several
from dpcalc.report.writers.html import Section, fill


def noise_section(result: Calibration) -> Section | None:
    metrics = {"snr_db": "SNR in dB", "pos": "PoS", "poa": "PoA"}
    charts = [_chart(result, "sigma", metric, title) for metric, title in metrics.items()]
    own_sigmas = result.federation and result.federation.per_client
    if own_sigmas or not any(chart.lines for chart in charts):
        return None
    diverged = several(row.label for row in result.rows if row.diverged)
    body = fill("noise.html", figures=side_by_side(charts), seeds=result.seeds, diverged=diverged)
    return Section(title="SNR, PoS and PoA against sigma", body=body)


def privacy_section(result: Calibration) -> Section:
    score, scale = score_axis(result)
    metrics = {"val_score": f"Validation {score}", "test_score": f"Test {score}"}
    charts = [_chart(result, "epsilon", metric, title, scale) for metric, title in metrics.items()]
    body = fill(
        "privacy.html",
        figures=side_by_side(_with_budget(charts, result.target_epsilon)) if charts[0].lines else None,
        delta=rounding.exact(result.delta),
        unprotected=several(row.mechanism for row in result.rows if row.sigma and row.epsilon is None),
    )
    return Section(title="Score against epsilon", body=body)


def score_chart(result: Calibration) -> Chart:
    """The validation score against epsilon or, where no level has a guarantee, against sigma."""
    score, scale = score_axis(result)
    chart = _chart(result, "epsilon", "val_score", f"Validation {score}", scale)
    return chart if chart.lines else _chart(result, "sigma", "val_score", chart.title, scale)


def _chart(result: Calibration, across: str, metric: str, title: str, scale: float = 1) -> Chart:
    """One metric against the attribute `across`. It has no lines if no level has both."""

    def value(record: object, key: str = metric, scale: float = scale) -> float | None:
        found: float | None = getattr(record, key)
        return found * scale if found is not None and abs(found) < 1e100 else None

    def bar(row: Row) -> float | None:
        return value(row, metric.replace("score", "error")) if "score" in metric else value(row.spread)

    def trace(label: str, rows: list[Row], colour: str) -> Trace:
        rows = sorted(
            (row for row in rows if value(row, across) is not None), key=lambda row: getattr(row, across)
        )
        return Trace(
            label=label,
            x=[getattr(row, across) for row in rows],
            y=[None if row.diverged else value(row) for row in rows],
            spread=[bar(row) for row in rows],
            marked=range(len(rows)),
            colour=colour,
        )

    series = by_series(result)
    colours = dict(zip(series, distinct_colours(len(series)), strict=True))
    traces = [trace(name, rows, colours[name]) for name, rows in series.items()]
    # The colours run out after 20 series.
    traces = [replace(line, style="dashed") if place // 20 % 2 else line for place, line in enumerate(traces)]
    traces = [line for line in traces if any(y is not None for y in line.y)]
    xs = [x for line in traces for x in line.x]
    if traces:
        ends = (min(xs), max(xs)) if is_wide(xs) else (0, 1.02 * max(xs))
        if not (clean := baseline_of(result)).diverged:
            traces.append(
                Trace(label=clean.label, x=ends, y=[value(clean)] * 2, style="reference", colour=GREY)
            )
        if (chosen := recommended_row(result)) and (ring := trace("recommended", [chosen], INK)).x:
            traces.append(replace(ring, style="points", spread=()))
    log_y = metric == "poa" and is_wide([y for line in traces for y in line.y])
    return Chart(title=title, x_label=across, y_label="", lines=traces, log_x=is_wide(xs), log_y=log_y)


def _with_budget(charts: list[Chart], budget: float | None) -> list[Chart]:
    """The charts on one scale, with the budget as an upright line."""
    traces = [line for chart in charts for line in chart.lines if isinstance(line, Trace)]
    points = [
        (y, bar or 0) for line in traces for y, bar in zip_longest(line.y, line.spread) if y is not None
    ]
    values = [y + side * bar for y, bar in points for side in (-1, 1)]
    margin = (max(values) - min(values)) / 20 or abs(values[0]) / 20 or 1
    ends = (min(values) - margin, max(values) + margin)
    lines = []
    if budget is not None:
        lines.append(Trace(label="budget", x=(budget, budget), y=ends, style="dashed", colour=INK, width=1))
    return [replace(chart, lines=[*chart.lines, *lines], y_limits=ends) for chart in charts]
