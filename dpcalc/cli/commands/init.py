"""`dpcalc init`."""

from dataclasses import replace
from typing import Any

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.options import TARGETS, panel, run_options
from dpcalc.cli.output import Output, to_stdout


@command(
    Option(name="plan", kind="argument", help="The file to write. Default: privacy.toml."),
    *run_options(),
    *panel(
        "The budget (give one, or none to take what the run spends now)",
        *(replace(each, aliases=["max_epsilon"] * (each.name == "epsilon")) for each in TARGETS),
    ),
    Option(
        name="repeat", metavar="COUNT", help="How many times the run is made, as in a search. Default: 1."
    ),
    Option(name="force", kind="switch", help="Replace the file if it exists."),
    Option(
        name="schema", kind="switch", help="Print the JSON Schema of plans, for an editor, and write nothing."
    ),
    examples=[
        "dpcalc init --q 0.01 --sigma 4 --epochs 100 --epsilon 1",
        "dpcalc init --dataset-size 60000 --batch-size 256 --sampling poisson --epochs 60 --epsilon 3",
        "dpcalc init --schema > plan.schema.json",
    ],
    rank=21,
)
def run(output: Output, schema: bool = False, **options: Any) -> None:
    """Write a commented plan for a run, for 'dpcalc check' to guard."""
    if schema:
        if options:
            raise dpcalc.InputError(
                f"`schema` writes no plan, so `{next(iter(options))}` has no use. Leave one out."
            )
        from dpcalc.plans.schema import schema_text

        to_stdout(schema_text())
        return
    from dpcalc.report.check import check_report

    result = output.answer(lambda: dpcalc.init(**options), check_report)
    output.tell(f"Wrote {result.plan}")
    if not result.passed:
        raise dpcalc.OverBudgetError(result.failure())
