"""People, not rows: who stays in one split, and whom epsilon protects."""

import json

import numpy as np
import pandas as pd
import pytest

import dpcalc
from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.cli.app import main
from dpcalc.options.calibration import read_partition
from dpcalc.training.data import load
from dpcalc.training.partition import deal


def visits(people=120, rows=5, column="who", features=2, seed=0):
    """Each person's rows are alike, and have one random label. The feature `own` gives the person away."""
    rng = np.random.default_rng(seed)
    whose = np.repeat(np.arange(people), rows)
    x = rng.normal(size=(people, features))[whose] + 0.05 * rng.normal(size=(len(whose), features))
    frame = pd.DataFrame(x).add_prefix("x").assign(label=rng.integers(2, size=people)[whose])
    frame.insert(0, "own", whose + 0.5)
    return frame.assign(**{column: [f"Name{n}" for n in whose]}).sample(frac=1, random_state=seed)


def people_in(data):
    return [set(split.x[:, 0].flatten().tolist()) for split in (data.train, data.val, data.test)]


def apart(data):
    sets = people_in(data)
    return all(sets) and len(set.union(*sets)) == sum(map(len, sets))


def quick(data, **options):
    return dpcalc.calibrate(data, **{"model": "logistic", "sigmas": 3, "lr": 0.4, "epochs": 1} | options)


def epsilon_of(command, capsys):
    assert main([*command.split()[1:], "--json"]) == 0
    return json.loads(capsys.readouterr().out)["epsilon"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", [None, 200])
@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("who", {"person": "WHO"}),
        ("who", {"group": "who"}),
        ("patient_id", {}),
        ("patient_id", {"drop": "patient_id"}),
        ("MRN", {"columns": "own"}),
        ("patient", {}),
    ],
)
def test_nobody_is_in_two_splits(column, options, limit, seed):
    rows = np.random.default_rng(seed).integers(1, 9, 120)
    data = load(visits(rows=rows, column=column), unscaled=True, limit=limit, seed=seed, **options)
    assert apart(data)
    assert len(data.train) + len(data.val) + len(data.test) == (limit or rows.sum())
    assert (data.person.examples, data.person.protected) == (rows.max(), "person" in options)
    assert data.train.x.shape[1] <= 3


def test_a_random_label_scores_as_a_coin_does():
    frame = visits(300, 8, features=30).drop(columns="own")
    options = {"model": "mlp", "epochs": 15}
    assert quick(frame.drop(columns="who"), **options).rows[0].test_accuracy > 0.9
    assert quick(frame, group="who", **options).rows[0].test_accuracy == pytest.approx(0.5, abs=0.15)


def test_a_rare_class_is_shared_out_by_person():
    frame = visits(200).assign(label=lambda frame: (frame.own < 14).astype(int))
    data = load(frame, person="who")
    assert [int(split.y.sum()) for split in (data.train, data.val, data.test)] == [50, 10, 10]


def test_rows_that_are_linked_through_two_ids_stay_together():
    frame = visits(column="patient_id").assign(home_id=lambda frame: frame.own // 3, own=lambda f: f.own // 3)
    data = load(frame.assign(ward_id=np.arange(600) % 4), unscaled=True)
    assert apart(data)
    assert (data.person.column, data.person.examples) == ("'patient_id'", 5)
    assert any("'ward_id' can be in several splits" in note for note in data.notes)


def test_what_links_no_rows_changes_nothing():
    frame = visits().drop(columns="who")
    gaps = [None if n % 2 else f"P{n}" for n in range(600)]
    for extra in ({"id": range(600)}, {"index": np.arange(600) % 50}, {"patient_id": gaps}, {"site_id": 1}):
        assert load(frame.assign(**extra)).fingerprint == load(frame).fingerprint


def test_groups_that_are_the_classes_are_split_by_row():
    frame = visits(12, 30).assign(label=lambda frame: frame.who)
    assert len(load(frame, group="who").train.y.unique()) == 12
    with pytest.raises(dpcalc.InputError, match="training needs every class"):
        load(frame, person="who")


def test_a_test_set_loses_the_people_that_training_has():
    frame = visits()
    train, test = frame[frame.own < 90], frame[frame.own > 80]
    data = load(train, test_data=test, person="who", unscaled=True)
    assert apart(data)
    assert len(data.test) == 150
    assert any("50 of 200" in note for note in data.notes)
    with pytest.raises(dpcalc.InputError, match="Every `person`"):
        load(train, test_data=train, person="who")


def test_windows_keep_to_one_person_and_are_counted():
    frame = visits(20, np.arange(30, 50)).sort_values("own").assign(label=lambda frame: frame.own > 10)
    data = load(frame, person="who", keep="own", window=10, stride=4, unscaled=True)
    assert apart(data)
    assert (data.train.x[:, 0] == data.train.x[:, 0, :1]).all()
    assert data.person.examples == len(range(0, 49 - 10 + 1, 4))


def test_arrays_have_people_too(tmp_path):
    frame = visits()
    x, y, who = frame[["own"]].to_numpy(), frame.label.to_numpy(), frame.who.to_numpy(str)
    np.savez(tmp_path / "a.npz", x=x, y=y, who=who)
    assert apart(load((x, y, who), unscaled=True))
    assert load((x, y, who), person="groups").person.protected
    assert apart(load(tmp_path / "a.npz", person="who", unscaled=True))


@pytest.mark.parametrize("partition", ["iid", "dirichlet:0.3"])
def test_a_person_goes_to_one_client(partition):
    data = load(visits(), person="who", unscaled=True)
    shares = deal(data, FederationSettings(clients=7, partition=read_partition("", partition)), 0)
    held = [set(data.train.x[share.train, 0].tolist()) for share in shares]
    assert all(held)
    assert sum(map(len, held)) == len(people_in(data)[0])


def learnable():
    return visits().assign(label=lambda frame: frame.x0 > 0).drop(columns="own")


@pytest.mark.parametrize(
    "options", [{"person": "who"}, {"group_size": 5}, {"person": "who", "pca": 2, "pca_sigma": 30}]
)
def test_the_budget_the_command_and_the_plan_are_for_the_person(options, tmp_path, capsys):
    plan = tmp_path / "privacy.toml"
    result = quick(learnable(), sigmas=0, epsilon=3, epochs=4, write_plan=plan, **options)
    row = result.rows[result.recommended.row]
    assert (result.group_size, row.person_epsilon) == (5, None)
    assert row.epsilon == pytest.approx(3, rel=0.01)
    checked = dpcalc.check(plan)
    assert (checked.passed, checked.group_size) == (True, 5)
    assert checked.unit == ("person" if "person" in options else None)
    assert checked.epsilon == pytest.approx(row.epsilon, rel=1e-3)
    if "pca" not in options:
        job = dpcalc.epsilon(q=row.q, steps=row.steps, sigma=row.sigma, group_size=5)
        assert epsilon_of(result.command, capsys) == pytest.approx(job.epsilon, rel=1e-3)


@pytest.mark.parametrize("options", [{"epochs": 4}, {"epochs": 2, "federated": True, "clients": 2}])
def test_the_persons_epsilon_stands_beside_the_rows(options, capsys):
    result = quick(learnable().rename(columns={"who": "patient_id"}), sigmas=0, epsilon=2, **options)
    row = result.rows[result.recommended.row]
    assert (result.group_size, result.person_examples) == (1, 5)
    assert "--group-size 5" in result.person_command
    assert row.person_epsilon == pytest.approx(epsilon_of(result.person_command, capsys), rel=1e-3)
    assert row.person_epsilon > 10


def test_no_epsilon_is_claimed_for_a_person_at_several_clients():
    frame = learnable().assign(site=np.arange(600) % 2)
    options = {"federated": True, "partition": "column:site"}
    result = quick(frame.rename(columns={"who": "patient_id"}), **options)
    assert result.rows[1].person_epsilon is None
    assert any("can be at several clients" in note for note in result.notes)
    for level in ("record", "client"):
        with pytest.raises(dpcalc.InputError, match="rows at several clients"):
            quick(frame, person="who", level=level, **options)


def test_a_saved_study_names_no_person(tmp_path):
    frame = visits(12, 20).assign(label=lambda frame: np.where(frame.own < 1, "Name0's own", frame.x0 > 0))
    quick(frame, person="who", federated=True, partition="column:who", out=tmp_path)
    assert not any("Name" in path.read_text() for path in tmp_path.rglob("*.*") if path.suffix != ".html")
    assert "Name0" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (visits(), {"person": "label"}, "both name"),
        (visits(), {"person": "who", "group_size": 3}, "has 5 examples, and `group_size` is 3"),
        (visits(8, 1001), {"person": "who"}, "the limit is 1,000"),
        (visits(20, 100), {"person": "who", "limit": 100}, "`target_size`"),
        (visits(2, 50, seed=1).assign(label=[0, 1] * 50), {"person": "who"}, "cannot be split"),
        (visits().replace("Name3", None), {"person": "who"}, "has no value"),
        (visits(), {"group_size": 2, "federated": True, "level": "client"}, "already protects"),
        ((np.eye(40), np.arange(40) % 2), {"person": "who"}, "features, labels, people"),
        (None, {"person": "who"}, "is for tables"),
    ],
)
def test_what_cannot_protect_a_person_is_refused(data, options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        quick(data, **options)


def test_overlapping_windows_without_an_id_stay_in_one_split():
    whose = np.arange(1600) // 50
    frame = pd.DataFrame({"row": np.arange(1600.0), "label": whose % 2, "patient_id": whose})
    frame["patient_id"] = frame.patient_id.where(whose < 24)
    assert apart(load(frame, window=10, stride=2, keep="row", unscaled=True))


@pytest.mark.parametrize("column", ["subject#", "patient_num", "Patient Name", "customer_code", "pid"])
def test_other_usual_names_for_a_person_are_ids(column):
    data = load(visits(column=column), unscaled=True)
    assert apart(data)
    assert data.train.x.shape[1] == 3


@pytest.mark.parametrize("column", ["USUBJID", "email", "student"])
def test_people_are_known_by_other_headings(column):
    frame = visits(column=column).assign(label=np.arange(600) % 2)
    assert apart(load(frame, unscaled=True))


def test_names_that_settle_the_label_are_people_under_any_heading():
    data = load(visits(column="who"), unscaled=True)
    assert apart(data)
    assert (data.train.x.shape[1], data.person.examples) == (3, 5)
    assert load(visits(column="town").assign(label=np.arange(600) % 2)).person is None


@pytest.mark.parametrize("options", [{}, {"person": "patient"}])
def test_people_in_a_frames_index_stay_in_one_split(options):
    assert apart(load(visits(column="patient").set_index("patient"), unscaled=True, **options))


@pytest.mark.parametrize(("column", "held_out"), [("patient", True), ("hospital_id", False)])
def test_clients_that_are_people_are_held_out_whole(column, held_out):
    assert apart(load(visits(column=column), unscaled=True, clients_by=column)) == held_out


def test_the_error_counts_a_few_people_and_not_their_rows():
    result = quick(visits(people=20, rows=40), person="who")
    assert min(row.val_error for row in result.rows) >= 0.5 / 3
