"""GitHub-flavoured Markdown, for a job summary, a pull request or a model card."""

import re

from dpcalc.report.model import MISSING, Block, Heading, Listing, Report, Table
from dpcalc.report.text import inert

# An underscore inside a word is no emphasis, so batch_size stays readable.
_INLINE_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_BLOCK_MARKUP = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?:[-+= ]|$)))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def write(report: Report) -> str:
    parts = [f"**{escape(report.headline)}**", *map(_block, report.blocks)]
    parts += [f"> {_line(note)}" for note in report.notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def escape(text: str) -> str:
    r"""Text that renders as itself inside a line.

    >>> print(escape("a|b <i> *c* batch_size"))
    a\|b &lt;i&gt; \*c\* batch_size
    """
    return _INLINE_MARKUP.sub(r"\\\g<0>", inert(text).strip()).translate(_ENTITIES)


def _line(text: str) -> str:
    """Text that starts a line, where it could also open a list or a rule."""
    return _BLOCK_MARKUP.sub(r"\1\\", escape(text))


def _block(block: Block) -> str:
    if isinstance(block, str):
        return _line(block)
    if isinstance(block, Heading):
        return f"### {escape(block.text)}"
    if isinstance(block, Table):
        titles, *rows = ([escape(cell) or MISSING for cell in row] for row in block.cells())
        rule = ["---:" if column.numeric else "---" for column in block.columns]
        return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))
    if isinstance(block, Listing):
        # Indented, since no text can end that early, as it could a fence.
        return "\n".join([f"{_line(block.title)}:", "", *(f"    {inert(line)}" for line in block.lines)])
    if isinstance(block, list):
        return "\n".join(f"- {_line(item)}" for item in block)
    return "\n".join(f"- **{escape(label)}:** {escape(text)}" for label, text in block.items())
