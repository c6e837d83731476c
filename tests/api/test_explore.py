import json
import math
import random
from dataclasses import fields

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import dpcalc
from dpcalc.accounting import bounds
from dpcalc.cli.app import main
from dpcalc.report.explore import fixed_facts
from dpcalc.report.views import report_of
from dpcalc.results.explore import ExploreRow
from dpcalc.runs.samplers import SAMPLERS

DATA = {"dataset_size": 20_000, "epochs": 2}


def gaussian_mu(epsilon, delta):
    def excess(mu):
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu) - delta

    return brentq(excess, 0.01, 10)


def test_a_row_has_the_keys_of_epsilon_and_of_a_solver():
    wanted = {field.name for kind in (dpcalc.EpsilonResult, dpcalc.SolvedResult) for field in fields(kind)}
    assert wanted - {field.name for field in fields(ExploreRow)} == {"solved"}


@pytest.mark.parametrize("seed", range(3))
def test_every_sigma_meets_its_target_when_fed_back_and_is_the_least(seed):
    draw = random.Random(seed)
    batches, budgets = draw.sample(range(200, 3000), 5), [round(draw.uniform(0.5, 4), 2) for _ in range(5)]
    for row in dpcalc.explore(**DATA, batch_size=batches, epsilon=budgets).rows:
        run = DATA | {"batch_size": row.varied["batch_size"]}
        assert dpcalc.epsilon(**run, sigma=row.sigma).epsilon == row.epsilon <= row.varied["epsilon"]
        assert row.epsilon > row.target_value * (1 - 1e-3)
        assert row.noise_on_mean == row.sigma / row.batch_size


@pytest.mark.parametrize(
    ("grid", "most"),
    [
        ({"batch_size": [900, 500, 2000, 700, 1400, 1100], "epochs": 2}, 2.9),
        ({"batch_size": 500, "sigma": [1.5, 1, 2, 1.2, 1.8, 1.1]}, 4.5),
        ({"epochs": 2, "sigma": [1.5, 1, 2, 1.2, 1.8, 1.1]}, 5.5),
    ],
)
def test_neighbours_save_most_of_the_search(monkeypatch, grid, most):
    calls, estimate, epsilon = [], bounds.estimate, bounds.epsilon

    def counted(run, *others, attack=True):
        if attack and run.trainings[0].q < 1:  # The others have a closed form.
            calls.append(run)
        return epsilon(run, *others, attack=attack)

    monkeypatch.setattr(bounds, "estimate", lambda *run: calls.append(run) or estimate(*run))
    monkeypatch.setattr(bounds, "epsilon", counted)
    rows = dpcalc.explore(dataset_size=20_000, epsilon="1:3:0.2", **grid).rows
    assert len(calls) < most * len(rows)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("epochs", {"batch_size": 400}),
        ("epochs", {"batch_size": 4000, "sampling": "fixed"}),
        ("batch_size", {"steps": 300}),
        ("batch_size", {"epochs": 20}),
    ],
)
def test_a_count_is_the_single_commands_where_one_more_changes_next_to_nothing(solver, options):
    grid = dpcalc.explore(dataset_size=200_000, sigma="2:2.3:0.1", epsilon="2:2.6:0.2", **options)
    for row in grid.rows:
        alone = getattr(dpcalc, solver)(dataset_size=200_000, **row.varied, **options)
        assert (row.steps, row.batch_size, row.epsilon) == (alone.steps, alone.batch_size, alone.epsilon)


def test_shuffled_cells_match_the_closed_form():
    for row in dpcalc.explore(
        q=0.1, sampling="shuffle", epochs=[1, 9], epsilon=[1, 2], delta=[1e-5, 1e-7]
    ).rows:
        exact = math.sqrt(row.epochs) / gaussian_mu(row.target_value, row.delta)
        assert exact <= row.sigma <= exact * 1.001


def test_the_noise_ratio_is_against_full_batches():
    grid = dpcalc.explore(**DATA, batch_size=[100, 5000, 20_000], epsilon=1)
    for row in grid.rows:
        floor = 1 / (20_000 * gaussian_mu(1, row.delta))
        assert row.noise_ratio == pytest.approx(row.noise_on_mean / math.sqrt(row.steps) / floor, rel=1e-3)
    assert [row.batch_is_enough for row in grid.rows] == [False, False, True]


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("epsilon", {"batch_size": 500, "epochs": 2}),
        ("epochs", {"batch_size": 500, "epsilon": 2}),
        ("batch_size", {"epochs": 2, "mu": 0.3}),
    ],
)
def test_the_one_left_out_is_solved(solver, options):
    grid = dpcalc.explore(dataset_size=20_000, sigma=[1.5, 2], **options)
    assert grid.solved == solver
    for row in grid.rows:
        alone = getattr(dpcalc, solver)(dataset_size=20_000, sigma=row.varied["sigma"], **options)
        assert (getattr(row, solver), row.epsilon) == (getattr(alone, solver), alone.epsilon)


@pytest.mark.parametrize("extra", [{}, {"tuning_trials": 5}])
def test_every_sampler_and_tuning_is_taken(extra):
    run = {"dataset_size": 2000, "batch_size": 200, "epochs": 1, **extra}
    grid = dpcalc.explore(**run, sampling=list(SAMPLERS), max_batch_size="auto", epsilon=3)
    assert [row.sampling for row in grid.rows] == list(SAMPLERS)
    for row in grid.rows:
        fed = dpcalc.epsilon(**run, sampling=row.sampling, max_batch_size=row.max_batch_size, sigma=row.sigma)
        assert fed.epsilon == row.epsilon <= 3


def test_a_stage_can_have_lists_beside_its_coefficients():
    stage = {"mechanism": "dp-ftrl", "coefficients": [1, 0.5], "steps": 100, "min_separation": 10}
    grid = dpcalc.explore(iter([stage | {"participations": [1, 4]}]), epsilon=[1, 2])
    assert grid.axes == {"participations": (1, 4), "epsilon": (1, 2)}
    for row in grid.rows:
        exact = math.sqrt(1.25 * row.varied["participations"]) / gaussian_mu(row.target_value, 1e-5)
        assert exact <= row.sigma <= exact * 1.001


def test_a_cell_without_an_answer_spoils_nothing():
    rows = dpcalc.explore(dataset_size=1000, batch_size=[10, 5000], sigma=[0.3, 2], epsilon=1).rows
    assert [row.error is None for row in rows] == [False, True, False, False]
    assert "out of reach" in rows[0].error
    assert (rows[0].epsilon, rows[0].epochs, rows[0].sigma, rows[0].target_value) == (None, None, 0.3, 1)
    assert rows[1].epochs == dpcalc.epochs(dataset_size=1000, batch_size=10, sigma=2, epsilon=1).epochs


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("sigma", "1:1.3:0.1", (1, 1.1, 1.2, 1.3)),
        ("sigma", "1:3,8,1", (1, 2, 3, 8)),
        ("sigma", np.array([1, 2.5]), (1, 2.5)),
        ("steps", "1k:5k:x2", (1000, 2000, 4000)),
        ("steps", "2:7:x1.5", (2, 3, 4, 7)),
        ("steps", range(1, 3), (1, 2)),
    ],
)
def test_lists_and_ranges(name, typed, values):
    assert dpcalc.explore(**{"q": 1, "sigma": 1, "steps": 1, name: typed}).axes == {name: values}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sigma": "3:1"}, "does not rise"),
        ({"sigma": "1:3:0"}, "does not rise"),
        ({"sigma": "0:3:x2"}, "does not rise"),
        ({"sigma": "1:"}, "must be a number"),
        ({"steps": "1:1e12"}, "over 10,000 values"),
        ({"steps": "1:200", "sigma": "1:200"}, "40,000 cells"),
        ({"epsilon": [1, 2]}, "Leave out the one to solve for"),
        ({"sigma": None}, "only one can be solved"),
        ({"q": None, "batch_size": [1, 2]}, "needs `dataset_size`"),
        ({"sampling": "poisson,shuffle", "plot": "grid.png"}, "needs numbers"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(options, cause):
    with pytest.raises(dpcalc.InputError, match=cause):
        dpcalc.explore(**{"q": 0.1, "sigma": 1, "steps": 10} | options)


def test_a_list_for_one_run_points_here():
    for function, listed in [
        (dpcalc.epsilon, {"noise_multiplier": [1, 2]}),
        (dpcalc.sigma, {"epsilon": "1:3"}),
    ]:
        with pytest.raises(dpcalc.InputError, match="dpcalc explore"):
            function(q=0.01, steps=10, **listed)
    with pytest.raises(dpcalc.InputError) as caught:
        dpcalc.epsilon(q=0.01, sigma=1, steps="60,000")
    assert "explore" not in str(caught.value)


def test_progress_counts_every_cell():
    told = []
    dpcalc.explore(q=1, steps=1, sigma="1:3", progress=lambda *counts: told.append(counts))
    assert told == [(1, 3), (2, 3), (3, 3)]


def test_the_command_prints_one_grid_in_every_format(capsys, tmp_path):
    words = ["explore", "--dataset-size=20k", "--epochs=2", "--batch-size=500,2000,30000", "--epsilon=1,3"]
    assert main([*words, "--json", "--plot", str(tmp_path / "grid.svg")]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert "Noise on the mean gradient" in (tmp_path / "grid.svg").read_text()
    assert main(words) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["2,000", str(rows[2]["sigma"]), str(rows[3]["sigma"])] in lines
    assert ["30,000", "no", "answer", "no", "answer"] in lines
    assert main([*words, "--format=csv"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(rows)


def test_cells_that_share_a_reason_give_it_once_and_with_flags(capsys):
    main(["explore", "--dataset-size", "50", "--batch-size", "5,60", "--epochs", "1:3", "--sigma", "2"])
    shown = " ".join(capsys.readouterr().out.split())
    assert shown.count("is above") == 1
    assert "and 2 more cells: --batch-size 60 is above --dataset-size 50" in shown


def test_stages_of_one_name_keep_their_own_axes():
    stage = {"name": "pca", "mechanism": "gaussian"}
    grid = dpcalc.explore([stage | {"sigma": [3, 6]}, stage | {"sigma": [4, 8]}])
    assert grid.axes == {"Stage 1 sigma": (3, 6), "Stage 2 sigma": (4, 8)}
    for row in grid.rows:
        mu = math.hypot(*(1 / sigma for sigma in row.varied.values()))
        assert gaussian_mu(row.epsilon, 1e-5) == pytest.approx(mu)


def test_a_stages_name_is_shown_as_it_was_written():
    stages = [{"name": "PCA_<i>", "mechanism": "gaussian", "sigma": [3, 6]}, {"mechanism": "zcdp", "rho": 1}]
    html = dpcalc.explore(stages)._repr_html_()
    assert html.count("PCA_&lt;i&gt;") == 2
    assert "<i>" not in html


def test_a_laplace_stage_is_solved_for_its_scale():
    grid = dpcalc.explore([{"mechanism": "laplace"}], epsilon=[1, 2], delta=0)
    assert [row.scale for row in grid.rows] == [1, 0.5]
    assert report_of(grid).headline == "Least scale, by epsilon"
    assert grid.plot().axes[0].get_title("left") == "Least scale"
    assert "Run" not in fixed_facts(grid)


def test_what_differs_between_cells_is_no_fixed_fact():
    assert fixed_facts(dpcalc.explore(q=0.1, sigma=[1, 2], epsilon=1))["Run"] == "q 0.1"
    stage = {"q": 0.1, "sigma": 2, "epochs": 1}
    grid = dpcalc.explore([stage, stage | {"sampling": ["poisson", "shuffle"]}])
    assert "Sampling" not in fixed_facts(grid)


def test_the_ratio_is_explained_without_a_dataset_size():
    grid = dpcalc.explore(q=[0.1, 1], steps=5, epsilon=1)
    assert "A star marks" in grid._repr_html_()
