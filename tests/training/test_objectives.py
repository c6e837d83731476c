"""The trainer knows labels only through an objective, so another one trains with no further change."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial
from dpcalc.training.clipping import methods
from dpcalc.training.data import load
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.objectives import Classification, Objective
from dpcalc.training.streams import Streams
from dpcalc.training.task import prepare

X = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([1.0, -2.0, 0.5])


class SquaredError(Objective):
    outputs = 1
    metric = "r2"
    check_outputs = made_up_labels = None

    def losses(self, outputs, labels):
        return (outputs[:, 0] - labels) ** 2 / 2

    def predictions(self, outputs):
        return outputs[:, 0]


@pytest.mark.parametrize("method", [methods.by_layer, methods.by_torch_func, methods.one_by_one])
def test_each_examples_gradient_is_that_of_the_objectives_loss(method):
    model = nn.Linear(3, 1)
    found = method(Learner(model, SquaredError()), X[:5], Y[:5])[model.weight].dense()
    residuals = model(X[:5]).detach() - Y[:5, None]
    torch.testing.assert_close(found[:, 0], residuals * X[:5])


@pytest.mark.parametrize("noise", [{}, {"mechanism": "dp-sgd", "sigma": 1, "clip": 1}])
def test_a_regression_trains_and_is_scored(noise):
    learner = Learner(nn.Linear(3, 1), SquaredError())
    train(learner, X, Y, [Member(Trial(steps=150, batch_size=50, lr=0.1, **noise), Streams())])
    assert learner.objective.scorer.score(learner.answers(X, Y)) > 0.99


def test_classification_by_hand():
    objective, labels = Classification(2), torch.tensor([0, 1, 1])
    answers = Learner(nn.Identity(), objective).answers(torch.tensor([[3, 1], [3, 1], [1, 4]]).log(), labels)
    assert answers.losses == pytest.approx(-np.log([3 / 4, 1 / 4, 4 / 5]))
    assert (objective.scorer.score(answers), objective.trivial_score(labels)) == (2 / 3, 2 / 3)
    assert objective.confusion(answers) == ((1, 0), (1, 1))


def test_the_tensors_of_a_loss_go_to_the_trials_device_and_the_users_stay():
    loss = nn.CrossEntropyLoss(weight=torch.arange(1.0, 11), reduction="none")
    task, _ = prepare(load(None), Settings(device="cpu"), loss)
    seen = []
    loss.register_forward_pre_hook(lambda module, _: seen.append(module.weight.device.type))
    on_meta, trial = replace(task, device=torch.device("meta")), Trial(steps=1, batch_size=8, lr=1)
    training = on_meta.splits(trial)[0]
    on_meta.learner(trial).losses(training.x, training.y)
    assert seen == ["meta"]
    assert loss.weight.is_cpu
