"""A gate's outcome as JUnit XML, which CI servers show among the tests.

There is one case, as only the total can pass or fail. Its output holds the whole report.
"""

import re
from xml.etree import ElementTree

from dpcalc.report.model import Report
from dpcalc.report.text import inert
from dpcalc.report.writers import table

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def write(report: Report | None, *, name: str, problem: str | None, command: str = "check") -> str:
    """A pass, unless there is a `problem`. That is a failure or, where the gate had no `report`, an error."""
    kind, output = ("failure", table.write(report)) if report else ("error", inert(problem or ""))
    counts = {"tests": "1", "failures": "0", "errors": "0"} | ({f"{kind}s": "1"} if problem else {})
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", {"name": "dpcalc", **counts})
    case = ElementTree.SubElement(suite, "testcase", classname=f"dpcalc.{command}", name=inert(name))
    if problem:
        ElementTree.SubElement(case, kind, message=inert(problem)).text = output
    else:
        ElementTree.SubElement(case, "system-out").text = output
    ElementTree.indent(suites)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(suites, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
