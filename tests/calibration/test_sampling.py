"""A calibration's epsilons, commands and plans are those of the batches and the noise that it trains with."""

import math
import shlex

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.stats import norm

import dpcalc
from dpcalc.training import batches

SMALL = {
    "model": "logistic",
    "limit": 300,
    "batch_size": 32,
    "epochs": 3,
    "lr": 1,
    "jobs": 1,
    "device": "cpu",
}
JOBS = [
    *({"sampling": name} for name in ("shuffle", "fixed", "truncated", "balls-in-bins")),
    {"sampling": "truncated", "max_batch_size": 55},
    {"sampling": "shuffle", "group_size": 2},
    {"sampling": "balls-in-bins", "pca": 10, "target_epochs": 12, "target_size": 1000},
    {"mechanism": "dp-ftrl"},
    {"mechanism": "dp-ftrl", "pca": 10, "group_size": 2, "target_epochs": 12},
    {"mechanism": "dp-ftrl", "sampling": "cyclic", "target_size": 5000},
]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: "-".join(map(str, job.values())))
@pytest.mark.usefixtures("any_score_will_do")
def test_the_plan_and_the_command_spend_what_the_row_says(job, tmp_path):
    plan = tmp_path / "privacy.toml"
    result = dpcalc.calibrate(**SMALL, **job, epsilon=4, sigmas=[0], write_plan=plan)
    pick = result.recommended
    assert pick.sampling == result.sampling == job.get("sampling", "fixed-order")
    assert 3.99 < pick.epsilon <= 4
    checked = dpcalc.check(plan)
    assert checked.passed
    assert (checked.epsilon, checked.adjacency) == (pytest.approx(pick.epsilon, rel=1e-3), result.adjacency)
    _, command, *words = shlex.split(result.command)
    assert (command == "check") == ("pca" in job or "mechanism" in job) == bool(result.plan)
    if command == "epsilon":
        flags = {
            flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)
        }
        assert dpcalc.epsilon(**flags).epsilon == pytest.approx(pick.epsilon, rel=1e-3)


@pytest.mark.parametrize("job", [{"sampling": "shuffle"}, {"mechanism": "dp-ftrl"}])
def test_epsilon_is_that_of_the_batches_that_were_drawn(job, monkeypatch):
    real, seen = batches.batches_of, {}

    def watched(trial, size, random):
        for batch in real(trial, size, random):
            seen.setdefault(trial, []).append(np.bincount(batch, minlength=size))
            yield batch

    monkeypatch.setattr(batches, "batches_of", watched)
    result = dpcalc.calibrate(**SMALL, **job, sigmas=[3])
    ((trial, joins),) = ((trial, np.array(joins)) for trial, joins in seen.items() if trial.sigma)
    column = np.eye(len(joins))[0]
    if trial.column:
        column[1:] = np.power.outer(trial.column.decays, np.arange(len(joins) - 1)).T @ trial.column.scales
    mu = np.linalg.norm(toeplitz(column, np.zeros(len(joins))) @ joins, axis=0).max() / 3
    epsilon = result.rows[1].epsilon
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert joins.sum(axis=0).max() == 3
    assert 0.6 * result.delta < delta <= result.delta


def test_a_comparison_has_a_row_for_each_pair_that_suits_and_resumes(tmp_path):
    options = {
        "mechanism": "dp-sgd,dp-ftrl",
        "sampling": "poisson,shuffle,cyclic,fixed-order",
        "out": tmp_path,
    }
    result = dpcalc.calibrate(**SMALL, **options, epsilon=4, sigmas=[0])
    assert [row.series for row in result.rows] == [
        "baseline",
        "dp-sgd, poisson",
        "dp-sgd, shuffle",
        "dp-ftrl, cyclic",
        "dp-ftrl, fixed-order",
    ]
    assert result.trials_epsilon > 4
    saved = {path: path.stat().st_mtime_ns for path in (tmp_path / "trials").iterdir()}
    assert dpcalc.calibrate(**SMALL, **options, epsilon=4, sigmas=[0]) == result
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "trials").iterdir()} == saved


@pytest.mark.parametrize("sampling", ["shuffle", "balls-in-bins"])
def test_until_spent_ends_with_an_epoch_that_is_paid_for_whole(sampling):
    result = dpcalc.calibrate(**SMALL, sampling=sampling, sigmas=[3], epsilon=3, until_spent=True)
    job = {"dataset_size": result.train_size, "batch_size": 32, "sigma": 3, "sampling": sampling}
    spent = [dpcalc.epsilon(**job, steps=result.rows[1].steps + more).epsilon for more in (0, 1)]
    assert spent[0] <= 3 < spent[1]


def test_a_person_gets_no_epsilon_from_a_sampler_without_a_bound_for_groups(tmp_path):
    table = tmp_path / "visits.csv"
    table.write_text(
        "patient,x,label\n" + "".join(f"p{n // 3},{n % 2 + n % 7 / 9},{n % 2}\n" for n in range(300))
    )
    alone = dpcalc.calibrate(table, **SMALL, sigmas=[2], sampling="fixed")
    assert alone.person_examples is None
    assert any("no proven bound for a group" in note for note in alone.notes)
    both = dpcalc.calibrate(table, **SMALL, sigmas=[2], sampling="fixed,shuffle")
    assert [row.person_epsilon is None for row in both.rows] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mechanism": "dp-ftrl", "sampling": "shuffle"}, "no analysis with `sampling` shuffle"),
        ({"sampling": "cyclic", "epsilon": 1}, "needs `mechanism` dp-ftrl"),
        ({"mechanism": "dp-ftrl", "sampling": "cyclic"}, "needs `epsilon`"),
        ({"mechanism": "dp-ftrl", "federated": True}, "draw Poisson batches"),
        ({"sampling": "shuffle", "federated": True}, "draw Poisson batches"),
        ({"sampling": "fixed", "group_size": 2}, "no proven bound"),
        ({"mechanism": "dp-ftrl", "sampling": "cyclic", "epsilon": 1, "group_size": 2}, "no proven bound"),
        ({"mechanism": "dp-ftrl", "target_epochs": 1e6}, "Use fewer epochs"),
        ({"max_batch_size": 40}, "needs `sampling` truncated"),
        ({"sampling": "truncated", "max_batch_size": 20}, "below the expected batch"),
    ],
)
def test_what_has_no_analysis_is_refused_before_it_trains(options, message, monkeypatch):
    monkeypatch.setattr(batches, "batches_of", None)
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.calibrate(**SMALL, **options)
