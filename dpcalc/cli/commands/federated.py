"""`dpcalc federated`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.federation import FederatedOptions


@command(
    FederatedOptions,
    examples=[
        "dpcalc federated --client-sizes 500,5000,50000 --batch-size 64 --sigma 1.1 --rounds 20",
        "dpcalc federated --client-sizes 500,5000,50000 --batch-size 64 --epsilon 3 --rounds 20",
        "dpcalc federated --level client --client-sizes 500,5000,50000 --sigma 5 --rounds 20",
    ],
    rank=12,
)
def run(output: Output, **options: Any) -> None:
    """What each client of a federation spends, or the noise that it needs."""
    from dpcalc.report import federation

    result = output.answer(lambda: dpcalc.federated(**options), federation.federated_report)
    output.wrote(options.get("plot"))
    if result.passed is False:
        raise dpcalc.OverBudgetError(federation.over_budget(result))
