import math

import pytest

import dpcalc
from dpcalc.accounting import bounds
from dpcalc.accounting.methods import METHODS
from tests.builders import run_from

pytestmark = pytest.mark.filterwarnings("error")

RUN = {"q": 0.01, "sigma": 4}
OWN = ["strong", "strong-optimal", "strong-simplified", "moments", "rdp", "pld", "gdp-clt"]


def by_method(result):
    return {row.method: row for row in result.rows}


def test_each_length_has_a_row_for_each_method():
    rows = dpcalc.compare(**RUN, epochs=[100, 400]).rows
    assert [(row.method, row.epochs, row.steps) for row in rows] == [
        (method, epochs, 100 * epochs) for epochs in (100, 400) for method in OWN
    ]
    assert [row.epsilon for row in rows[7:]] == pytest.approx(
        [52.207, 35.220, 24.205, 2.5759, 2.2097, 2.03307, 2.0284], rel=5e-4
    )
    assert [row.method for row in rows[:7] if row.kind == "estimate"] == ["strong-simplified", "gdp-clt"]


def test_a_ratio_is_to_the_tightest_bound_and_never_to_an_estimate():
    rows = by_method(dpcalc.compare(**RUN, epochs=100))
    assert rows["gdp-clt"].ratio < rows["pld"].ratio == 1
    assert rows["strong"].ratio == pytest.approx(17.162 / 0.94687, rel=1e-3)


def test_lengths_come_as_text_or_steps_and_repeats_count_once():
    assert dpcalc.compare(**RUN, epochs="1, 2.5, 1") == dpcalc.compare(**RUN, steps=(100, 250))


@pytest.mark.parametrize("setting", [RUN, {"q": 0.01, "sigma": 30, "sampling": "shuffle"}])
def test_the_allowed_run_is_inside_the_target_and_a_longer_one_is_not(setting):
    for row in dpcalc.compare(**setting, epsilon=2).rows:

        def spent(row=row, **length):
            return METHODS[row.method].epsilon(run_from(setting | length), 1e-5, 5e-4).upper

        assert spent(steps=row.steps) == spent(epochs=row.epochs) == row.epsilon <= 2
        assert spent(steps=math.ceil(row.steps * 1.002)) > 2
        assert (row.epochs_allowed, row.steps_allowed) == (row.epochs, row.steps)


def test_with_lengths_and_a_target_each_row_has_both_answers():
    both = by_method(dpcalc.compare(**RUN, epochs=100, epsilon=2))["pld"]
    assert (both.epochs, both.epsilon) == (100, dpcalc.epsilon(**RUN, epochs=100).epsilon)
    assert both.steps_allowed == pytest.approx(dpcalc.epochs(**RUN, epsilon=2).steps, rel=1e-3)


def test_a_method_that_allows_no_step_says_zero():
    rows = by_method(dpcalc.compare(**RUN, epsilon=0.05))
    assert rows["moments"].steps_allowed == 0 < rows["pld"].steps_allowed


def test_a_method_without_an_analysis_spoils_only_its_own_row():
    rows = by_method(dpcalc.compare(**RUN, epochs=1, adjacency="replace", epsilon=1))
    assert rows["strong"].epsilon is rows["strong"].ratio is rows["strong"].epochs_allowed is None
    assert "replaced record" in rows["strong"].error
    assert "`method`" not in rows["strong"].error
    assert rows["pld"].epsilon < rows["rdp"].epsilon


def test_a_failing_peer_spoils_only_its_own_row(tmp_path):
    rows = by_method(dpcalc.compare(**RUN, epochs=1, delta=1e-20, peers=True, plot=tmp_path / "a.svg"))
    assert list(rows) == [*OWN, "dp-accounting", "prv-accountant"]
    assert [method for method, row in rows.items() if row.error] == ["dp-accounting", "prv-accountant"]
    assert rows["pld"].ratio == 1


@pytest.mark.parametrize(
    "options",
    [
        {"q": 0.01, "sigma": 0, "epochs": 1, "epsilon": 1},
        {"q": 1e-9, "sigma": 1e6, "steps": 1, "delta": 1e-5, "epsilon": 0},
        {"q": 1, "sigma": 0.05, "steps": 1e9, "delta": 1e-30},
        {"q": 0.3, "sigma": 9, "epsilon": 3, "sampling": "shuffle"},
    ],
)
def test_extreme_runs_have_a_figure_too(options, tmp_path):
    dpcalc.compare(**options, plot=tmp_path / "a.svg")
    assert "strong-optimal" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `epochs` or `steps` to compare at"),
        ({"epochs": 1, "steps": 100}, "not both"),
        ({"epochs": [1, math.nan]}, "`epochs` must be a finite number"),
        ({"epochs": "1,-2"}, "`epochs` must be above 0"),
        ({"steps": range(1, 2000)}, "at most 1,000"),
        ({"epsilon": -1}, "`epsilon` must be"),
        ({"epochs": 1, "method": "rdp"}, "`method` does not apply"),
        ({"epochs": 1, "peers": "no"}, "True or False"),
        ({"epochs": 1, "plot": "a.jpg"}, r"\.png, \.svg or \.pdf"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, monkeypatch):
    monkeypatch.delattr(bounds, "epsilon")
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.compare(**RUN, **options)


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_the_tight_method_allows_what_the_solver_finds(epsilon):
    run = {"q": 1e-5, "sigma": 20, "epsilon": epsilon, "delta": 1e-5}
    allowed = next(row for row in dpcalc.compare(**run).rows if row.method == "pld")
    solved = dpcalc.epochs(**run)
    assert (allowed.steps_allowed, allowed.epochs_allowed) == (solved.steps, solved.epochs)
