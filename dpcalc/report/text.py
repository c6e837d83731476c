"""Keeping a user's words from acting on the screen or the CI log that shows them."""

import re
import unicodedata

# Control characters, lone surrogates, and line and paragraph separators.
_ACTIVE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
# These reorder the text after them, which could turn a printed figure round.
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
# GitHub obeys a line that starts with "::", and any word can come to start a line. It also obeys "##["
# anywhere, as Azure does "##vso[" and TeamCity "##teamcity[". A runner may overlook invisible characters.
_UNSEEN = r"[^\w\x00-\x7f]"
_CI_COMMAND = re.compile(rf"(?<![\w!-~]):(?={_UNSEEN}*:)|#(?={_UNSEEN}*#(?:\w|{_UNSEEN})*\[)")


def inert(text: str) -> str:
    r"""`text` on one line, with whatever a terminal or a CI runner would obey spelt out.

    >>> print(inert("red\x1b[31m\nnaïve"))
    red\x1b[31m\nnaïve
    >>> print(inert("::error::x ##[error]y test.py::case"))
    \x3a:error::x \x23#[error]y test.py::case
    """
    if not text.isprintable():
        text = "".join(ascii(char)[1:-1] if _is_active(char) else char for char in text)
    return _CI_COMMAND.sub(lambda found: f"\\x{ord(found[0]):x}", text)


def inert_json(text: str) -> str:
    """JSON that has the same value to a parser, and no command such as "##[error]" to a CI runner."""
    return text.replace("##", r"#\u0023")


def _is_active(char: str) -> bool:
    return unicodedata.category(char) in _ACTIVE_CATEGORIES or unicodedata.bidirectional(char) in _REORDERING
