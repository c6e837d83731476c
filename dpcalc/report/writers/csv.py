"""One flat table at full precision.

A result with `rows` gives a line for each, followed on every line by what holds for the whole result.
Where both have a key, the whole result's is named `overall_<key>`. Any other result is one line.
"""

import csv
import io
import json

from dpcalc.report.model import Report
from dpcalc.report.records import flat, plain
from dpcalc.report.text import inert, inert_json


def write(report: Report) -> str:
    record = plain(report.result)
    rows = [dict(flat(row)) for row in record.pop("rows", None) or [{}]]
    keys = dict.fromkeys(key for row in rows for key in row)
    whole = {f"overall_{key}" if key in keys else key: cell for key, cell in flat(record)}
    titles = [*keys, *whole]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, titles))
    shared = list(map(_cell, whole.values()))
    writer.writerows([*(_cell(row.get(key)) for key in keys), *shared] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    if isinstance(value, bool | list):
        return inert_json(json.dumps(value))
    if not isinstance(value, str) or value == "-inf":
        return value
    # A spreadsheet runs a cell that starts like a formula; an apostrophe marks it as text.
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{inert(value)}" if is_formula else inert(value)
