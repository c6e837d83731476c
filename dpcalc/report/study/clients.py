"""What each client of a federation has spent, round by round."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dpcalc import rounding
from dpcalc.calibration.results import Calibration, ClientPart
from dpcalc.figures import Chart, Line
from dpcalc.report.study.charts import Trace, distinct_colours, side_by_side
from dpcalc.report.study.panels import featured_row, several
from dpcalc.report.study.shading import shortened
from dpcalc.report.writers.html import Section, fill

_MOST_CHARTS = 12
_CHARTS_IN_A_ROW = 4


def clients_section(result: Calibration) -> Section | None:
    by_row: dict[int, list[ClientPart]] = defaultdict(list)
    for client in result.federation.rows if result.federation else ():
        if client.epsilon_by_round:
            by_row[client.row].append(client)
    if result.federation is None or not by_row:
        return None
    featured = featured_row(result)
    shown = sorted(sorted(by_row, key=lambda row: result.rows[row] is not featured)[:_MOST_CHARTS])
    charts = [
        Chart(title=result.rows[row].label, x_label="rounds", y_label="", lines=_lines(by_row[row]))
        for row in shown
    ]
    labels = list(dict.fromkeys(line.label for chart in charts for line in chart.lines))
    colours = dict(zip(labels, distinct_colours(len(labels)), strict=True))
    charts = [
        replace(
            chart,
            lines=[
                Trace(label=line.label, x=line.x, y=line.y, colour=colours[line.label])
                for line in chart.lines
            ],
            x_limits=(0, None),
            y_limits=(0, None),
        )
        for chart in charts
    ]
    rows = -(-len(charts) // _CHARTS_IN_A_ROW)
    across = -(-len(charts) // rows)
    body = fill(
        "clients.html",
        rows=[side_by_side(charts[start : start + across]) for start in range(0, len(charts), across)],
        delta=rounding.exact(result.delta),
        drawn=len(by_row[shown[0]]),
        clients=result.federation.clients,
        left_out=several(result.rows[row].label for row in by_row if row not in shown),
    )
    return Section(title="Epsilon by round for each client", body=body)


def _lines(clients: Sequence[ClientPart]) -> list[Line]:
    """Clients with the same curve share a line, which would otherwise hide the others."""
    alike: dict[tuple[tuple[int, float], ...], list[str]] = defaultdict(list)
    for client in clients:
        alike[client.epsilon_by_round].append(shortened(client.client))
    return [
        Line(
            label=f"{'clients' if len(names) > 1 else 'client'} {several(names, most=7)}",
            x=[count for count, _ in points],
            y=[epsilon for _, epsilon in points],
        )
        for points, names in alike.items()
    ]
