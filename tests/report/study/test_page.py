import base64
import io
import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from dpcalc.calibration.results import Calibration, Choice, Curves, FeatureMaps, Metrics, Row
from dpcalc.report.calibration import calibration_report
from dpcalc.report.model import Table
from dpcalc.report.study import page
from dpcalc.report.study.confusion import confusion_section
from dpcalc.report.study.curves import correlation_section
from dpcalc.report.study.panels import panels
from dpcalc.report.study.trade_offs import _chart, privacy_section

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=y>',
    "$\\frac{$",
    "{{ 7*7 }}",
    "\u202e\x00\ud800",
)
GRID = ((0.0, 1.0), (2.0, 4.0))


def level(series, sigma, classes, lr=0.1):
    accuracy = 0.9 / (1 + sigma / 4)
    rising = tuple(accuracy * (1 - math.exp(-epoch)) for epoch in (1, 2, 3))
    falling = tuple(-math.log(value) for value in rising)
    confusion = 9 * np.eye(classes, dtype=int)
    confusion[1, 0] = 3
    return Row(
        mechanism=series.split(",")[0] if sigma else "none",
        series=series,
        label=f"{series}, sigma {sigma}" if sigma else series,
        sigma=sigma,
        lr=lr,
        batch_size=64,
        q=0.05,
        steps=100,
        trial_steps=100,
        epsilon=2 / sigma if series.startswith("dp-sgd") else None,
        val_score=accuracy,
        val_error=0.01,
        test_score=accuracy - 0.01,
        test_accuracy=accuracy - 0.01,
        snr_db=8 - sigma,
        pos=accuracy / 0.9,
        poa=1 + sigma**2,
        spread=Metrics(val_score=0.01, poa=2.0),
        curves=Curves(
            epochs=(1, 2, 3), train_score=rising, val_score=rising, train_loss=falling, val_loss=falling
        ),
        confusion=tuple(map(tuple, confusion.tolist())),
        feature_maps=FeatureMaps(clean=(GRID,), noisy=(GRID[::-1],)) if sigma else None,
    )


def study(series=("dp-sgd",), sigmas=(0.5, 1, 8), classes=("cat", "dog", "emu"), change=lambda row: row):
    rows = [level("baseline", 0, len(classes))]
    rows += [level(name, sigma, len(classes)) for name in series for sigma in sigmas]
    choice = Choice(rule="tolerance", reason="It is within `max_drop`.", sigma=sigmas[0], row=1)
    places = range(len(rows))
    return Calibration(
        recommended=choice,
        delta=1e-5,
        rows=tuple(map(change, rows)),
        choices=(choice,),
        stability=(),
        correlation=tuple(tuple(1 - abs(down - across) / 100 for across in places) for down in places),
        command="dpcalc epsilon --q 0.05",
        model="cnn",
        parameters=10,
        device="cpu",
        seeds=2,
        classes=classes,
        train_size=100,
        val_size=10,
        test_size=10,
        unit="one image",
        feature_image=GRID,
        notes=classes[:2],
    )


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text.strip())

    def values(self, attribute):
        return [found[attribute] for _, found in self.tags if attribute in found]


@pytest.fixture(scope="module")
def hostile():
    result = study(series=("dp-sgd", HOSTILE[0]), classes=HOSTILE)
    return result, page(result)


def test_the_page_has_the_table_and_every_section(hostile):
    result, text = hostile
    shown = Parsed(text).texts
    table = next(
        block for block in calibration_report(result, verbose=True).blocks if isinstance(block, Table)
    )
    assert " ".join(cell for row in table.cells() for cell in row if cell) in " ".join(shown)
    assert re.findall("<h2>(.*)</h2>", text) == [
        "Score against epsilon",
        "SNR, PoS and PoA against sigma",
        "Training and validation curves",
        "Correlation across levels",
        "Confusion matrices",
        "Feature maps",
    ]
    assert text.count("<svg") == 3 + 2 + 4
    assert text.count('<tr class="marked">') == 1


def test_the_page_needs_nothing_from_outside(hostile):
    parsed = Parsed(hostile[1])
    assert "://" not in hostile[1]
    assert all(source.startswith("data:image/png;base64,") for source in parsed.values("src"))
    ids = parsed.values("id")
    assert len(ids) == len(set(ids))
    targets = parsed.values("href") + parsed.values("xlink:href") + re.findall(r"url\((.*?)\)", hostile[1])
    assert set(targets) <= {f"#{name}" for name in ids}


def test_users_text_stays_text(hostile):
    parsed = Parsed(hostile[1].encode().decode())
    assert not any(tag == "script" or "onerror" in attributes for tag, attributes in parsed.tags)
    assert {*HOSTILE[:4], r"\u202e\x00\ud800"} <= set(parsed.texts)


def test_the_same_result_is_the_same_page(hostile):
    assert page(hostile[0]) == hostile[1]


def test_a_chart_plots_the_rows_and_skips_a_diverged_one():
    result = study(series=("dp-sgd", "input"), change=lambda row: replace(row, diverged=row.sigma == 1))
    private, baseline, ring = _chart(result, "epsilon", "val_score", "", scale=100).lines
    assert (private.x, private.y) == ([0.25, 2, 4], [pytest.approx(30), None, pytest.approx(80)])
    assert baseline.y == [90, 90]
    assert (ring.x, ring.y) == ([4], [pytest.approx(80)])


def test_a_study_without_a_guarantee_draws_no_epsilon():
    body = privacy_section(study(series=("input",))).body
    assert "<svg" not in body
    assert "Only dp-sgd" in body


def test_a_study_in_which_everything_diverged_still_has_a_page():
    def diverged(row):
        blank = dict.fromkeys(vars(Metrics()))
        return replace(row, **blank, diverged=True, curves=Curves(), confusion=(), feature_maps=None)

    nothing = Choice(rule="tolerance", reason="Every level diverged.")
    result = replace(study(change=diverged), recommended=nothing, correlation=((None,) * 4,) * 4)
    assert Parsed(page(result)).texts.count("diverged") == 4


@pytest.mark.filterwarnings("error")
def test_extreme_values_leave_gaps():
    def extreme(row):
        curves = replace(row.curves, val_loss=(0.0, 1e300, math.nan), train_loss=(1e-30, 1e30, math.inf))
        return replace(row, snr_db=-math.inf, poa=1e200, curves=curves)

    text = page(replace(study(sigmas=(1,), change=extreme), target_epsilon=2))
    assert text.count("<svg") == 9
    assert not re.search(r' d="[^"]*(nan|inf)', text)


def test_each_series_is_correlated_with_its_baseline():
    body = correlation_section(study(series=("dp-sgd", "input"), sigmas=(1, 2, 3, 4, 5))).body
    first_of_second_table = re.findall(r"<td [^>]*>([^<]*)</td>", body)[36:42]
    assert first_of_second_table == ["1.00", "0.94", "0.93", "0.92", "0.91", "0.90"]


def test_short_series_share_a_panel():
    rows = [
        level(f"{name}, lr {lr}", sigma, 3, lr)
        for name, sigma in (("baseline", 0), ("dp-sgd", 1))
        for lr in (1, 2)
    ]
    (panel,) = panels(replace(study(), rows=tuple(rows)))
    assert [panel.name(row) for row in panel.noisy] == [row.label for row in rows[2:]]


def test_true_classes_run_down_a_confusion_matrix():
    assert re.search(r"dog</bdi></th>\s*<td [^>]*>3</td>", confusion_section(study()).body)


def test_many_classes_are_a_picture_with_the_commonest_mistakes():
    parsed = Parsed(confusion_section(study(classes=tuple(f"class {n}" for n in range(100)))).body)
    pixels = np.array(
        Image.open(io.BytesIO(base64.b64decode(parsed.values("src")[0].split(",")[1]))).convert("L")
    )
    assert pixels.shape == (100, 100)
    assert pixels[0, 0] < pixels[1, 1] < pixels[1, 0] < pixels[0, 1]
    assert "class 1 taken for class 0 : 3" in " ".join(parsed.texts)
