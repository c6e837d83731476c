"""One strict JSON object: infinity is "inf", and a missing value is null."""

import json

from dpcalc.report.model import Report
from dpcalc.report.records import plain
from dpcalc.report.text import inert_json

SCHEMA = 1


def write(report: Report) -> str:
    return (
        inert_json(json.dumps({"schema": SCHEMA, **plain(report.result)}, indent=2, allow_nan=False)) + "\n"
    )
