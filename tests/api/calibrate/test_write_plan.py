import json
import tomllib

import numpy as np
import pandas as pd
import pytest

import dpcalc
from dpcalc import rounding
from dpcalc.cli.app import main
from dpcalc.errors import InputError

pytestmark = pytest.mark.usefixtures("any_score_will_do")

QUICK = {"model": "logistic", "limit": 400, "sigmas": [2], "select": "max-snr", "jobs": 1, "lr": 0.4}
FEDERATED = {"federated": True, "rounds": 3, "partition": "dirichlet:0.3"}


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 1},
        {"epochs": 1, "pca": 8, "epsilon": 2, "select": None, "target_epochs": 30, "target_size": 200_000},
        {"epochs": 1, "epsilon": 2, "until_spent": True},
        FEDERATED,
        FEDERATED | {"pca": 8, "epsilon": 3, "select": None, "local_epochs": "7/3", "target_rounds": 50},
        FEDERATED | {"clients": 7, "fraction": 0.3, "rounds": 5, "batch_size": 50, "target_size": 1000},
        FEDERATED | {"per_client": True, "epsilon": 3, "select": None, "sigmas": [0.5]},
        FEDERATED | {"epsilon": 3, "until_spent": True},
        FEDERATED | {"level": "client", "clients": 6, "fraction": 0.5},
    ],
)
def test_the_plan_and_the_command_give_the_recommended_epsilon(tmp_path, capsys, options):
    path = tmp_path / "privacy.toml"
    result = dpcalc.calibrate(**QUICK | options, write_plan=path)
    checked = dpcalc.check(path)
    assert (checked.passed, checked.delta, result.plan_file) == (True, result.delta, str(path))
    assert checked.epsilon == pytest.approx(result.recommended.epsilon, rel=1e-9)
    if "pca" in options:
        assert result.plan == path.read_text()
    else:
        assert main([*result.command.split()[1:], "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["epsilon"] == pytest.approx(checked.epsilon, rel=1e-9)


def test_a_file_is_refused_before_any_work_and_replaced_by_force(tmp_path):
    path = tmp_path / "privacy.toml"
    path.write_text("mine")
    with pytest.raises(InputError, match=r"exists.*`force`"):
        dpcalc.calibrate("missing.csv", write_plan=path)
    assert path.read_text() == "mine"
    dpcalc.calibrate(**QUICK, epochs=1, write_plan=path, force=True)
    assert tomllib.loads(path.read_text())["stage"][0]["sigma"] == 2


def test_it_says_when_there_is_nothing_to_write(tmp_path):
    result = dpcalc.calibrate(**QUICK | {"lr": 1e30}, epochs=1, write_plan=tmp_path / "privacy.toml")
    assert (result.plan_file, list(tmp_path.iterdir())) == (None, [])
    assert result.notes[-1].startswith("Warning: nothing was written to")


def test_a_pick_over_the_budget_does_not_loosen_the_gate(tmp_path):
    path = tmp_path / "privacy.toml"
    result = dpcalc.calibrate(**QUICK, epochs=3, epsilon=0.05, write_plan=path)
    assert result.recommended.sigma == 2
    assert not dpcalc.check(path).passed


def overlapping(**options):
    rows = np.arange(6000)
    table = pd.DataFrame(
        {"speed": np.sin(rows) + 4 * (rows // 3000), "car": rows // 1000 % 2, "label": rows // 3000}
    )
    return dpcalc.calibrate(table, **QUICK | options, window=100, stride=30, epochs=1, batch_size=16)


@pytest.mark.parametrize("options", [{}, {"pca": 4}, {"federated": True, "partition": "column:car"}])
def test_a_row_of_overlapping_windows_can_be_accounted(tmp_path, capsys, options):
    path = tmp_path / "privacy.toml"
    result = overlapping(**options, write_plan=path)
    assert "'group_size = 4' under [budget]" in path.read_text()
    path.write_text(path.read_text().replace("\n[budget]", "\n[budget]\ngroup_size = 4"))
    epsilon = dpcalc.check(path).epsilon
    assert epsilon > 3 * result.recommended.epsilon
    assert f"For one row, the recommended job has epsilon {rounding.up(epsilon, 4)}." in result.notes[-1]
    if "pca" not in options:
        assert main([*result.row_command.split()[1:], "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["epsilon"] == pytest.approx(epsilon, rel=1e-9)


def test_no_group_is_claimed_for_a_row_at_several_clients():
    result = overlapping(federated=True)
    assert (result.row_command, result.recommended.sigma) == (None, 2)
    assert not any("For one row" in note for note in result.notes)
