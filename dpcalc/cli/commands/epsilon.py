"""`dpcalc epsilon`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import EpsilonOptions


@command(
    EpsilonOptions,
    examples=[
        "dpcalc epsilon --q 0.01 --sigma 4 --epochs 100",
        "dpcalc epsilon --q 256/60000 --sigma 1.1 --epochs 60 --sampling shuffle",
        "dpcalc epsilon --q 0.01 --sigma 4 --steps 10_000 --max-epsilon 1 --json",
    ],
    rank=1,
)
def run(output: Output, **options: Any) -> None:
    """What a run spends: a proven bound on its epsilon."""
    from dpcalc.report import spending

    result = dpcalc.epsilon(**options)
    output.show(spending.epsilon_report(result))
    if result.passed is False:
        raise dpcalc.OverBudgetError(spending.over_budget(result))
