"""`dpcalc check`."""

from pathlib import Path

import dpcalc
from dpcalc.cli.command import Option, command
from dpcalc.cli.output import Output
from dpcalc.report.model import Report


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
    from dpcalc.report.check import check_report

    path = None if junit is None else _junit_path(junit)
    name = f"{plan or 'the plan'} stays inside its privacy budget"
    try:
        result = dpcalc.check(plan)
    except dpcalc.DpcalcError as error:
        if path:
            _write_junit(path, name, None, str(error))
        raise
    report = check_report(result)
    if path:
        _write_junit(path, name, report, None if result.passed else result.failure())
    output.show(report)
    if not result.passed:
        raise dpcalc.OverBudgetError(result.failure())


def _junit_path(value: str) -> Path:
    from dpcalc.files import writable_path

    path = writable_path("junit", value)
    # With its value forgotten, the flag takes the plan's name.
    if path.is_file() and path.suffix.lower() != ".xml":
        with path.open("rb") as file:
            if file.read(1) not in (b"", b"<"):
                raise dpcalc.InputError(f"`junit` would replace {path}, which is not XML. Name another file.")
    return path


def _write_junit(path: Path, name: str, report: Report | None, problem: str | None) -> None:
    """An error is written too, so that no earlier pass is left standing."""
    from dpcalc.files import write_text
    from dpcalc.report.writers import junit

    write_text(path, junit.write(report, name=name, problem=problem), overwrite=True)
