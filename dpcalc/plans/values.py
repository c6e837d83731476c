"""What a config's value means, however it is spelt, and whether a message may print it."""

import json
import math
import re
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.runs.parsing import shown

MOST_DEPTH = 100
TOO_DEEP = f"Values are nested more than {MOST_DEPTH} deep. Flatten them."

UNSTATED = "???"
"""Hydra's mark for a value that is still to be given, and that of a plan's draft."""
HIDDEN_KEYS = "**"
"""The key that says that a Python table can have more keys than the file shows."""

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = {"", "none", "null", "disabled", "n", "f"}
_NUMBER = r"[-+]?(?:\d[\d_]{0,8}(?:\.\d{0,20})?|\.\d{1,20})(?:e[-+]?\d+|k|ba|ep|sp|tok)?"
_WORD = (
    r"true|false|yes|no|on|off|none|null|disabled|auto|all|multirun|\.?inf(?:inity)?|non?[-_]?(?:dp|private)"
    r"|shuffled?|sequential|fixed|exponential|linear|step|choice|range|interval|int|log|tag|gdp|clt"
    r"|cpu|cuda|gpu|adaptive|weighted|random|poisson|(?:torch\.utils\.data\.)?(?:weighted|subset)?randomsampler"
    r"|q?fed(?:avgm?|adagrad|adam|yogi|median|trimmedavg)|(?:multi)?krum|bulyan"
)
_HARMLESS = re.compile(
    rf"\?\?\?|\$\{{[\w.:]+\}}|\$[@*]|\$\w{{1,30}}|(?:(?:{_NUMBER}|{_WORD})(?:[ ,()]++|$))*+", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class Unclear:
    """Stands for a value that the job may read otherwise. It is an error only where a plan uses it."""

    reason: str
    text: str | None = None
    """How a script or a Python file writes it, which a requirement can hold it to."""
    in_code: bool = False
    """Whether it is a working variable of a Python file, and so raises no alarm."""


class Hazard(Unclear):
    """A part of a script that can change the job whatever its name. Its reason is that of an alarm."""


def given_twice(first: object, second: object) -> Unclear:
    """What stands for a flag or a name that a file sets again."""
    texts = (each.text or "?" if isinstance(each, Unclear) else str(each) for each in (first, second))
    in_code = any(isinstance(each, Unclear) and each.in_code for each in (first, second))
    return Unclear(reason="is given more than once", text=", ".join(texts)[:1000], in_code=in_code)


def twice(key: str, where: str = "") -> InputError:
    """The error for a repeated key, of which most parsers keep the last without a word."""
    return InputError(f"The key {shown(key)} appears twice{where}. Keep the one that you mean.")


def as_number(value: object) -> float | None:
    """The number that a value spells, infinity included. A boolean is none.

    >>> as_number("1e-5"), as_number(".inf"), as_number(True)
    (1e-05, inf, None)
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(str(value).lower().replace(".inf", "inf"))
    except ValueError:
        return None
    return None if math.isnan(number) else number


def as_truth(value: object) -> bool | None:
    """What a value says as a switch, if it is a boolean, a word for one, 0 or 1."""
    if isinstance(value, bool):
        return value
    if (number := as_number(value)) in (0, 1):
        return number == 1
    return _TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None


def is_off(value: object) -> bool:
    """Whether a value is false, zero or empty."""
    if isinstance(value, str) and value.strip().lower() in _NOTHING:
        return True
    return value is None or as_truth(value) is False


def is_open(value: object) -> bool:
    """Whether only the job can tell what the value is."""
    if isinstance(value, str):
        return "${" in value or value.strip() == UNSTATED
    return isinstance(value, Unclear)


def same(found: object, expected: object) -> bool:
    """Whether a config's value is the expected one. YAML's numbers arrive as text."""
    if isinstance(found, Unclear):
        return found.text is not None and found.text == expected
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(same, found, expected))
    if isinstance(expected, dict):
        if not isinstance(found, dict) or found.keys() != expected.keys():
            return False
        return all(same(found[name], item) for name, item in expected.items())
    if isinstance(expected, bool):
        return as_truth(found) is expected
    if (number := as_number(expected)) is not None:
        return as_number(found) == number
    return found == expected


def is_harmless(value: object) -> bool:
    """Whether a value is made of short numbers and of words known here, so that it is no secret.

    >>> is_harmless("choice(0.5, 1.1)"), is_harmless("hunter2")
    (True, False)
    """
    if isinstance(value, list):
        return len(value) <= 20 and all(map(is_harmless, value))
    if isinstance(value, str):
        return len(value) <= 100 and bool(_HARMLESS.fullmatch(value))
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**9)


def described(value: object) -> str:
    """A config's value for a message, which ends up in a CI log."""
    if value is None:
        return "not set"
    if is_harmless(value):
        return as_toml(value)
    return "left for the job to fill in" if is_open(value) else "set to a value that is not shown"


def as_toml(value: object) -> str:
    """A value as a plan would write it.

    >>> as_toml([False, "1.5", "auto"])
    '[false, 1.5, "auto"]'
    """
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{quoted(name)} = {as_toml(item)}" for name, item in value.items()) + " }"
    if isinstance(value, bool):
        return str(value).lower()
    if (number := as_number(value)) is not None:
        return repr(number).removesuffix(".0")
    return quoted(value)


def quoted(text: object) -> str:
    """A TOML string, which is JSON's with the delete character escaped too."""
    return json.dumps(str(text), ensure_ascii=False).replace("\x7f", "\\u007f")
