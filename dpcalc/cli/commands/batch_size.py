"""`dpcalc batch-size`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import BatchSizeOptions


@command(
    BatchSizeOptions,
    examples=[
        "dpcalc batch-size --dataset-size 60000 --sigma 1.1 --epochs 60 --epsilon 3",
        "dpcalc batch-size --dataset-size 1e9 --sigma 2 --steps 5000 --epsilon 1",
    ],
    rank=5,
)
def run(output: Output, **options: Any) -> None:
    """The largest batch that meets a target."""
    from dpcalc.report import spending

    output.show(spending.solved_report(dpcalc.batch_size(**options)))
