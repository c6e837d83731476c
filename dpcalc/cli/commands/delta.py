"""`dpcalc delta`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import DeltaOptions


@command(
    DeltaOptions,
    examples=["dpcalc delta --q 0.01 --sigma 4 --epochs 100 --epsilon 1"],
    rank=2,
)
def run(output: Output, **options: Any) -> None:
    """What a run spends: a proven bound on its delta, at a given epsilon."""
    from dpcalc.report import spending

    output.show(spending.delta_report(dpcalc.delta(**options)))
