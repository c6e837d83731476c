"""`dpcalc epochs`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import EpochsOptions


@command(
    EpochsOptions,
    examples=[
        "dpcalc epochs --q 0.01 --sigma 4 --epsilon 2",
        "dpcalc epochs --q 256/60000 --sigma 8 --mu 0.5 --sampling shuffle",
    ],
    rank=4,
)
def run(output: Output, **options: Any) -> None:
    """The longest run that meets a target."""
    from dpcalc.report import spending

    output.show(spending.solved_report(dpcalc.epochs(**options)))
