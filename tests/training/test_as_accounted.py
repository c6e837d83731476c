"""Training draws the batches and the noise that are accounted."""

from itertools import islice

import numpy as np
import pytest
import torch
from scipy.linalg import toeplitz
from torch import nn

from dpcalc.calibration.trials import Trial
from dpcalc.runs.toeplitz import Blt
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.objectives import Classification
from dpcalc.training.sampling import batches_of
from dpcalc.training.streams import Streams

STEPS = 7


@pytest.mark.parametrize(
    ("column", "first_column"),
    [
        ((2.0,), [2]),
        ((0.8, 0.5, -0.3), [0.8, 0.5, -0.3]),
        (Blt(decays=(0.9, 0.2), scales=(0.3, 0.4)), [1, *(0.3 * 0.9**j + 0.4 * 0.2**j for j in range(6))]),
    ],
)
@pytest.mark.parametrize("drawn_batch", [None, 2])
def test_the_steps_noise_has_the_accounted_covariance(column, first_column, drawn_batch):
    # Inputs of 0 give no gradient, so the weights move by the noise alone.
    model = nn.Linear(20_000, 2, bias=False)
    x, y = torch.zeros(8, 20_000), torch.arange(8) % 2
    noise = {"mechanism": "dp-ftrl", "sampling": "fixed-order", "column": column, "sigma": 3, "clip": 0.5}
    # A miniature ends on mean weights, so its last steps are left out.
    trial = Trial(steps=STEPS + 2, batch_size=4, drawn_batch=drawn_batch, lr=1, **noise)
    weights = [model.weight.detach().flatten().clone()]

    def keep(steps):
        weights.append(model.weight.detach().flatten().clone())
        return steps < STEPS

    train(
        Learner(model, Classification(2)), x, y, [Member(trial, Streams(trial.identity()))], keep_going=keep
    )
    matrix = toeplitz(np.pad(first_column, (0, STEPS - len(first_column))), np.zeros(STEPS))
    whitened = matrix @ np.diff(weights, axis=0) * 4 / (3 * 0.5)
    assert np.cov(whitened) == pytest.approx(np.eye(STEPS), abs=0.03)


def joins(steps, **sampling):
    """For each step, how often it reads each of 23 records, at a batch size of 5."""
    trial = Trial(steps=steps, batch_size=5, lr=1, **sampling)
    batches = islice(batches_of(trial, 23, np.random.default_rng(0)), steps)
    return np.array([np.bincount(batch, minlength=23) for batch in batches])


def test_balls_in_bins_reads_each_record_once_an_epoch_in_a_fresh_batch():
    epochs = joins(2000, sampling="balls-in-bins").reshape(-1, 5, 23)
    assert (epochs.sum(axis=1) == 1).all()
    assert epochs.mean(axis=0) == pytest.approx(0.2, abs=0.08)
    assert epochs.sum(axis=2).var() == pytest.approx(23 * 0.2 * 0.8, rel=0.1)


def test_a_shuffle_reads_a_record_at_most_once_in_an_epoch_of_whole_batches():
    epochs = joins(2000, sampling="shuffle").reshape(-1, 4, 23)
    assert epochs.sum(axis=1).max() == 1
    assert (epochs.sum(axis=2) == 5).all()
    assert epochs.mean(axis=0) == pytest.approx(5 / 23, abs=0.08)


def test_fixed_batches_have_one_size_and_are_drawn_afresh():
    steps = joins(2000, sampling="fixed")
    assert steps.max() == 1
    assert (steps.sum(axis=1) == 5).all()
    assert (steps[1:] * steps[:-1]).mean() == pytest.approx((5 / 23) ** 2, rel=0.1)


def test_truncated_batches_are_cut_at_the_cap():
    assert set(joins(500, sampling="truncated", max_batch_size=6).sum(axis=1)) == set(range(7))


def test_a_fixed_order_keeps_a_records_steps_apart_and_reads_them_all():
    gaps = [np.diff(np.flatnonzero(record)) for record in joins(100, sampling="fixed-order").T]
    assert set(np.concatenate(gaps)) == {4, 5}
    assert min(map(len, gaps)) >= 20


def test_cyclic_batches_take_one_part_for_each_coefficient_in_turn():
    steps = joins(3000, sampling="cyclic", column=(1.0, 0.5, 0.2))
    numbers, records = np.nonzero(steps)
    assert (numbers % 3 == records % 3).all()
    assert steps.mean() * 3 == pytest.approx(5 / 7, rel=0.02)
