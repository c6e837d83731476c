"""One self-contained page, with no script and no outside resource."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dpcalc.report.model import Block, Facts, Heading, Listing, Report, Table, is_warning
from dpcalc.report.text import inert
from dpcalc.version import __version__


@dataclass(frozen=True, kw_only=True)
class Section:
    """A part of a page that only HTML can show, such as figures."""

    title: str
    body: Markup


def write(
    report: Report,
    *,
    title: str | None = None,
    highlights: Facts | None = None,
    marked_row: object = None,
    sections: Sequence[Section] = (),
) -> str:
    """`title` names the kind of page, `highlights` stand large under the headline, and `sections` end it."""
    page = fill(
        "page.html",
        report=report,
        title=title,
        highlights=highlights or {},
        marked_row=marked_row,
        sections=sections,
        version=__version__,
    )
    return f"{page}\n"


def fill(template: str, **values: object) -> Markup:
    """A template of report/templates, with every value escaped that is not `Markup` already."""
    return Markup(_environment().get_template(template).render(values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dpcalc.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Every value passes through here, so no template can forget it.
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    environment.filters |= {"prose": _prose, "figure": _figure, "kind": _kind}
    environment.tests["warning"] = is_warning
    return environment


def _prose(text: str) -> Markup:
    """A sentence, with the options that it names set as code."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(inert(text)))))


def _figure(text: str) -> Markup:
    """A number, with its spread set small."""
    mean, sign, spread = inert(text).partition("±")
    return Markup("{}<small>±{}</small>").format(mean, spread) if sign else escape(mean)


def _kind(block: Block) -> str:
    kinds = {str: "paragraph", Heading: "heading", Table: "table", Listing: "listing", list: "list"}
    return next((name for kind, name in kinds.items() if isinstance(block, kind)), "facts")
