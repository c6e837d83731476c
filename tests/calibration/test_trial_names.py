"""A study finds its trials by name, and a name seeds a trial's noise. So options keep their names."""

import json
from pathlib import Path

import pytest

import dpcalc

SAVED = json.loads(Path(__file__).with_name("trial-names.json").read_text())


@pytest.mark.parametrize("case", SAVED, ids=lambda case: "-".join(case["options"]))
def test_the_trials_have_the_names_of_release_0_1(case, tmp_path, monkeypatch):
    # A model's digest has the last bits of a gradient, which differ between processors.
    monkeypatch.setattr("dpcalc.training.task.fingerprint", lambda *_: "model")
    monkeypatch.setattr("dpcalc.api.calibrate.study_files", lambda _: {})
    dpcalc.calibrate(model="logistic", limit=400, jobs=1, device="cpu", out=tmp_path, **case["options"])
    assert sorted(path.stem for path in (tmp_path / "trials").iterdir()) == case["names"]
