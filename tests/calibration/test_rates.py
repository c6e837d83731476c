"""The search, on made-up trainings whose best rate is known."""

import math

import pytest

from dpcalc.calibration.jobs import Candidate, Job
from dpcalc.calibration.rates import tuned
from dpcalc.calibration.results import Curves, Metrics
from dpcalc.calibration.scores import METRICS
from dpcalc.calibration.trials import Trial, TrialRecord


def search(score, metric="r2", seeds=1, loss=lambda trial: 1, sigmas=(2,)):
    """The rates found, and the rounds of trials. A score of None is a divergence."""
    records, rounds = {}, []

    def train(trials, _):
        rounds.append([trial for trial in trials if trial not in records])
        for trial in trials:
            records[trial] = TrialRecord(
                trial=trial,
                steps_taken=1,
                diverged=score(trial) is None,
                metrics=Metrics(val_score=score(trial), val_error=0.01),
                curves=Curves(val_loss=(loss(trial),)),
            )
        return records

    trials = [
        Trial(steps=500, batch_size=64, lr=0, mechanism="dp-sgd", sigma=each, clip=1) for each in sigmas
    ]
    jobs = [Job(trial=trial, sizes=(1000,), delta=1e-5) for trial in trials]
    found = tuned([Candidate(tried=job, planned=job) for job in jobs], range(seeds), METRICS[metric], train)
    return [each.trial.lr for each in found], rounds


@pytest.mark.parametrize("best", [1e-4, 0.003, 0.07, 0.3, 2, 500])
@pytest.mark.parametrize(("metric", "sign"), [("r2", -1), ("loss", 1)])
def test_it_finds_a_peak_however_far_from_its_guess(best, metric, sign):
    (rate,), _ = search(lambda trial: sign * abs(math.log(trial.lr / best)), metric)
    assert best / 1.2 < rate < best * 1.2


def test_it_backs_away_from_rates_that_diverge():
    (rate,), _ = search(lambda trial: math.log(trial.lr) if trial.lr < 0.002 else None)
    assert 0.002 / 1.42 < rate < 0.002


def test_the_loss_settles_a_tie():
    (rate,), rounds = search(lambda _: 0.9, loss=lambda trial: abs(math.log(trial.lr / 1.6)))
    assert rate == 1.6
    assert sum(map(len, rounds)) <= 8


def test_it_ends_where_no_rate_is_best():
    assert len(search(lambda _: None)[1]) < 10


def test_all_levels_share_the_rounds():
    rates, rounds = search(lambda trial: -abs(math.log(trial.lr * trial.sigma / 0.8)), sigmas=(1, 2, 4, 8))
    assert rates == [0.8, 0.4, 0.2, 0.1]
    assert len(rounds[0]) == 12
    assert len(list(filter(None, rounds))) <= 4


def test_further_seeds_overrule_a_lucky_first():
    def score(trial):
        return -abs(math.log(trial.lr / 0.4)) + (trial.seed == 0 and trial.lr == 0.2) * 0.8

    assert search(score)[0] == [0.2]
    assert search(score, seeds=3)[0] == [0.4]
