"""Keeping a user's words from acting on the screen that shows them."""

import unicodedata

# Control characters, lone surrogates, and line and paragraph separators.
_ACTIVE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
# These reorder the text after them, which could turn a printed figure round.
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def inert(text: str) -> str:
    r"""`text` on one line, with whatever a terminal would obey spelt out.

    >>> print(inert("red\x1b[31m\nnaïve"))
    red\x1b[31m\nnaïve
    """
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_active(char) else char for char in text)


def _is_active(char: str) -> bool:
    return unicodedata.category(char) in _ACTIVE_CATEGORIES or unicodedata.bidirectional(char) in _REORDERING
