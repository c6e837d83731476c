"""`dpcalc init`."""

from typing import Annotated, Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output, to_stdout
from dpcalc.options.commands import InitOptions
from dpcalc.options.kinds import PATH, SWITCH, File, Flag
from dpcalc.options.option import Option


class _Flags(InitOptions):
    from_: Annotated[File, Option(PATH, "Draft a plan that points at the keys of this config or script.")]
    schema: Annotated[
        Flag, Option(SWITCH, "Print the JSON Schema of plans, for an editor, and write nothing.")
    ]


@command(
    _Flags,
    argument=("plan", "The file to write. Default: privacy.toml."),
    examples=[
        "dpcalc init --q 0.01 --sigma 4 --epochs 100 --epsilon 1",
        "dpcalc init --dataset-size 60000 --batch-size 256 --sampling poisson --epochs 60 --epsilon 3",
        "dpcalc init --from train.yaml --epsilon 3 --delta 1e-5",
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
    from dpcalc.report.check import check_report, draft_report

    if "from_" in options:
        output.answer(lambda: dpcalc.draft(options.pop("from_"), **options), draft_report)
        return
    result = output.answer(lambda: dpcalc.init(**options), check_report)
    output.wrote(result.plan)
    if not result.passed:
        raise output.over_budget(result.failure())
