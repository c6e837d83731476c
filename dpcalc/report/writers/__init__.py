"""One module a format, each with `write(report) -> str`."""

from importlib import import_module

from dpcalc.report.model import Report

FORMATS = ("table", "json", "csv", "markdown")


def render(report: Report, format: str) -> str:
    """The report as text that ends in a newline. Only the writer of `format` is imported."""
    text: str = import_module(f"{__name__}.{format}").write(report)
    return text
