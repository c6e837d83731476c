"""`dpcalc ftrl`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.correlated import FtrlOptions


@command(
    FtrlOptions,
    examples=[
        "dpcalc ftrl --dataset-size 50000 --batch-size 500 --steps 2000 --epsilon 4 --out noise.json",
        "dpcalc ftrl --dataset-size 2M --batch-size 2000 --epochs 3 --epsilon 8 --strategy blt",
    ],
    rank=13,
)
def run(output: Output, **options: Any) -> None:
    """Correlated noise (DP-FTRL) for a budget, with its error beside DP-SGD's."""
    from dpcalc.report.ftrl import ftrl_report

    output.answer(lambda: dpcalc.ftrl(**options), ftrl_report)
    output.wrote(options.get("out"))
