"""`dpcalc check`."""

from contextlib import suppress
from typing import Annotated, TypedDict

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.kinds import PATH, File
from dpcalc.options.option import Option


class _Flags(TypedDict):
    junit: Annotated[File, Option(PATH, "Also write the outcome to this file, as JUnit XML.")]


@command(
    _Flags,
    plan="Default: privacy.toml, or [tool.dpcalc] in pyproject.toml.",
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
        raise output.over_budget(result.failure())
