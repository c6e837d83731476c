"""The options that say how a user's data becomes examples."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal, TypedDict, get_args

from dpcalc.errors import InputError
from dpcalc.options.kinds import SWITCH, Choice, Count, Flag, Kind, Number, Real, Word, Words
from dpcalc.options.option import Option
from dpcalc.runs.limits import Limit
from dpcalc.runs.parsing import choice, shown

TaskName = Literal["classification", "regression", "next-token"]
Missing = Literal["refuse", "drop", "fill"]
Layout = Literal["nchw", "nhwc", "nhw", "ncl", "nlc"]

_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _name(name: str, value: object) -> str:
    # A DataFrame's columns may be numbered.
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"`{name}` must be a name, not {shown(value)}.")
    return str(value)


def _names(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(_name(name, item) for item in value)
    return (_name(name, value),)


def _decimal(name: str, value: object) -> str:
    return str(value) if value in (".", ",") else _DECIMAL_MARKS[choice(name, value, _DECIMAL_MARKS)]


def _encoding(name: str, value: object) -> str:
    try:
        "".encode(str(value))
    except (LookupError, ValueError):
        raise InputError(f"`{name}` must be a text encoding, such as cp1252, not {shown(value)}.") from None
    return str(value)


SOURCE = Kind(lambda name, value: value, "PATH")
"""A path or, in Python, the data itself."""
_COLUMN = Kind(_name, "COLUMN")
_COLUMNS = Kind(_names, "LIST")
_ROWS = Count(Limit(least=1, most=1e9))
_SHARE = Real(Limit(least=0, most=1, above=True, below=True, advice="Write 15 percent as 0.15 or 15%."))

data = partial(Option, heading="The data")
_table = partial(Option, heading="Tables")


class DataOptions(TypedDict, total=False):
    task: Annotated[
        Word,
        data(
            Choice(get_args(TaskName)), f"One of {', '.join(get_args(TaskName))}.", default="from the label"
        ),
    ]
    test_data: Annotated[object, data(SOURCE, "A test set in the same form.", default="a part of `data`")]
    limit: Annotated[Number, data(_ROWS, "Use a seeded subset of this many examples.")]
    val_fraction: Annotated[
        Number, data(_SHARE, "The share for validation.", default="15%, up to 10,000 examples")
    ]
    test_fraction: Annotated[
        Number, data(_SHARE, "The share for testing.", default="15%, up to 10,000 examples")
    ]
    unscaled: Annotated[Flag, data(SWITCH, "Give the model the values as they are.")]
    layout: Annotated[
        Word,
        data(
            Choice(get_args(Layout)),
            f"The axes of an array: {', '.join(get_args(Layout))}.",
            default="from its shape",
        ),
    ]
    image_size: Annotated[
        Number,
        data(
            Count(Limit(least=1, most=1024), "PIXELS"),
            "Resize a folder's images to this square.",
            default="their usual size, up to 64",
        ),
    ]
    label: Annotated[
        Word,
        _table(
            _COLUMN,
            "The column to predict.",
            default="one named label or target, or a last one named class or y",
        ),
    ]
    text: Annotated[Word, _table(_COLUMN, "The column of text, for a pretrained `model` or `backbone`.")]
    max_tokens: Annotated[
        Number, _table(Count(Limit(least=2, most=1e6)), "Cut each text at this length.", default="128")
    ]
    columns: Annotated[Words, _table(_COLUMNS, "The feature columns.", default="all but IDs and times")]
    drop: Annotated[Words, _table(_COLUMNS, "Columns to leave out.")]
    keep: Annotated[Words, _table(_COLUMNS, "Columns to use although they look like IDs or times.")]
    categorical: Annotated[Words, _table(_COLUMNS, "Columns whose numbers are codes, not amounts.")]
    person: Annotated[
        Word, _table(_COLUMN, "The column that says whose each row is. Epsilon then protects a person.")
    ]
    group: Annotated[
        Word, _table(_COLUMN, "The column that names each row's recording or site, to keep in one split.")
    ]
    slices: Annotated[
        Word, _table(_COLUMN, "Also score each value of this column, to see whom noise hurts most.")
    ]
    window: Annotated[Number, _table(_ROWS, "Make each example from this many consecutive rows.")]
    stride: Annotated[Number, _table(_ROWS, "The rows from one window to the next.", default="`window`")]
    missing: Annotated[
        Word,
        _table(
            Choice(get_args(Missing)), "For a row with an empty cell: refuse, drop or fill.", default="refuse"
        ),
    ]
    decimal: Annotated[
        Word,
        _table(
            Kind(_decimal, "NAME", _DECIMAL_MARKS),
            "The decimal mark, point or comma, where the file leaves it open.",
        ),
    ]
    encoding: Annotated[
        Word, _table(Kind(_encoding, "NAME"), "The file's text encoding.", default="UTF-8, UTF-16 or cp1252")
    ]
    no_header: Annotated[Flag, _table(SWITCH, "The table has none. Its columns are named 1, 2 and so on.")]
    sheet: Annotated[Word, _table(Kind(_name, "NAME"), "The sheet to read, in a workbook with several.")]
