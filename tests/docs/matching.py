"""Whether printed output is what a page shows, given that last digits differ between processors."""

import math
import re
from decimal import Decimal
from itertools import takewhile

_NUMBER = re.compile(r"(?<![\w.])(\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
_RULE = re.compile(r" *-{3,}[- ]*")
_CALIBRATES = re.compile(r"dpcalc calibrate\b")
_PLANNED = {"sigma", "epsilon", "q", "steps", "rounds", "examples"}
_FACTS = re.compile(r"^  (?:Job|Federation|Data|Trials)  .*(?:\n {3,}.*)*", re.MULTILINE)
_COMPOSED = re.compile(r"compose\s+to\s+epsilon\s+\S+")
_MEASURED = re.compile(r"accuracy|_score|_loss|snr_|_auc|\.po[sa]\b")

# Twice the accountant's default tolerance, inside which either bound may move.
_ACCOUNTING = 1e-3
_TRAINING = 0.1


def matches(source: str, shown: str, printed: str) -> bool:
    if _CALIBRATES.search(source):
        if "--lr" not in source:  # The measurements decide how many trials a search takes.
            shown, printed = (_COMPOSED.sub("", text) for text in (shown, printed))
        return matches("", _deterministic(shown), _deterministic(printed))
    tolerance = _TRAINING if _MEASURED.search(source) else _ACCOUNTING
    old, new = _NUMBER.split(_unaligned(shown)), _NUMBER.split(_unaligned(printed))
    return old[::2] == new[::2] and all(
        _close(one, other, tolerance) for one, other in zip(old[1::2], new[1::2], strict=True)
    )


def _unaligned(text: str) -> str:
    """Without what depends on the numbers' widths: padding, line breaks and the length of a table's rule."""
    return " ".join(re.sub(r"-{3,}", "---", text).split())


def _close(shown: str, printed: str, tolerance: float) -> bool:
    old, new = (Decimal(number.replace(",", "")) for number in (shown, printed))
    _, digits, exponent = old.as_tuple()
    # A figure of three digits can round the other way, which is more than the tolerance.
    last_digit = 1.01 * 10.0**exponent if "." in shown and len(digits) >= 3 else 0
    return math.isclose(old, new, rel_tol=tolerance, abs_tol=last_digit)


def _deterministic(text: str) -> str:
    """Of a calibration's report, all that no measurement decides.

    That is the first word, the tables' headings and planned columns, and the lines on the job.
    A client's table is at the recommended sigma, which the measurements choose.
    """
    lines = text.splitlines()
    kept = text.split()[:1]
    for index, rule in enumerate(lines):
        if _RULE.fullmatch(rule) and len(rule.split()) > 1:
            kept.append(lines[index - 1])
            spans = [slice(*found.span()) for found in re.finditer("-+", rule)]
            titles = [lines[index - 1][span].strip() for span in spans]
            planned = _PLANNED - {"sigma", "epsilon"} if titles[0] == "client" else _PLANNED
            spans = [
                span for span, title in zip(spans, titles, strict=True) if title in {titles[0], *planned}
            ]
            kept += [row[span] for row in takewhile(str.strip, lines[index + 1 :]) for span in spans]
    return " ".join([*kept, *_FACTS.findall(text), *_COMPOSED.findall(" ".join(text.split()))])
