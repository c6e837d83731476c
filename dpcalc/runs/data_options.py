"""The options that say how a user's data becomes examples. A value of None counts as not given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from dpcalc.errors import InputError
from dpcalc.runs.limits import Limit
from dpcalc.runs.options import given
from dpcalc.runs.parsing import Number, choice, shown

Missing = Literal["refuse", "drop", "fill"]
Layout = Literal["nchw", "nhwc", "nhw", "ncl", "nlc"]
Names = str | Iterable[str]
"""Several names, or text with commas between them."""

MISSING_RULES: tuple[Missing, ...] = get_args(Missing)
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
DECIMAL_MARKS = {"point": ".", "comma": ","}

_ROWS = Limit(least=1, most=1e9)
_IMAGE_SIDE = Limit(least=1, most=1024)
_SHARE = Limit(least=0, most=1, above=True, below=True, advice="Write 15 percent as 0.15 or 15%.")


class DataOptions(TypedDict, total=False):
    """How to read `data`, and how to split it."""

    label: str | None
    columns: Names | None
    drop: Names | None
    keep: Names | None
    categorical: Names | None
    group: str | None
    window: Number | None
    stride: Number | None
    missing: str | None
    decimal: str | None
    encoding: str | None
    no_header: bool | None
    sheet: str | None
    layout: str | None
    image_size: Number | None
    unscaled: bool | None
    test_data: object
    val_fraction: Number | None
    test_fraction: Number | None
    limit: Number | None


DATA_OPTIONS = frozenset(DataOptions.__annotations__)


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """`DataOptions`, validated."""

    label: str | None = None
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    window: int | None = None
    stride: int | None = None
    missing: Missing = "refuse"
    decimal: str | None = None
    """The mark itself."""
    encoding: str | None = None
    no_header: bool = False
    sheet: str | None = None
    layout: Layout | None = None
    image_size: int | None = None
    unscaled: bool = False
    test_data: object = None
    val_fraction: float | None = None
    test_fraction: float | None = None
    limit: int | None = None


def describe_data(options: DataOptions) -> DataSettings:
    """Validate the options, before any data is read.

    >>> describe_data({"window": "1e2", "decimal": "Comma"}).window
    100
    """
    settings = DataSettings(
        **{name: _READERS[name](name, value) for name, value in given(options, DATA_OPTIONS).items()}
    )
    if settings.stride and not settings.window:
        raise InputError("`stride` is the step from one window to the next. Give `window` too.")
    if (settings.val_fraction or 0) + (settings.test_fraction or 0) >= 1:
        raise InputError("`val_fraction` and `test_fraction` leave nothing to train on. Make them smaller.")
    return settings


def _name(name: str, value: object) -> str:
    # A DataFrame's columns may be numbered.
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"`{name}` must be a name, not {shown(value)}.")
    return str(value)


def _names(name: str, value: object) -> tuple[str, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(_name(name, item) for item in (value if several else [value]))  # type: ignore[attr-defined]


def _decimal(name: str, value: object) -> str:
    return str(value) if value in (".", ",") else DECIMAL_MARKS[choice(name, value, DECIMAL_MARKS)]


def _encoding(name: str, value: object) -> str:
    try:
        "".encode(str(value))
    except (LookupError, ValueError):
        raise InputError(f"`{name}` must be a text encoding, such as cp1252, not {shown(value)}.") from None
    return str(value)


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False, not {shown(value)}.")
    return value


_READERS: dict[str, Callable[[str, object], Any]] = {
    "label": _name,
    "columns": _names,
    "drop": _names,
    "keep": _names,
    "categorical": _names,
    "group": _name,
    "window": _ROWS.count,
    "stride": _ROWS.count,
    "missing": lambda name, value: choice(name, value, MISSING_RULES),
    "decimal": _decimal,
    "encoding": _encoding,
    "no_header": _switch,
    "sheet": _name,
    "layout": lambda name, value: choice(name, value, LAYOUTS),
    "image_size": _IMAGE_SIDE.count,
    "unscaled": _switch,
    "test_data": lambda name, value: value,
    "val_fraction": _SHARE.number,
    "test_fraction": _SHARE.number,
    "limit": _ROWS.count,
}
