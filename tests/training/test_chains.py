import pytest
import torch
from torch import nn

from dpcalc.calibration.trials import Trial
from dpcalc.training import products
from dpcalc.training.clipping.methods import by_layer, one_by_one
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.objectives import Classification, Regression
from dpcalc.training.own_loss import OwnLoss
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams


def twice():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.ReLU(), layer)


CHAINS = {
    "one layer": (lambda: nn.Linear(6, 6), (6,)),
    "used twice": (twice, (6,)),
    "nested": (lambda: nn.Sequential(nn.Flatten(), twice(), nn.ReLU(), nn.Linear(6, 6, bias=False)), (2, 3)),
    "wide": (lambda: nn.Sequential(nn.Linear(400, 200), nn.ReLU(), nn.Linear(200, 20)), (400,)),
    "regression": (lambda: nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 1)), (6,)),
}


@pytest.mark.parametrize("count", [1, 41])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_has_autograds_gradient_for_each_example(name, count):
    torch.manual_seed(0)
    factory, shape = CHAINS[name]
    model, x = factory(), torch.randn(count, *shape)
    products.use_in(model)
    outputs = model(x).shape[1]
    learner = Learner(model, Classification(outputs) if outputs > 1 else Regression())
    y = torch.randint(outputs, (count,)) if outputs > 1 else torch.randn(count)
    assert learner.chain_for(x)
    found = by_layer(learner, x, y)
    for parameter, truth in one_by_one(learner, x, y).items():
        torch.testing.assert_close(found[parameter].dense()[:count], truth.dense(), rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(found[parameter].norms()[:count], truth.norms(), rtol=1e-4, atol=1e-5)
        assert not found[parameter].norms()[count:].any()


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("own_loss", [False, True])
@pytest.mark.parametrize("settings", [{}, {"mechanism": "dp-sgd", "sigma": 0.5, "clip": 0.7}])
def test_a_chain_trains_as_autograd_does_with_class_weights(settings, own_loss, stacked, monkeypatch):
    def trained():
        torch.manual_seed(0)
        x, y = torch.randn(200, 6), torch.arange(200) % 7 // 3
        model = nn.Sequential(twice(), nn.ReLU(inplace=True), nn.Linear(6, 3, bias=False))
        objective = Classification(3)
        if own_loss:
            objective = OwnLoss(objective, nn.MultiMarginLoss(reduction="none"))
        objective.balance(y)
        learner, trial = Learner(model, objective), Trial(steps=5, batch_size=70, lr=0.5, **settings)
        train(Stack.of([learner]) if stacked else learner, x, y, [Member(trial, Streams())])
        return list(model.parameters())

    by_hand = trained()
    monkeypatch.setattr(Learner, "chain_for", lambda *_: None)
    torch.testing.assert_close(by_hand, trained())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.append(nn.ReLU()),
        lambda model: model.insert(0, nn.Flatten(0)),
        lambda model: model.__setitem__(1, nn.ReLU6()),
        lambda model: model[1].register_forward_hook(lambda *_: None),
        lambda model: setattr(model[1], "forward", torch.tanh),
        lambda model: model[0].bias.requires_grad_(False),
        lambda model: nn.utils.parametrizations.weight_norm(model[0]),
    ],
)
def test_any_other_model_is_left_to_autograd(change):
    model = twice()
    change(model)
    assert Learner(model, Classification(6)).chain_for(torch.zeros(2, 6)) is None


def test_examples_with_positions_are_left_to_autograd():
    assert Learner(twice(), Classification(6)).chain_for(torch.zeros(2, 1, 6)) is None
