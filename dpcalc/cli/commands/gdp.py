"""`dpcalc gdp`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.options import panel, run_options
from dpcalc.cli.output import Output
from dpcalc.report.gdp import gdp_report


@command(
    *run_options(without=["method"]),
    *panel(
        "A conversion, in place of a run",
        Option(name="mu", metavar="LIST", help="Convert this at --delta or --epsilon. Several compose."),
        Option(name="epsilon", help="Find the mu that meets this at --delta or, with --mu, the delta."),
    ),
    *panel(
        "Attack risk",
        Option(name="fpr", metavar="LIST", help="False-positive rates to show. Default: 0.1%,1%,10%."),
        Option(name="plot", kind="path", help="Draw the trade-off curve, to a .png, .svg or .pdf file."),
    ),
    examples=[
        "dpcalc gdp --q 0.01 --sigma 4 --epochs 100",
        "dpcalc gdp --mu 0.5 --delta 1e-5",
        "dpcalc gdp --epsilon 3 --delta 1e-5",
        "dpcalc gdp --mu 0.3,0.4 --fpr 0.01%,5%",
    ],
    rank=11,
)
def run(output: Output, **options: Any) -> None:
    """A run's mu in Gaussian DP and its attack risk, or conversions of mu."""
    output.answer(lambda: dpcalc.gdp(**options), gdp_report)
    if "plot" in options:
        output.tell(f"Wrote {options['plot']}")
