"""`dpcalc check`."""

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.commands import Junit


@command(
    Junit,
    argument=("plan", "Default: privacy.toml, or [tool.dpcalc] in pyproject.toml."),
    examples=[
        "dpcalc check",
        "dpcalc check privacy.toml --junit privacy.xml",
        'dpcalc check --format markdown >> "$GITHUB_STEP_SUMMARY"',
    ],
    rank=20,
)
def run(output: Output, plan: str | None = None, junit: str | None = None) -> None:
    """Whether a plan's stages stay inside its budget. Exits with 1 if they do not."""
    from dpcalc.cli.junit_file import recording
    from dpcalc.report.check import check_report

    with recording(junit, "check", f"{plan or 'the plan'} stays inside its privacy budget") as record:
        result = dpcalc.check(plan)
    report = check_report(result)
    try:
        record(report, None if result.passed else result.failure())
    finally:
        output.show(report)
    if not result.passed:
        raise output.over_budget(result.failure())
