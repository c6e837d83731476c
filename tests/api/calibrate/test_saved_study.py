import errno
import json
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dpcalc
from dpcalc.cli.app import main

QUICK = {"model": "logistic", "sigmas": [2], "select": "max-snr", "jobs": 1, "batch_size": 8, "lr": 0.4}


def everything_in(folder):
    return " ".join(f"{path.name} {path.read_text()}" for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "options",
    [
        {"group": "patient", "epochs": 1},
        {"federated": True, "partition": "column:patient", "rounds": 1, "per_client": True, "select": None},
    ],
)
def test_a_study_names_no_person_and_no_rare_class(tmp_path, options):
    rows = np.arange(160)
    table = pd.DataFrame(
        {
            "dose": np.sin(rows),
            "town": np.where(rows == 7, "SECRET town", "city"),
            "patient": [f"SECRET patient {row // 40}" for row in rows],
            "label": np.where(rows % 2, "healthy", "influenza").astype(object),
        }
    )
    table.loc[50, "label"] = "SECRET of one row"
    table.loc[[60, 90, 130], "label"] = "SECRET of three rows"
    table.loc[:19, "label"] = "SECRET of one patient"
    result = dpcalc.calibrate(table, **QUICK | options, out=tmp_path)
    assert "SECRET of one row" in result.classes
    assert any("SECRET of one row" in note for note in result.notes)
    assert "secret" not in everything_in(tmp_path).lower()
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["classes"] == ["healthy", "influenza", "rare class 1", "rare class 2", "rare class 3"]
    if result.federation:
        assert result.federation.rows[0].client == "SECRET patient 0"
        assert [row["client"] for row in saved["federation"]["rows"]] == ["1", "2", "3", "4"]


def test_a_study_names_no_image_and_no_rare_folder(tmp_path):
    for name, count in (("cats", 12), ("dogs", 12), ("SECRET folder", 2)):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(count):
            Image.new("L", (4, 4), number).save(tmp_path / "images" / name / f"SECRET {number}.png")
    dpcalc.calibrate(tmp_path / "images", **QUICK, epochs=1, out=tmp_path / "study")
    saved = everything_in(tmp_path / "study")
    assert "cats" in saved
    assert "secret" not in saved.lower()


@pytest.fixture
def quick_pages(monkeypatch):
    monkeypatch.setattr("dpcalc.report.study.page", lambda result: f"sigma {result.rows[1].sigma}")


def fill_disk_after(writes, monkeypatch):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("writes", range(1, 9))
@pytest.mark.usefixtures("any_score_will_do")
def test_a_full_disk_loses_no_result_and_leaves_nothing_partial_or_stale(
    tmp_path, monkeypatch, quick_pages, writes
):
    options = QUICK | {"limit": 200, "epochs": 1, "out": tmp_path}
    dpcalc.calibrate(**options | {"sigmas": [1]})
    earlier = {path: path.read_text() for path in tmp_path.glob("re*")}
    with monkeypatch.context() as disk:
        fill_disk_after(writes, disk)
        with pytest.raises(dpcalc.InputError, match="No space left") as failure:
            dpcalc.calibrate(**options, write_plan=tmp_path / "privacy.toml")
    left = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert not left.items() & earlier.items()
    assert all(text and path.suffix != ".partial" for path, text in left.items())
    assert (failure.value.result.plan_file is None) == (tmp_path / "privacy.toml" not in left)
    assert failure.value.result.rows == dpcalc.calibrate(**options).rows


@pytest.mark.usefixtures("any_score_will_do")
def test_the_command_shows_the_table_of_a_plan_that_it_cannot_write(tmp_path, monkeypatch, capsys):
    fill_disk_after(0, monkeypatch)
    words = ["calibrate", "--limit", "200", "--epochs", "1", "--epsilon", "3", "--sigmas", "2", "--json"]
    words += ["--lr", "0.4"]
    assert main([*words, "--write-plan", str(tmp_path / "privacy.toml")]) == 2
    printed = capsys.readouterr()
    assert json.loads(printed.out)["recommended"]["epsilon"] <= 3
    assert "No space left" in printed.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [
        {"metrics": []},
        {"metrics": {}},
        {"metrics": {"val_accuracy": 9.5}},
        {"metrics": {"val_accuracy": "0.5"}},
        {"metrics": {"val_accuracy": 0.5, "test_loss": float("nan")}},
        {"curves": {"epochs": [1]}},
        {"curves": None},
        {"confusion": [[1, 2], [3, 4]]},
        {"confusion": [[1], [3, 4]]},
        {"feature_maps": [[["x"]]]},
        {"clip": -1},
        {"diverged": "no"},
        {"trial": 3},
        {"format": None},
    ],
)
def test_an_impossible_trial_gets_one_warning_and_trains_again(tmp_path, quick_pages, damage):
    options = QUICK | {"limit": 200, "epochs": 1, "out": tmp_path}
    usual = dpcalc.calibrate(**options)
    (path,) = tmp_path.glob("trials/dp-sgd*")
    whole = path.read_text()
    path.write_text(json.dumps(json.loads(whole) | damage))
    again = dpcalc.calibrate(**options)
    (warning,) = set(again.notes) - set(usual.notes)
    assert path.name in warning
    assert (again.rows, path.read_text()) == (usual.rows, whole)
