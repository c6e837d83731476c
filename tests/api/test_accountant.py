import json
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

import dpcalc
from dpcalc import Accountant, InputError
from dpcalc.runs import limits

SAMPLE = Path(__file__).parent / "fixtures" / "accountant-version-1.json"
STATE = json.loads(SAMPLE.read_text())


def sample():
    accountant = Accountant()
    accountant.record(name="pca", mechanism="gaussian", sigma=7)
    for _ in range(2):
        accountant.record(mechanism="laplace", scale=20)
    accountant.record(mechanism="epsilon-delta", epsilon=0.1, delta=1e-7)
    accountant.record(mechanism="zcdp", rho=0.001)
    accountant.step(sigma=4, q=0.01, steps=98)
    accountant.step(sigma=4, q=0.01)
    accountant.step(noise_multiplier=np.float32(4), sample_rate="1%")
    for _ in range(2):
        accountant.record(sampling="shuffle", sigma=9, dataset_size=1000, batch_size=50, epochs=1)
    return accountant


def test_equal_neighbours_merge_into_the_state_of_version_1():
    assert sample().state_dict() == STATE
    assert sample().steps == 140


def test_version_1_opens():
    loaded = Accountant.load(SAMPLE)
    assert loaded.epsilon(1e-5) == sample().epsilon(1e-5) == dpcalc.epsilon(stages=loaded.stages).epsilon


def test_a_fresh_accountant_has_spent_nothing(tmp_path):
    Accountant(group_size=2).save(tmp_path / "state.json")
    loaded = Accountant.load(tmp_path / "state.json")
    assert loaded.epsilon(1e-5) == 0
    with pytest.raises(InputError, match="`delta` must be"):
        loaded.epsilon(1e5)
    loaded.step(sigma=2, q=0.01, steps=50)
    assert loaded.epsilon() == dpcalc.epsilon(sigma=2, q=0.01, steps=50, group_size=2).epsilon


def test_a_release_between_equal_steps_is_not_counted_as_one():
    accountant = Accountant()
    accountant.step(sigma=4, q=0.01)
    accountant.record(mechanism="gaussian", sigma=7)
    accountant.step(sigma=4, q=0.01)
    assert [stage.get("steps", stage.get("repeat")) for stage in accountant.stages] == [1, None, 1]


def test_noise_that_changes_in_place_is_seen():
    accountant, sigma = Accountant(), np.array(4.0)
    accountant.step(sigma=sigma, q=0.01)
    sigma /= 2
    accountant.step(sigma=sigma, q=0.01)
    assert [stage["sigma"] for stage in accountant.stages] == [4, 2]


def test_the_steps_left_fit_and_then_none_are():
    accountant = Accountant()
    with pytest.raises(InputError, match="No step is recorded"):
        accountant.steps_left(1)
    assert accountant.steps_left(1, sigma=2, q=0.01) == dpcalc.epochs(epsilon=1, sigma=2, q=0.01).steps
    accountant.step(sigma=2, q=0.01, steps=500)
    accountant.record(mechanism="gaussian", sigma=7)
    accountant.step(sigma=2, q=0.01, steps=accountant.steps_left(1))
    assert 0.999 < accountant.epsilon() <= 1
    assert accountant.steps_left(1) == accountant.steps_left(0.5) == 0


@pytest.mark.parametrize("q_growth", [0, 1e-6])
def test_more_levels_than_the_limit_are_joined_upwards(monkeypatch, q_growth):
    accountant = Accountant()
    for step in range(150):
        accountant.step(sigma=2 - step / 5000, q=0.01 + step * q_growth, steps=20)
    exact = dpcalc.epsilon(stages=accountant.stages, tolerance=1e-4)
    monkeypatch.setattr(limits, "MOST_STAGES", 40)
    stages = accountant.stages
    assert len(stages) <= 40
    assert sum(stage["steps"] for stage in stages) == 3000
    assert exact.epsilon <= accountant.epsilon() <= exact.epsilon * 1.005


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": math.nan, "q": 0.01}, "finite"),
        ({"sigma": 4, "q": 0.01, "steps": -1}, "`steps` must be from 1"),
        ({"sigma": 4, "q": 0.01, "steps": 10**9}, "the limit is"),
        ({"sigma": 4, "dataset_size": 100, "batch_size": 10}, "Give `sampling`"),
        ({"sigma": 4, "q": 0.01, "sampling": "shuffle"}, "charged by the epoch"),
        ({"sigma": 4, "q": 0.01, "sampling": "fixed"}, "no usual adjacency in common"),
        ({"sigma": 4, "q": 0.01, "epochs": 1}, "does not describe a step"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(options, message):
    accountant = Accountant()
    accountant.step(sigma=4, q=0.01)
    before = accountant.state_dict()
    with pytest.raises(InputError, match=message):
        accountant.step(**options)
    assert accountant.state_dict() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (SAMPLE.read_text()[:-20], "not valid JSON"),
        ("[" * 100_000, "nested more than"),
        (" " * 10_000_001, "limit of 10 MB"),
        ("{}", "not the state of a dpcalc.Accountant"),
        (json.dumps(STATE | {"version": 2}), "upgrade dpcalc"),
        (json.dumps(STATE | {"stages": None}), "must be a list"),
        (json.dumps(STATE | {"steps": 3}), "unknown key 'steps'"),
        (json.dumps(STATE | {"adjacency": "add-remove"}), "no valid analysis"),
        (json.dumps(STATE).replace('"group_size": 1,', ""), "lacks the key 'group_size'"),
        (json.dumps(STATE).replace('"sampling": "shuffle",', ""), "lacks `sampling`"),
        (json.dumps(STATE).replace("7.0", "NaN"), "Stage 'pca': `sigma` must be a finite"),
        (json.dumps(STATE)[:-1] + ', "stages": []}', "'stages' appears twice"),
    ],
    ids=range(13),
)
def test_a_bad_state_is_refused(tmp_path, text, message):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(InputError, match=f"state.json.*{re.escape(message)}"):
        Accountant.load(tmp_path / "state.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_state_that_an_editor_saved_opens(tmp_path, encoding):
    (tmp_path / "state.json").write_text(SAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert Accountant.load(tmp_path / "state.json").state_dict() == STATE


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    sample().save(tmp_path / "state.json")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        Accountant().save(tmp_path / "state.json")
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [STATE]


@pytest.mark.parametrize("version", [1.0, "1"])
def test_a_version_that_another_program_rewrote_opens(version):
    accountant = Accountant()
    accountant.load_state_dict(STATE | {"version": version})
    assert accountant.state_dict() == STATE
