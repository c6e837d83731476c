"""What the clients and the server really do, seen from inside the local engine."""

from collections import Counter
from dataclasses import asdict, fields
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import dpcalc
from dpcalc.calibration.results import Metrics
from dpcalc.errors import TrainingError
from dpcalc.training import loop, noise, pca
from dpcalc.training.federated import client, local_engine, strategy
from dpcalc.training.federated.weights import Weights, vector_of
from tests.builders import SMALL_FEDERATION


@pytest.fixture
def seen(monkeypatch):
    """Each local training, and each round's weights at the server."""
    seen = SimpleNamespace(trainings=[], means=[])
    aggregate = strategy.StrictFedAvg.aggregate_train

    def train(learner, x, y, members, **how):
        weights = [Weights(each.model) for each in getattr(learner, "members", [learner])]
        befores = [each.read() for each in weights]
        steps = loop.train(learner, x, y, members, **how)
        seen.trainings += [
            SimpleNamespace(
                trial=each.trial, size=len(each.share), steps=steps, before=before, after=own.read()
            )
            for each, own, before in zip(members, weights, befores, strict=True)
        ]
        return steps

    def aggregate_train(self, number, replies):
        arrays, metrics = aggregate(self, number, replies)
        seen.means.append(vector_of(arrays))
        return arrays, metrics

    monkeypatch.setattr(client, "train", train)
    monkeypatch.setattr(strategy.StrictFedAvg, "aggregate_train", aggregate_train)
    return seen


@pytest.mark.parametrize("recipe", [{"model": "cnn-small"}, {"lr_decay": 0.1, "pca": 12}])
def test_one_client_without_noise_is_the_centralized_training(recipe):
    federated = dpcalc.calibrate(**SMALL_FEDERATION | recipe, clients=1)
    shared = {
        name: value
        for name, value in (SMALL_FEDERATION | recipe).items()
        if name not in ("federated", "rounds")
    }
    centralized = dpcalc.calibrate(**shared, steps=federated.rows[0].steps)
    for field in fields(Metrics):
        rows = federated.rows[0], federated.federation.centralized[0], centralized.rows[0]
        assert len({getattr(row, field.name) for row in rows}) == 1
    assert federated.rows[1].epsilon == centralized.rows[1].epsilon


def test_the_aggregate_is_the_mean_weighted_by_size(seen):
    dpcalc.calibrate(**SMALL_FEDERATION, partition="dirichlet:0.3")
    assert len(seen.means) == 6
    for number, mean in enumerate(seen.means):
        own = seen.trainings[3 * number : 3 * number + 3]
        assert len({each.size for each in own}) == 3
        by_hand = sum(each.size * each.after.astype(float) for each in own) / sum(each.size for each in own)
        np.testing.assert_allclose(mean, by_hand, atol=1e-6)
        if number % 3:
            assert all(np.array_equal(each.before, seen.means[number - 1]) for each in own)


@pytest.mark.parametrize(
    "options",
    [
        {"clients": 5, "fraction": 0.4, "rounds": 4, "local_epochs": 1.5, "batch_size": 40},
        {"per_client": True, "epsilon": 3, "sigmas": [0.5], "fraction": 0.7, "rounds": 4},
    ],
)
def test_what_is_accounted_is_what_is_trained(seen, options):
    result = dpcalc.calibrate(**SMALL_FEDERATION | options, partition="dirichlet:0.3")
    steps, rounds = Counter(), Counter()
    for each in seen.trainings:
        if each.trial.sigma:
            key = each.size, each.trial.batch_size / each.size, each.trial.sigma
            steps[key] += each.steps
            rounds[key] += 1
    clients = {(each.dataset_size, each.q, each.sigma): each for each in result.federation.rows}
    assert steps == {key: each.steps for key, each in clients.items()}
    assert rounds == {key: each.rounds for key, each in clients.items()}
    assert len(set(rounds.values())) == 2
    for (_, q, sigma), each in clients.items():
        alone = dpcalc.epsilon(q=q, sigma=sigma, steps=each.steps, delta=result.delta)
        assert each.epsilon == pytest.approx(alone.epsilon, rel=1e-9)
    assert result.rows[1].epsilon == max(each.epsilon for each in clients.values())


def test_at_client_level_the_server_clips_weights_equally_and_adds_the_noise(seen):
    options = {"model": "mlp", "rounds": 1, "clip": 0.5, "sigmas": [0.05], "partition": "dirichlet:0.3"}
    result = dpcalc.calibrate(**SMALL_FEDERATION | options, level="client")
    own = seen.trainings[3:]
    updates = [each.after - each.before for each in own]
    assert max(map(np.linalg.norm, updates)) > 0.6
    assert {each.trial.mechanism for each in own} == {"none"}
    clipped = np.mean([each * min(1, 0.5 / np.linalg.norm(each)) for each in updates], axis=0)
    added = seen.means[1] - own[0].before - clipped
    assert added.std() == pytest.approx(0.05 * 0.5 / 3, rel=0.03)
    # Along the update itself only noise is left, so nothing was clipped too little or weighted by size.
    for update in updates:
        assert abs(added @ update / np.linalg.norm(update)) < 4 * added.std()
    accounted = dpcalc.federated(level="client", clients=3, sigma=0.05, rounds=1)
    assert (result.rows[1].epsilon, result.adjacency) == (accounted.epsilon, "zero-out")


@pytest.mark.parametrize(
    "options", [{"per_client": True}, {"level": "client"}, {"mechanism": "gradients,weights"}]
)
def test_no_two_trainings_share_a_noise_draw(monkeypatch, options):
    draws, fill = [], noise.Noise.fill

    def noted(self, rows, deviations):
        for row, deviation in zip(fill(self, rows, deviations), deviations, strict=True):
            draws.append(tuple((row[:6] / deviation).numpy().round(3)))
        return rows

    monkeypatch.setattr(noise.Noise, "fill", noted)
    dpcalc.calibrate(**SMALL_FEDERATION | {"sigmas": [1, 2]} | options, seeds=2)
    assert len(set(draws)) == len(draws) >= 12


def test_a_private_pca_has_the_noise_of_every_client(monkeypatch):
    sigmas, with_noise = set(), pca.with_noise
    monkeypatch.setattr(
        pca, "with_noise", lambda gram, sigma, streams: sigmas.add(sigma) or with_noise(gram, sigma, streams)
    )
    dpcalc.calibrate(**SMALL_FEDERATION, clients=4, pca=5, pca_sigma=3)
    assert sigmas == {0, 6}


def test_a_client_that_raises_is_named_and_finished_trials_are_kept(monkeypatch, tmp_path):
    def train(learner, x, y, members, **how):
        if members[0].trial.sigma and how["steps"].start:
            raise MemoryError("no room")
        return loop.train(learner, x, y, members, **how)

    with monkeypatch.context() as patch:
        patch.setattr(client, "train", train)
        with pytest.raises(
            TrainingError, match=r"sigma 2, seed 0, failed at client 1 in round 2: MemoryError: no room"
        ):
            dpcalc.calibrate(**SMALL_FEDERATION, out=tmp_path)
    done = []
    resumed = dpcalc.calibrate(**SMALL_FEDERATION, out=tmp_path, progress=lambda count, _: done.append(count))
    assert done == [2, 3]
    assert list(map(asdict, resumed.rows)) == list(map(asdict, dpcalc.calibrate(**SMALL_FEDERATION).rows))


def test_a_missing_reply_fails_the_trial(monkeypatch):
    pull = local_engine.LocalGrid.pull_messages
    monkeypatch.setattr(local_engine.LocalGrid, "pull_messages", lambda grid, ids: pull(grid, ids)[:-1])
    with pytest.raises(TrainingError, match="client 3 in round 1: it sent no reply"):
        dpcalc.calibrate(**SMALL_FEDERATION)


def test_buffers_travel_and_one_client_leaves_no_counter_for_the_next():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.BatchNorm1d(2))
    weights = Weights(model)
    initial = weights.read()
    model(torch.tensor([[1.0, 2.0], [5.0, 0.0]]))
    assert (weights.trained, len(initial)) == (4, 8)
    assert not np.array_equal(weights.read(), initial)
    weights.load(initial)
    assert (model[1].running_var.tolist(), model[1].num_batches_tracked) == ([1, 1], 0)
