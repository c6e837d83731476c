"""`dpcalc delta`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.options import run_options
from dpcalc.cli.output import Output
from dpcalc.report import spending


@command(
    *run_options(without=["delta"]),
    Option(name="epsilon", help="The epsilon at which to state delta.", panel="The guarantee"),
    examples=["dpcalc delta --q 0.01 --sigma 4 --epochs 100 --epsilon 1"],
    rank=2,
)
def run(output: Output, **options: Any) -> None:
    """What a run spends: a proven bound on its delta, at a given epsilon."""
    output.show(spending.delta_report(dpcalc.delta(**options)))
