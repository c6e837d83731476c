"""`dpcalc sigma`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import SigmaOptions


@command(
    SigmaOptions,
    examples=[
        "dpcalc sigma --dataset-size 60000 --batch-size 256 --epochs 60 --epsilon 3",
        "dpcalc sigma --q 0.01 --steps 10_000 --advantage 10%",
    ],
    rank=3,
)
def run(output: Output, **options: Any) -> None:
    """The least noise that meets a target."""
    from dpcalc.report import spending

    output.show(spending.solved_report(dpcalc.sigma(**options)))
