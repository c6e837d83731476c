"""`dpcalc ftrl`: its designs against dense matrices, known figures and jax_privacy's optimiser."""

import json

import numpy as np
import pytest
from scipy.linalg import toeplitz

import dpcalc
from dpcalc.accounting.strategies import banded, blt
from dpcalc.cli.app import main
from dpcalc.runs.toeplitz import sensitivity

SMALL = {"dataset_size": 1030, "batch_size": 100, "steps": 45, "epsilon": 3, "tolerance": 0.01}


def dense_rmse(stage):
    steps = stage["steps"]
    column = stage.get("coefficients", [1])
    if "buffer_decays" in stage:
        powers = np.power.outer(stage["buffer_decays"], np.arange(steps - 1))
        column = [1, *(stage["output_scales"] @ powers)]
    matrix = np.tril(toeplitz(np.append(column, np.zeros(steps))[:steps]))
    return stage["sigma"] * np.linalg.norm(np.linalg.inv(matrix).cumsum(axis=0)) / steps**0.5


def test_each_row_has_the_error_of_its_dense_matrix_and_just_meets_the_budget():
    rows = dpcalc.ftrl(**SMALL).rows
    assert len({(row.strategy, row.sampling) for row in rows}) == 5
    for row in rows:
        assert row.rmse == pytest.approx(dense_rmse(row.stage), rel=1e-9)
        assert 2.9 < dpcalc.epsilon([row.stage], tolerance=0.01).epsilon == row.epsilon <= 3
    assert (rows[-1].stage["min_separation"], rows[-1].stage["participations"]) == (10, 5)


@pytest.mark.parametrize(("epsilon", "errors"), [(1, [58.3, 55.8, 528, 75.4]), (8, [20.4, 11.2, 84.9, 12.1])])
def test_errors_found_with_a_separate_optimiser(epsilon, errors):
    result = dpcalc.ftrl(dataset_size=50_000, batch_size=500, steps=2000, epsilon=epsilon, strategy="banded")
    assert [row.rmse for row in result.rows] == pytest.approx(errors, rel=4e-3)


# The errors at a sensitivity of 1 are those of jax_privacy 2.0.0, in double precision.
@pytest.mark.parametrize(
    ("steps", "bands", "theirs"),
    [(2000, 16, 8.534628365), (2000, 100, 4.518353931), (10_000, 64, 9.852662665)],
)
def test_banded_is_as_good_as_jax_privacy(steps, bands, theirs):
    column = banded.design(steps, bands)
    assert banded.error(column, steps) * np.linalg.norm(column) == pytest.approx(theirs, rel=1e-9)


@pytest.mark.parametrize(("order", "theirs"), [((2000, 100, 20), 21.379725), ((1280, 300, 4), 6.858458)])
def test_a_blt_is_as_good_as_jax_privacy(order, theirs):
    found, steps = blt.design(*order, 4), order[0]
    norm, attained = sensitivity(found, *order)
    assert attained
    assert banded.error(blt.coefficients(found, steps), steps) * norm <= theirs * (1 + 1e-6)


@pytest.mark.parametrize("bands", [2, 30, 500])
def test_no_small_change_improves_a_long_design(bands):
    def cost(column):
        return banded.error(tuple(column), 100_000) * np.linalg.norm(column)

    column = np.array(banded.design(100_000, bands))
    for change in np.eye(bands)[0], np.linspace(0, 1, bands):
        assert min(cost(column + 1e-4 * change), cost(column - 1e-4 * change)) > cost(column) * (1 - 1e-7)


@pytest.mark.parametrize(
    "run", [{"steps": 1}, {"batch_size": 1030}, {"steps": 7}, {"steps": None, "epochs": 1}, {"epsilon": 1e5}]
)
def test_corners_meet_the_budget(run):
    options = SMALL | run
    for row in dpcalc.ftrl(**options).rows:
        assert dpcalc.epsilon([row.stage], tolerance=0.01).epsilon <= options["epsilon"]


def test_memory_keeps_to_its_limits():
    rows = dpcalc.ftrl(**SMALL, max_bands=3, max_buffers=1, sampling="fixed-order").rows
    assert [(row.strategy, row.memory) for row in rows[2:]] == [("banded", 2), ("blt", 1)]


def test_the_file_is_a_stage_that_a_plan_can_read(tmp_path, capsys):
    path = tmp_path / "noise.json"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    assert main(["ftrl", *flags, "--strategy", "blt", "--out", str(path)]) == 0
    assert capsys.readouterr().out.startswith("blt noise")
    saved = json.loads(path.read_text())
    stage = {key: {"file": str(path), "key": f"stage.{key}"} for key in saved["stage"]}
    assert "C y = z" in saved["convention"]
    assert dpcalc.check({"budget": {"epsilon": 3, "delta": 1e-5}, "stage": [stage]}).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "cyclic", "strategy": "blt"}, "last band"),
        ({"steps": None, "epochs": 10**6}, "fewer epochs"),
        ({"epsilon": None}, "Give a target"),
        ({"batch_size": 2000}, "swapped"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.ftrl(**SMALL | options)
