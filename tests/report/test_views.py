"""Every result's views. A new kind of result fails here until it has a sample."""

import dataclasses
import inspect
import math
import pickle
import sys
import typing
from functools import cache
from html.parser import HTMLParser

import pytest

import dpcalc
from dpcalc.base_result import Result
from dpcalc.report.model import Table
from dpcalc.report.records import plain
from dpcalc.report.views import report_of

NAME = "<script>$x$&\x1b"
RUN = {"q": 0.01, "sigma": 2, "steps": 100}
PLAN = {
    "budget": {"epsilon": 0.1, "delta": 1e-5},
    "stage": [RUN | {"sampling": "poisson", "name": NAME}],
    "statement": {"title": NAME, "unit": NAME},
}


def audited():
    from tests.audit import jobs, loops

    return dpcalc.audit(jobs.half_the_noise, **loops.DECLARED)


SAMPLES = {
    "AuditResult": audited,
    "Calibration": lambda: dpcalc.calibrate(sigmas=[1, 4], epochs=1, model="logistic", lr=0.4),
    "CheckResult": lambda: dpcalc.check(PLAN),
    "Comparison": lambda: dpcalc.compare(**RUN),
    "DeltaResult": lambda: dpcalc.delta(**RUN, epsilon=1),
    "DraftResult": lambda: dpcalc.DraftResult(plan=NAME, config="train.yaml", unstated=("sampling",)),
    "EpsilonResult": lambda: dpcalc.epsilon(**RUN),
    "Exploration": lambda: dpcalc.explore(dataset_size=5000, batch_size=[50, 500], epochs=2, epsilon=[1, 30]),
    "FederatedResult": lambda: dpcalc.federated(
        client_sizes={NAME: 500, "b": 900}, batch_size=64, sigma=2, rounds=3
    ),
    "FtrlResult": lambda: dpcalc.ftrl(dataset_size=1000, batch_size=100, steps=20, epsilon=4),
    "GdpResult": lambda: dpcalc.gdp(**RUN),
    "SolvedResult": lambda: dpcalc.epochs(q=0.01, sigma=2, epsilon=1),
    "StatementResult": lambda: dpcalc.statement(PLAN),
    "TrialsResult": lambda: dpcalc.trials(tuning_trials=10, seed=1),
}
WITH_FIGURE = {"Calibration", "Comparison", "Exploration", "FederatedResult", "GdpResult"}
FUNCTIONS = filter(inspect.isfunction, (getattr(dpcalc, name) for name in dpcalc.__all__))
KINDS = {typing.get_type_hints(function)["return"] for function in FUNCTIONS}

every_kind = pytest.mark.parametrize("name", sorted(kind.__name__ for kind in KINDS))


@cache
def sample(name):
    return SAMPLES[name]()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@every_kind
def test_the_repr_is_one_short_line(name):
    result = sample(name)
    assert isinstance(result, Result)
    assert repr(result).startswith(f"<{name}: ")
    assert repr(result).isprintable()
    assert len(repr(result)) < 240


def test_the_repr_shows_a_failure_and_a_warning():
    shown = repr(dpcalc.epsilon(q=0.01, sigma=0, steps=1, max_epsilon=1))
    assert shown.endswith("passed = False; see the warning in notes>")


@every_kind
def test_the_html_has_the_reports_figures_and_no_markup_of_a_user(name):
    page, report = Page(sample(name)._repr_html_()), report_of(sample(name))
    assert not page.tags & {"script", "html", "body"}
    tables = [block for block in report.blocks if isinstance(block, Table)]
    for text in [report.headline, *(cell for table in tables for row in table.cells() for cell in row)]:
        assert text.replace("\x1b", r"\x1b") in page.text


@every_kind
def test_the_frame_has_the_rows(name):
    rows = getattr(sample(name), "rows", [sample(name)])
    frame = sample(name).to_frame()
    assert len(frame) == len(rows)
    for place, row in enumerate(rows):
        for key, value in plain(row).items():
            if isinstance(value, int | float):
                assert frame[key][place] == value


def test_infinity_stays_a_number_in_a_frame():
    assert list(dpcalc.explore(q=1, steps=1, sigma=[0, 1]).to_frame().epsilon > 1e300) == [True, False]
    assert dpcalc.epsilon(q=1, steps=1, sigma=0).to_frame().epsilon[0] == math.inf


@every_kind
def test_a_figure_is_drawn_even_after_pickling(name, tmp_path):
    result = pickle.loads(pickle.dumps(sample(name)))
    assert plain(dataclasses.asdict(result)) == plain(dataclasses.asdict(sample(name)))
    if name not in WITH_FIGURE:
        with pytest.raises(dpcalc.InputError, match="no figure"):
            result.plot()
        return
    figure = result.plot(tmp_path / "figure.svg")
    assert figure.axes[0].lines
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert "<svg" in (tmp_path / "figure.svg").read_text()


def test_a_frame_without_pandas_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(dpcalc.MissingExtraError, match="notebook"):
        sample("EpsilonResult").to_frame()
