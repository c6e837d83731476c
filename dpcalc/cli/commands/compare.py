"""`dpcalc compare`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.options import panel, run_options
from dpcalc.cli.output import Output
from dpcalc.report.comparison import comparison_report


@command(
    *run_options(without=["method"], lists=["epochs", "steps"]),
    *panel(
        "The comparison",
        Option(name="epsilon", help="Show the longest run that each method keeps inside this."),
        Option(name="peers", kind="switch", help="Add the cross-checks dp-accounting and prv-accountant."),
        Option(name="plot", kind="path", help="Draw epsilon against epochs, to a .png, .svg or .pdf file."),
    ),
    examples=[
        "dpcalc compare --q 0.01 --sigma 4 --epochs 100,400 --plot compare.png",
        "dpcalc compare --q 0.01 --sigma 4 --epsilon 2",
        "dpcalc compare --q 256/60000 --sigma 1.1 --epochs 60 --peers",
    ],
    rank=10,
)
def run(output: Output, **options: Any) -> None:
    """Strong composition, the moments accountant, RDP, PLD and GDP side by side."""
    output.answer(lambda: dpcalc.compare(**options), comparison_report)
    if "plot" in options:
        output.tell(f"Wrote {options['plot']}")
