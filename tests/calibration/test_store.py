import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dpcalc.calibration.results import Curves, Metrics
from dpcalc.calibration.store import Study
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import InputError

SAVED = Path(__file__).with_name("study-format-1")
RECORD = TrialRecord(
    trial=Trial(steps=2, batch_size=8, lr=0.1, seed=3, mechanism="dp-sgd", sigma=1.5, clip="auto"),
    steps_taken=2,
    clip=1 / 3,
    metrics=Metrics(val_score=1.0, val_accuracy=1.0, test_loss=0.1 + 0.2, snr_db=math.inf),
    curves=Curves(
        epochs=(1.0,),
        train_score=(0.5,),
        val_score=(1.0,),
        train_accuracy=(0.5,),
        val_accuracy=(1.0,),
        train_loss=(2.0,),
        val_loss=(0.0,),
    ),
    confusion=((1, 0), (2, 3)),
    feature_maps=(((0.5, -1.0), (2.0, 0.0)),),
)


def test_a_record_comes_back_exactly_and_only_for_its_trial_and_fingerprint(tmp_path):
    Study(tmp_path / "new" / "study").keep(RECORD, "data")
    study = Study(tmp_path / "new" / "study")
    assert study.find(RECORD.trial, "data") == RECORD
    assert study.find(RECORD.trial, "other data") is None
    assert study.find(replace(RECORD.trial, lr=0.2), "data") is None


def test_a_study_in_format_1_opens(tmp_path):
    study = Study(shutil.copytree(SAVED, tmp_path / "study"))
    assert study.find(RECORD.trial, "data") == RECORD
    study.publish({"results.csv": "newer"})
    assert (study.folder / "results.csv").read_text() == "newer"


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "tri', b"[]", b'{"format": 1}', b"\xff\xfe\x00"])
def test_a_damaged_trial_counts_as_missing(tmp_path, damage):
    study = Study(tmp_path)
    study.keep(RECORD, "data")
    next((tmp_path / "trials").iterdir()).write_bytes(damage)
    assert study.find(RECORD.trial, "data") is None


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("report.html", "mine", "would be overwritten"),
        ("dpcalc-study.json", "mine", "is not dpcalc's"),
        ("dpcalc-study.json", '{"format": 99}', "later dpcalc"),
        ("trials", "mine", "cannot hold a study"),
    ],
)
def test_nothing_of_the_users_is_overwritten(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        Study(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: text}


def test_a_published_file_that_the_user_edited_is_theirs(tmp_path):
    study = Study(tmp_path)
    for text in ("first", "second"):
        study.publish({"results.csv": text})
    (tmp_path / "results.csv").write_text("second, with my remarks")
    with pytest.raises(InputError, match="would be overwritten"):
        study.publish({"results.csv": "third"})
    assert (tmp_path / "results.csv").read_text() == "second, with my remarks"
