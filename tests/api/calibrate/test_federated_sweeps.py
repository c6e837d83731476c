from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from torch import nn

import dpcalc
from dpcalc.calibration.store import Study, read_record
from dpcalc.errors import InputError
from dpcalc.options.calibration import Mechanism
from dpcalc.report.calibration import calibration_report
from dpcalc.report.writers import render
from tests.builders import SMALL_FEDERATION


def sensors():
    rng = np.random.default_rng(0)
    driver = np.tile(np.repeat(list("AB"), 300), 3)
    cars = np.repeat(["<b>red</b>", "van, old", "x=1"], 600)
    return pd.DataFrame(
        {"speed": rng.normal(driver == "A"), "rpm": rng.normal(size=1800), "Car": cars, "Class": driver}
    )


def test_the_rows_are_those_of_the_federated_command():
    result = dpcalc.calibrate(**SMALL_FEDERATION, partition="dirichlet:0.3", batch_size=70, local_epochs=2)
    sizes = [each.dataset_size for each in result.federation.rows]
    accounted = dpcalc.federated(client_sizes=sizes, batch_size=70, sigma=2, rounds=3, local_epochs=2)
    assert min(sizes) < 70
    assert [(each.q, each.steps, each.epsilon) for each in result.federation.rows] == [
        (each.q, each.steps, each.epsilon) for each in accounted.rows
    ]
    worst = max(accounted.rows, key=lambda each: each.epsilon)
    assert (result.rows[1].q, result.rows[1].steps, result.rows[1].epsilon) == (
        worst.q,
        worst.steps,
        worst.epsilon,
    )


@pytest.mark.parametrize(
    "options",
    [{"partition": "dirichlet:0.3", "clients": 7, "fraction": 0.3, "rounds": 5}, {"level": "client"}],
)
@pytest.mark.usefixtures("any_score_will_do")
def test_the_solved_sigma_just_meets_the_budget_for_the_worst_client(options):
    result = dpcalc.calibrate(**SMALL_FEDERATION | options | {"sigmas": [0.3]}, epsilon=2)
    assert 1.99 < result.recommended.epsilon <= 2


def test_a_fraction_warns_of_the_epsilon_without_turns():
    result = dpcalc.calibrate(
        **SMALL_FEDERATION, clients=4, fraction=0.5, batch_size=35, mechanism="dp-sgd,input"
    )
    always = dpcalc.federated(client_sizes=70, clients=4, fraction=0.5, batch_size=35, sigma=2, rounds=3)
    (warning,) = (note for note in result.notes if "take turns" in note)
    assert float(warning.split()[-1].rstrip(".")) == pytest.approx(always.epsilon, rel=1e-3)
    assert result.rows[1].epsilon < 0.9 * always.epsilon


def test_the_trials_compose_for_each_client_and_not_across_them():
    result = dpcalc.calibrate(**SMALL_FEDERATION, seeds=2, clients=4, batch_size=35)
    assert result.trials_epsilon == pytest.approx(
        dpcalc.epsilon(q=0.5, sigma=2, steps=2 * 6).epsilon, rel=0.01
    )


def test_an_early_stop_saves_rounds_and_no_epsilon():
    options = SMALL_FEDERATION | {"rounds": 12}
    whole, stopped = dpcalc.calibrate(**options), dpcalc.calibrate(**options, stop_at_accuracy="40%")
    assert [(row.epsilon, row.steps) for row in stopped.rows] == [
        (row.epsilon, row.steps) for row in whole.rows
    ]
    for row in stopped.rows:
        assert row.trial_rounds < 12
        assert max(row.curves.val_accuracy[:-1], default=0) < 0.4 <= row.val_accuracy


def test_every_mechanism_trains_and_only_dp_sgd_has_an_epsilon():
    mechanisms = [name for name in get_args(Mechanism) if name != "dp-ftrl"]
    result = dpcalc.calibrate(
        **SMALL_FEDERATION | {"model": "cnn-small", "sigmas": [0.1], "rounds": 2}, mechanism=mechanisms
    )
    assert [row.mechanism for row in result.rows if row.epsilon is not None] == ["dp-sgd"]
    assert {each.row for each in result.federation.rows if each.epsilon is not None} == {1}
    assert len({row.test_loss for row in result.rows}) == 7
    assert all(row.feature_maps for row in result.rows[1:])


def test_a_batch_norm_is_averaged_under_a_mechanism_that_allows_it():
    def model():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Linear(32, 10))

    result = dpcalc.calibrate(
        **SMALL_FEDERATION | {"model": model, "sigmas": [0.05], "rounds": 8}, mechanism="input"
    )
    assert min(row.val_accuracy for row in result.rows) > 0.7


@pytest.mark.parametrize("options", [{}, {"level": "client", "clip": "auto"}, {"per_client": True}])
def test_runaway_weights_are_a_diverged_row(tmp_path, options):
    result = dpcalc.calibrate(**SMALL_FEDERATION | options | {"model": "mlp", "lr": 1e30}, out=tmp_path)
    assert all(row.diverged for row in result.rows)
    assert result.recommended.sigma is None


def test_each_client_picks_from_its_own_sweep(tmp_path):
    options = SMALL_FEDERATION | {
        "sigmas": [0.5, 3, 30],
        "limit": None,
        "select": "max-snr",
        "partition": "dirichlet:1",
    }
    result = dpcalc.calibrate(**options, per_client=True, out=tmp_path)
    records = list(map(read_record, (tmp_path / "trials").iterdir()))
    for place, each in enumerate(result.federation.rows):
        own = [record for record in records if record.trial.client == place and record.trial.sigma]
        best = max(own, key=lambda record: record.metrics.snr_db)
        assert (len(own), each.sigma, each.snr_db) == (3, best.trial.sigma, best.metrics.snr_db)
        assert best.steps_taken == each.steps
    (together,) = (record for record in records if record.trial.rounds and record.trial.sigma)
    assert together.trial.rounds.sigmas == tuple(each.sigma for each in result.federation.rows)
    assert "own SNR dB" in render(calibration_report(result), "table")
    done = []
    assert (
        dpcalc.calibrate(**options, per_client=True, out=tmp_path, progress=lambda *at: done.append(at))
        == result
    )
    assert done == [(12, 12), (15, 15)]


def test_windows_by_column_give_named_clients_and_a_report(tmp_path):
    options = {"federated": True, "window": 10, "stride": 5, "sigmas": [1, 5], "rounds": 4, "jobs": 1}
    result = dpcalc.calibrate(sensors(), **options, partition="column:car", out=tmp_path)
    assert [each.client for each in result.federation.rows[:3]] == ["<b>red</b>", "van, old", "x=1"]
    for each in result.federation.rows:
        count, epsilon = each.epsilon_by_round[2]
        alone = dpcalc.epsilon(q=each.q, sigma=each.sigma, steps=count * each.steps // 4)
        assert alone.epsilon_lower <= epsilon <= alone.epsilon * 1.01
    page = (tmp_path / "report.html").read_text()
    for text in (
        "Score and loss by round",
        "Correlation across",
        "Epsilon by round",
        "centralized baseline",
    ):
        assert text in page
    assert "<b>red" not in page
    assert not any("different clients" in note for note in result.notes)
    assert any("different clients" in note for note in dpcalc.calibrate(sensors(), **options).notes)


def test_a_federated_trial_in_format_1_opens(tmp_path):
    (path,) = (Path(__file__).parents[2] / "calibration" / "federated-format-1").iterdir()
    record = read_record(path)
    assert (record.trial.rounds.sigmas, record.curves.rounds) == ((2, 2, 2), (1, 2, 3))
    study = Study(tmp_path)
    study.keep(record, "data")
    assert study.find(record.trial, "data") == record
    assert study.find(replace(record.trial, partition="other"), "data") is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"federated": False}, "`rounds` needs `federated`"),
        ({"clients": 0}, "`clients` must be"),
        ({"clients": 281}, "above the 280 training examples"),
        ({"batch_size": 100}, "of the largest client"),
        ({"partition": "dirichlet"}, "dirichlet:ALPHA"),
        ({"partition": "dirichlet:0"}, "`partition` must be"),
        ({"partition": "column"}, "as column:hospital"),
        ({"partition": "column:lorry", "data": sensors()}, "`partition`"),
        ({"partition": "column:car", "data": sensors(), "clients": 4}, "has 3 values"),
        ({"partition": "column:car", "data": sensors(), "group": "rpm"}, "different columns"),
        ({"clients": 20, "fraction": 0.1}, "10 `rounds` or more"),
        ({"epochs": 3}, "both set the length"),
        ({"steps": 3}, "Leave `steps` out"),
        ({"stop_at_accuracy": 90}, "0.9 or 90%"),
        ({"level": "client", "per_client": True}, "one sigma"),
        ({"level": "client", "pca": 5}, "not a whole client"),
        ({"engine": "local", "ray_address": "localhost:1"}, "needs `engine` ray"),
        ({"ray_address": "localhost"}, "HOST:PORT"),
        ({"force": True}, "needs `write_plan`"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        dpcalc.calibrate(**SMALL_FEDERATION | options)


@pytest.mark.parametrize(("sites", "warned"), [(3, False), (60, True)])
def test_a_column_that_gives_each_row_a_client_gets_a_warning(sites, warned):
    rows = np.arange(60)
    data = (np.sin(rows)[:, None], rows % 2, rows % sites)
    result = dpcalc.calibrate(data, federated=True, partition="column", rounds=1, sigmas=[4], jobs=1, lr=0.4)
    assert any("have one training example" in note for note in result.notes) == warned


@pytest.mark.parametrize(
    "options",
    [{"fraction": 0.5, "clients": 4, "rounds": 5, "seed": 1}, {"per_client": True, "rounds": 2, "seed": 2}],
)
def test_the_baseline_shows_the_worst_clients_q_and_steps(options):
    result = dpcalc.calibrate(
        federated=True, partition="dirichlet:1", sigmas=[1, 2], lr=0.4, model="logistic", limit=600, **options
    )
    clients = [client for client in result.federation.rows if client.row == (result.recommended.row or 1)]
    worst = max(clients, key=lambda client: client.epsilon)
    assert worst.q < max(client.q for client in clients)
    assert (result.rows[0].q, result.rows[0].steps) == (worst.q, worst.steps)
