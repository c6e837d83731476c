"""`dpcalc compare`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import CompareOptions


@command(
    CompareOptions,
    examples=[
        "dpcalc compare --q 0.01 --sigma 4 --epochs 100,400 --plot compare.png",
        "dpcalc compare --q 0.01 --sigma 4 --epsilon 2",
        "dpcalc compare --q 256/60000 --sigma 1.1 --epochs 60 --peers",
    ],
    rank=10,
)
def run(output: Output, **options: Any) -> None:
    """Strong composition, the moments accountant, RDP, PLD and GDP side by side."""
    from dpcalc.report.comparison import comparison_report

    output.answer(lambda: dpcalc.compare(**options), comparison_report)
    output.wrote(options.get("plot"))
