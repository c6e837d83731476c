"""A config's file as dictionaries, lists and scalars. A key that appears twice is refused."""

import re
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import read_bytes, within
from dpcalc.plans.values import MOST_DEPTH, TOO_DEEP, Unclear, twice
from dpcalc.runs.parsing import POINTED_THOUSANDS, either, shown

_WRITING_VALUES = ' Write numbers as 0.5 or 60_000, and put anything else in quotes: "poisson", "256/60000".'

_LONG_FLAG = re.compile(r"(?<!\S)--[A-Za-z]")
# tomllib takes quadratic time and memory in the parts of a dotted key.
_ENDLESS_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){{{MOST_DEPTH}}}"""
)


def is_document(path: Path) -> bool:
    """Whether the file's suffix names a format that `load` reads."""
    return path.suffix.lower() in _PARSERS


def load_plan(path: Path) -> Any:
    """As `load`, for TOML that a person wrote for dpcalc, where 60.000 is left as text to be asked about."""
    return _parsed(path, partial(_toml, parse_float=_float_unless_thousands))


def _float_unless_thousands(text: str) -> object:
    return text if POINTED_THOUSANDS.fullmatch(text) else float(text)


def load(path: Path, suffix: str | None = None) -> Any:
    """The content of a file, in the format that its suffix names."""
    return _parsed(path, _PARSERS.get(suffix or path.suffix.lower()))


def _parsed(path: Path, parse: Callable[[bytes], object] | None) -> Any:
    content = read_bytes(path)
    with within(path):
        if parse is None:
            raise InputError(f"The name must end in {either(_PARSERS)}, which says how to read the file.")
        try:
            return parse(content)
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except UnicodeError:
            raise InputError("The file is not text in UTF-8. Save it in that encoding.") from None


def _toml(content: bytes, parse_float: Callable[[str], object] = float) -> object:
    text = content.decode("utf-8-sig")
    if _ENDLESS_KEY.search(text):
        raise InputError(TOO_DEEP)
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except ValueError as error:
        lines = text.rstrip().split("\n")
        number = min(
            int(at[1]) if (at := re.search(r"at line (\d+)", str(error))) else len(lines), len(lines)
        )
        # Only the key is quoted: the value may be a secret, and this message ends up in a CI log.
        key = lines[number - 1].partition("=")[0].strip()
        if str(error).startswith("Cannot overwrite"):
            raise twice(key, f" (line {number})") from None
        start = (
            f", on the line that starts {shown(key)}" if isinstance(error, tomllib.TOMLDecodeError) else ""
        )
        hint = _WRITING_VALUES if str(error).startswith(("Invalid value", "Expected newline")) else ""
        raise InputError(f"This is not valid TOML: {error}{start}.{hint}") from None


def _json(content: bytes) -> object:
    import json

    if not content.strip():
        raise InputError("The file is empty. Save it again.")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (InputError, UnicodeError):
        raise
    except ValueError as error:
        raise InputError(f"This is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise twice(key)
        table[key] = value
    return table


def _yaml(content: bytes) -> object:
    from dpcalc.plans.yaml_documents import parse

    return parse(content)


def _shell(content: bytes) -> object:
    from dpcalc.plans.readers.shell import parse

    return parse(content)


def _python(content: bytes) -> object:
    from dpcalc.plans.readers.python import parse

    return parse(content)


def flags_in(value: object) -> dict[str, object] | None:
    """The flags of a value that is a command, as one text or as a list of its words."""
    listed = value if isinstance(value, list) else [value]
    if not any(isinstance(word, str) and _LONG_FLAG.search(word) for word in listed):
        return None
    from dpcalc.plans.readers.shell import parse_command

    return parse_command(" ".join("$unknown" if isinstance(word, Unclear) else str(word) for word in listed))


_PARSERS: dict[str, Callable[[bytes], object]] = {
    ".yaml": _yaml,
    ".yml": _yaml,
    ".json": _json,
    ".toml": _toml,
    ".py": _python,
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch"), _shell),
}
