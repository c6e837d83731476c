"""`dpcalc audit`."""

from typing import Any

import dpcalc
from dpcalc.cli.command import command
from dpcalc.cli.output import Output
from dpcalc.options.audit import AuditOptions
from dpcalc.options.commands import Junit


class _Flags(AuditOptions, Junit):
    pass


@command(
    _Flags,
    argument=("build", "The function that returns (model, loader, step), as FILE.py:NAME or MODULE:NAME."),
    examples=[
        "dpcalc audit train.py:build --sigma 1.1 --batch-size 256 --sampling poisson",
        "dpcalc audit train.py:build --plan privacy.toml --junit audit.xml",
    ],
    rank=21,
)
def run(output: Output, build: str = "", junit: str | None = None, **options: Any) -> None:
    """Whether your training code does what you declare. Exits with 1 if it does not."""
    from dpcalc.cli.junit_file import recording
    from dpcalc.report.audit import audit_report

    with recording(junit, "audit", f"{build} does what is declared") as record:
        result = dpcalc.audit(build, **options)
    report = audit_report(result)
    try:
        record(report, None if result.passed else result.failure())
    finally:
        output.show(report)
    if result.passed is None:
        raise dpcalc.DpcalcError(f"{result.verdict()}.")
    if not result.passed:
        raise output.over_budget(result.failure())
