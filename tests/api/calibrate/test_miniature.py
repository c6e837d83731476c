"""Trials that stand for a longer job."""

import math
import re

import numpy as np
import pytest
import torch
from torch import nn

import dpcalc
from dpcalc.calibration.lengths import outlines
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.settings import describe_sweep
from dpcalc.calibration.trials import Trial
from dpcalc.options.calibration import CalibrateOptions
from dpcalc.options.option import read
from dpcalc.training import mechanisms
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.objectives import Classification
from dpcalc.training.streams import Streams


def planned_trial(size=10_000, **options):
    settings = describe_sweep(read(CalibrateOptions, {"sigmas": 2, "batch_size": 100} | options))
    planner = Planner(settings=settings)
    return planner.sweep(outlines(settings, (size,))).candidates[1].trial


def quick(**options):
    return dpcalc.calibrate(
        **{"model": "logistic", "batch_size": 80, "device": "cpu", "jobs": 1, "lr": 0.4} | options
    )


@pytest.mark.parametrize(
    ("options", "steps", "drawn_batch"),
    [
        ({"epochs": 3}, 300, None),
        ({"epochs": 3, "target_epochs": 30}, 3000, 10),
        ({"epochs": 3, "target_epochs": 12}, 1200, 25),
        ({"epochs": 3, "target_size": 20_000}, 600, 50),
        ({"epochs": 3, "target_epochs": 300}, 3000, 10),
        ({"epochs": 3, "target_epochs": 2}, 200, None),
        ({"epochs": 3, "target_epochs": 30, "batch_size": 8}, 7500, 4),
        ({"epochs": 3, "target_epochs": 30, "batch_size": 2}, 15_000, None),
        ({"target_epochs": 20}, 2000, 25),
        ({"target_epochs": 300}, 30_000, 10),
        ({"steps": 70, "target_epochs": 30}, 70, None),
        ({"size": 2100, "target_size": "2M", "batch_size": 4096}, 500, 410),
        ({"size": 2100, "target_size": "2M", "batch_size": 4096, "epochs": 1}, 10, 410),
        ({"size": 2100, "target_size": "2M", "batch_size": 4096, "steps": 7}, 7, 2100),
        ({"size": 100, "target_size": "2M", "batch_size": 4096, "target_epochs": 0.1}, 49, 100),
    ],
)
def test_a_trial_takes_as_many_of_the_jobs_steps_as_its_work_allows(options, steps, drawn_batch):
    trial = planned_trial(**options)
    assert (trial.steps, trial.drawn_batch, trial.sigma) == (steps, drawn_batch, 2)


def test_the_learning_rate_falls_over_the_jobs_own_steps():
    job = {"epochs": 3, "target_epochs": 6, "target_size": 20_000, "lr_decay": 0.5}
    assert planned_trial(**job).decay_steps == 1200
    assert planned_trial(**job, decay_epochs=2).decay_steps == 400


def test_a_row_is_the_planned_job_and_trials_epsilon_is_what_ran(monkeypatch):
    batches, noises = [], []
    compute = mechanisms.DpSgd.compute

    def watched(self, *parts):
        batches.extend(sum(part.drawn.sum(dim=1) for part in parts).tolist())
        compute(self)
        noises.append(float(self.flat.std()))
        compute(self, *parts)

    monkeypatch.setattr(mechanisms.DpSgd, "compute", watched)
    result = quick(sigmas=4, clip=2, epochs=5, target_epochs=20)
    row, size = result.rows[1], result.train_size
    job = dpcalc.epsilon(dataset_size=size, batch_size=80, sigma=4, epochs=20)
    assert (row.sigma, row.batch_size, row.q, row.steps, row.epsilon) == (
        4,
        80,
        job.q,
        job.steps,
        job.epsilon,
    )
    assert len(batches) == row.trial_steps == job.steps == 315
    assert np.mean(batches) == pytest.approx(21, rel=0.03)
    assert np.mean(noises) == pytest.approx(4 * 2 / 80, rel=0.01)
    ran = dpcalc.epsilon(dataset_size=size, batch_size=21, sigma=4 * 21 / 80, steps=315)
    assert result.trials_epsilon == pytest.approx(ran.epsilon, rel=0.01)
    assert any("21 for 80" in note for note in result.notes)
    assert not any("takes only" in note for note in result.notes)


@pytest.mark.parametrize("lr", ["auto", 1])
def test_a_miniatures_baseline_is_the_jobs(lr):
    short, whole = (quick(sigmas=2, lr=lr, target_epochs=4, epochs=epochs) for epochs in (1, 4))
    assert short.rows[0] == whole.rows[0]
    assert not any("clips nothing" in note for note in short.notes)


def test_a_miniature_that_clips_nothing_gets_a_warning():
    result = quick(mechanism="gradients", sigmas=0.01, lr=1, target_epochs=4, epochs=1)
    assert any("clips nothing" in note for note in result.notes)


def test_a_batch_above_the_proxy_has_the_jobs_noise_and_epsilon(monkeypatch):
    noises = []
    compute = mechanisms.DpSgd.compute

    def watched(self, *parts):
        compute(self)
        noises.append(float(self.flat.std()))
        compute(self, *parts)

    monkeypatch.setattr(mechanisms.DpSgd, "compute", watched)
    result = quick(limit=400, target_size="2M", batch_size=4096, target_epochs=0.1, sigmas=3, lr=1)
    job = dpcalc.epsilon(dataset_size="2M", batch_size=4096, sigma=3, epochs=0.1)
    row = result.rows[1]
    assert (row.batch_size, row.q, row.trial_steps, row.epsilon) == (4096, job.q, job.steps, job.epsilon)
    assert np.mean(noises) == pytest.approx(3 / 4096, rel=0.02)
    assert min(each.val_score for each in result.rows) > 0.8


def test_less_noise_than_the_accountant_takes_has_no_finite_epsilon():
    result = quick(sigmas=0.3, epochs=0.2, target_epochs=2)
    assert result.trials_epsilon == math.inf > result.rows[1].epsilon


@pytest.mark.parametrize("mechanism", ["input", "hidden", "weights", "gradients", "labels"])
def test_noise_that_no_batch_divides_keeps_its_sigma(mechanism):
    trial = planned_trial(mechanism=mechanism, epochs=3, target_epochs=30).as_run()
    assert (trial.batch_size, trial.sigma) == (10, 2)


def test_a_trial_that_falls_short_says_how_many_epochs_would_do():
    def shortfall(**length):
        notes = quick(sigmas=1, target_epochs=20, **length).notes
        return [re.search(r"`epochs` (\d+)", note)[1] for note in notes if "takes only" in note]

    assert shortfall(epochs=1) == shortfall(steps=5) == ["2"]
    assert shortfall(epochs=2) == []


def test_a_miniature_ends_on_the_mean_of_one_whole_batchs_steps():
    x, y = torch.randn(50, 2), torch.randint(2, (50,))

    def path(**batch):
        model, weights = nn.Linear(2, 2, bias=False), []
        nn.init.zeros_(model.weight)

        def watch(_):
            weights.append(model.weight.detach().clone())
            return True

        train(
            Learner(model, Classification(2)),
            x,
            y,
            [Member(Trial(steps=9, lr=0.5, **batch), Streams())],
            keep_going=watch,
        )
        return torch.stack(weights)

    plain, miniature = path(batch_size=5), path(batch_size=20, drawn_batch=5)
    assert torch.equal(miniature[:-1], plain[:-1])
    assert torch.allclose(miniature[-1], plain[-4:].mean(dim=0), atol=1e-6)


def test_a_miniature_picks_the_learning_rate_of_the_whole_job_where_a_cut_job_does_not():
    def picked(**length):
        result = quick(sigmas=0, epsilon=2, lr=[0.3, 3], target_epochs=40, batch_size=100, **length)
        return result.rows[result.recommended.row].lr

    assert picked(epochs=4) == picked(epochs=40) == 0.3
    assert picked(steps=51) == 3
