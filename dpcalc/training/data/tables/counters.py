"""Columns that only number or date the rows. Where rows came in class order, they give the label away."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpcalc.training.data.records import Array
from dpcalc.training.data.tables.columns import Categories, is_text
from dpcalc.training.data.tables.numerals import sample

_PEOPLE = "patient|person|subj(ect)?|participant|user|customer|member|student|employee|speaker|author|driver"
_PERSONAL_NAME = re.compile(
    rf"(?i)u?({_PEOPLE})[\W_]*(id|code|key|name|#)?|(account|case|nhs)[\W_]?(number|no)"
    r"|(full[\W_]?)?name|e-?mail([\W_]?address)?|ssn|[pu]id"
)
_ID_NAME = re.compile(
    rf"(?i:(.*[\W_])?(id|uuid|mrn)|({_PEOPLE}|record)[\W_]?(id|number|num|no|nbr|#))|.*[a-z](Id|ID)"
)
_ROW_NAME = re.compile(r"(?i:index|idx|row[\W_]?(number|no)|#)|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_TIME_NAME = re.compile(r"(.*[\W_])?(time|timestamp|date|datetime|ts)([\W_].*)?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = re.compile(
    rf"\d{{4}}([-/.])\d\d?\1\d\d?(\D|$)|\d\d?([-/.])\d\d?\3\d\d(\d\d)?(\D|$)|\d\d?:\d\d(\D|$)"
    r"|(19|20)\d\d-[WQ]?\d\d?$"
    rf"|(\w+, )?(\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?\w*)\W+\d\d",
    re.IGNORECASE,
)
_DATE_IN_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?\.0")
# Fewer values could count up by chance.
_LEAST_COUNTED = 12
_NEARLY_ALL = 0.9
_FIRST_YEAR = 1900
_UNIX_SECONDS = (1e9, 2.2e9)  # From 2001 to 2039.
IN_ORDER = "in the order of the rows, like an ID or a time"
ONE_LABEL_EACH = "many values with one label each, like an ID"


def names_people(name: str) -> bool:
    return bool(re.search(f"{_PEOPLE}|mrn", name, re.IGNORECASE) or _PERSONAL_NAME.fullmatch(name))


def is_id(name: str, column: pa.ChunkedArray) -> bool:
    """By its name. A column that is called "subject" and has few values may well hold school subjects."""
    if _ID_NAME.fullmatch(name):
        return True
    personal = _PERSONAL_NAME.fullmatch(name) is not None and not pa.types.is_nested(column.type)
    return personal and len(column.unique()) >= _LEAST_COUNTED


def why_no_feature(name: str, column: pa.ChunkedArray) -> str | None:
    """Why a column is left out for its name or its kind of cells, if it is."""
    if column.null_count == len(column):
        return "empty"
    if is_id(name, column) or _ROW_NAME.fullmatch(name):
        return "an ID"
    cells = sample(column.cast(pa.string())) if is_text(column) else []
    dated = sum(_TIME.match(cell) is not None for cell in cells) > len(cells) / 2
    return "a time" if dated or pa.types.is_temporal(column.type) else None


@np.errstate(over="ignore", invalid="ignore")
def why_no_measurement(name: str, column: Array | Categories, labels: Array) -> str | None:
    """Why a column is left out for its values or their order, if it is."""
    if isinstance(column, Categories):
        numbered = pc.all(pc.match_substring_regex(column.cells, r"\d|^$")).as_py()
        many = numbered and len(column.cells) >= _LEAST_COUNTED
        if many and in_order(column.codes) and _tells_the_label(column.codes, labels):
            return IN_ORDER
        return ONE_LABEL_EACH if _one_label_each(column.codes, labels) else None
    values, labels = column[~np.isnan(column)], labels[~np.isnan(column)]
    if len(values) == 0:
        return "empty"
    dates = [bool(_DATE_IN_DIGITS.fullmatch(str(value))) for value in values[:: len(values) // 50 + 1]]
    clock = any(
        _UNIX_SECONDS[0] * unit < values.min() < values.max() < _UNIX_SECONDS[1] * unit for unit in (1, 1e3)
    )
    if clock or np.mean(dates) > _NEARLY_ALL:
        return "a time"
    if len(values) < _LEAST_COUNTED:
        return None
    whole = (values == values.round()).all()
    if whole and np.ptp(values) + 1 == len(values) == len(np.unique(values)):
        return "a row number"
    if not in_order(values):
        return None
    if _TIME_NAME.fullmatch(name):
        return "a time"
    distinct, steps = len(np.unique(values)), np.diff(values)
    if distinct < _LEAST_COUNTED and values.min() < _FIRST_YEAR:
        return None
    evenly_spaced = np.isclose(steps, np.median(steps), atol=0)[steps != 0].sum() > _NEARLY_ALL * len(steps)
    serial = whole and distinct > _NEARLY_ALL * len(values)
    return IN_ORDER if evenly_spaced or serial or _tells_the_label(values, labels) else None


def _tells_the_label(values: Array, labels: Array) -> bool:
    """Whether, in the order of the values, each class is in one stretch or two."""
    changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")]))
    return bool(changes < min(2 * len(np.unique(labels)), len(labels) / 4))


def _one_label_each(codes: Array, labels: Array) -> bool:
    """Whether values repeat, are far more than the classes, and settle the label, as people's names do."""
    values, classes = int(codes.max()) + 1, len(np.unique(labels))
    if classes < 2 or not 10 * classes <= values <= len(codes) / 2:
        return False
    label_of = np.zeros(values, dtype=labels.dtype)
    label_of[codes] = labels
    return bool((label_of[codes] == labels).all())


def never_returns(column: Array | Categories) -> bool:
    """Whether each value is in one stretch of rows, as a patient's number is and a visit's is not."""
    values = column.codes if isinstance(column, Categories) else column[~np.isnan(column)]
    return bool(np.count_nonzero(np.diff(values)) < len(np.unique(values)))


def in_order(values: Array) -> bool:
    """Whether nearly all of the changes down a column go one way."""
    rises, falls = np.count_nonzero(values[1:] > values[:-1]), np.count_nonzero(values[1:] < values[:-1])
    return bool(rises + falls > 0 and min(rises, falls) <= max(rises, falls) / 10)
