"""What a CNN's first filters see, with and without noise."""

from collections.abc import Sequence

import numpy as np

from dpcalc.calibration.results import Calibration, Grid
from dpcalc.report.study.panels import featured_row, panels
from dpcalc.report.study.shading import picture
from dpcalc.report.writers.html import Section, fill


def feature_maps_section(result: Calibration) -> Section | None:
    maps = {row.label: row.feature_maps for row in result.rows if row.feature_maps}
    if not maps:
        return None
    chosen = featured_row(result)
    label = chosen.label if chosen.label in maps else next(iter(maps))
    noisy = {name: _pictures(found.noisy) for name, found in maps.items()}
    body = fill(
        "feature_maps.html",
        image=result.feature_image and _pictures([result.feature_image], "gray")[0],
        label=label,
        clean=_pictures(maps[label].clean),
        noisy=noisy[label],
        panels=[
            (panel, [(panel.name(row), noisy[row.label]) for row in panel.noisy if row.label in maps])
            for panel in panels(result)
        ],
    )
    return Section(title="Feature maps", body=body)


def _pictures(grids: Sequence[Grid], colours: str = "magma") -> list[str]:
    arrays = (np.array(grid, dtype=float) for grid in grids)
    return [picture((values - values.min()) / (np.ptp(values) or 1), colours) for values in arrays]
