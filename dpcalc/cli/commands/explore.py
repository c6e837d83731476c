"""`dpcalc explore`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.grids import ExploreOptions


@command(
    ExploreOptions,
    examples=[
        "dpcalc explore --dataset-size 2M --epochs 3 --batch-size 1024,4096,16384 --epsilon 1,3,8",
        "dpcalc explore --dataset-size 60k --epochs 20 --batch-size 64:8192:x2 --epsilon 3 --plot grid.png",
        "dpcalc explore --q 0.01 --sigma 1:2:0.25 --epochs 10,40 --sampling poisson,shuffle",
    ],
    rank=9,
)
def run(output: Output, **options: Any) -> None:
    """A grid of runs. Any option may be a list or a range, and the one left out is solved."""
    from dpcalc.cli.progress import cell_progress
    from dpcalc.report.explore import explore_report

    def explore() -> dpcalc.Exploration:
        with cell_progress() as progress:
            return dpcalc.explore(progress=progress, **options)

    output.answer(explore, explore_report)
    output.wrote(options.get("plot"))
