"""`dpcalc check`."""

from contextlib import suppress

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.output import Output


@command(
    Option(name="plan", kind="argument", help="Default: privacy.toml, or [tool.dpcalc] in pyproject.toml."),
    Option(name="junit", kind="path", help="Also write the outcome to this file, as JUnit XML."),
    examples=[
        "dpcalc check",
        "dpcalc check privacy.toml --junit privacy.xml",
        'dpcalc check --format markdown >> "$GITHUB_STEP_SUMMARY"',
    ],
    rank=20,
)
def run(output: Output, plan: str | None = None, junit: str | None = None) -> None:
    """Whether a plan's stages stay inside its budget. Exits with 1 if they do not."""
    from dpcalc.cli.junit_file import junit_path, write_outcome
    from dpcalc.report.check import check_report

    path = None if junit is None else junit_path(junit)
    try:
        result = dpcalc.check(plan)
    except dpcalc.DpcalcError as error:
        if path:
            with suppress(dpcalc.InputError):  # The plan's own error is the one to report.
                write_outcome(path, plan, None, str(error))
        raise
    report = check_report(result)
    try:
        if path:
            write_outcome(path, plan, report, None if result.passed else result.failure())
    finally:
        output.show(report)
    if not result.passed:
        raise dpcalc.OverBudgetError(result.failure())
