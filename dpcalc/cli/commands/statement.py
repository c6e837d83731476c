"""`dpcalc statement`."""

from dataclasses import replace

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output, start_a_paragraph, to_stdout


@command(
    None,
    argument=("plan", "Default: privacy.toml, or [tool.dpcalc] in pyproject.toml."),
    examples=[
        "dpcalc statement",
        "dpcalc statement privacy.toml --format markdown >> MODEL_CARD.md",
        "dpcalc statement --format html > statement.html",
    ],
    formats=("text", "markdown", "html", "json", "csv", "table"),
    rank=22,
)
def run(output: Output, plan: str | None = None) -> None:
    """A plan's privacy statement, for a paper, a model card or a review."""
    from dpcalc.report import statement

    result = dpcalc.statement(plan)
    if output.format in ("text", "table"):
        start_a_paragraph()
    if output.format == "html":
        to_stdout(statement.write(result, "html"))
    else:
        screen = replace(output, format="table") if output.format == "text" else output
        screen.show(statement.statement_report(result))
    if not result.passed:
        raise dpcalc.OverBudgetError(result.failure())
