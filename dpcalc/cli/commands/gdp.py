"""`dpcalc gdp`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import GdpOptions


@command(
    GdpOptions,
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
    from dpcalc.report.gdp import gdp_report

    output.answer(lambda: dpcalc.gdp(**options), gdp_report)
    output.wrote(options.get("plot"))
