"""`dpcalc trials`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import TrialsOptions


@command(TrialsOptions, examples=["dpcalc trials --tuning-trials 10"], rank=14)
def run(output: Output, **options: Any) -> None:
    """Draw the secret number of trials for private tuning."""
    from dpcalc.report.spending import trials_report

    output.show(trials_report(dpcalc.trials(**options)))
