"""Each mechanism's noise is where it should be, with the stated deviation."""

import math

import pytest
import torch
from torch import nn

from dpcalc.calibration.trials import Trial
from dpcalc.training.batches import Part
from dpcalc.training.learner import Learner
from dpcalc.training.loop import clipper_for
from dpcalc.training.mechanisms import mechanism_for
from dpcalc.training.models import predict
from dpcalc.training.objectives import Classification
from dpcalc.training.streams import Streams

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
BATCH = 200


def setup(device="cpu", **settings):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(150, 150), nn.Tanh(), nn.Linear(150, 150), nn.Tanh(), nn.Linear(150, 100))
    x, y = torch.randn(BATCH, 150).to(device), torch.randint(100, (BATCH,)).to(device)
    trial = Trial(steps=1, batch_size=BATCH, lr=0.1, **settings)
    learner = Learner(model.to(device), Classification(predict(model, x[:2]).shape[1]))
    clipper = clipper_for(learner, x, y, [trial])
    return mechanism_for(learner, [trial], [Streams(trial.identity())], clipper), x, y


def gradient(count=BATCH, **settings):
    mechanism, x, y = setup(**settings)
    mechanism.compute(Part(x[:count], y[:count]))
    return mechanism.flat.cpu()


def assert_normal(noise, deviation):
    assert float(noise.std()) == pytest.approx(deviation, rel=0.02)
    assert abs(float(noise.mean())) < 4 * deviation / math.sqrt(noise.numel())
    assert float((noise.abs() > 2 * deviation).float().mean()) == pytest.approx(0.0455, abs=0.006)


def correlation(first, second):
    return abs(float(torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1]))


def inputs_of_layers(mechanism, x, y):
    seen = []
    for layer in mechanism.model[::2]:
        layer.register_forward_hook(
            lambda _, inputs, output: seen.append((inputs[0].detach(), output.detach()))
        )
    mechanism.compute(Part(x, y))
    clean = [x, seen[0][1].tanh(), seen[1][1].tanh()]
    return [inputs - before for (inputs, _), before in zip(seen, clean, strict=True)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [0, 30, BATCH])
@pytest.mark.parametrize(("clipping", "sensitivity"), [("flat", 0.5), ("per-layer", 0.5 * math.sqrt(3))])
def test_dp_sgd_adds_sigma_times_the_sensitivity_over_the_expected_batch(
    clipping, sensitivity, count, device
):
    settings = {"mechanism": "dp-sgd", "clip": 0.5, "clipping": clipping, "count": count, "device": device}
    noise = gradient(sigma=3.0, **settings) - gradient(sigma=0.0, **settings)
    assert_normal(noise, 3 * sensitivity / BATCH)


def test_one_example_moves_the_step_by_the_sensitivity_over_the_expected_batch():
    settings = {"mechanism": "dp-sgd", "clip": 0.01, "clipping": "per-layer"}
    change = gradient(count=31, **settings) - gradient(count=30, **settings)
    assert float(change.norm()) == pytest.approx(0.01 * math.sqrt(3) / BATCH, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_is_independent_across_trials_and_steps(device):
    base = {"mechanism": "dp-sgd", "sigma": 1.0, "clip": 1.0, "device": device}
    changes = [{}, {"sigma": 2.0}, {"seed": 1}, {"clip": 2.0}, {"momentum": 0.5}, {"optimizer": "adam"}]
    draws = [gradient(count=0, **base | change) for change in changes]
    mechanism, x, y = setup(**base)
    for _ in range(2):
        mechanism.compute(Part(x[:0], y[:0]))
    draws.append(mechanism.flat.cpu())
    assert max(correlation(a, b) for position, a in enumerate(draws) for b in draws[:position]) < 0.02
    assert torch.equal(draws[0], gradient(count=0, **base))


def test_gradient_noise_is_on_the_unclipped_mean():
    assert_normal(gradient(mechanism="gradients", sigma=0.01) - gradient(), 0.01)


def test_input_noise_is_on_the_inputs_alone():
    first, *others = inputs_of_layers(*setup(mechanism="input", sigma=0.3))
    assert_normal(first, 0.3)
    assert not any(noise.any() for noise in others)


@pytest.mark.parametrize(("layers", "in_a_row"), [(None, (1, 1)), (1, (1, 0)), (5, (3, 2))])
def test_hidden_noise_layers_add_in_squares_and_spare_the_output_layer(layers, in_a_row):
    *hidden, output = inputs_of_layers(*setup(mechanism="hidden", sigma=0.3, noise_layers=layers))
    for noise, count in zip(hidden, in_a_row, strict=True):
        assert float(noise.std()) == pytest.approx(0.3 * math.sqrt(count), rel=0.02)
    assert not output.any()
    assert layers == 1 or correlation(*hidden) < 0.03


def test_weight_noise_is_taken_off_again():
    mechanism, x, y = setup(mechanism="weights", sigma=0.2)
    layer, seen = mechanism.model[0], []
    clean = layer.weight.detach().clone()
    layer.register_forward_hook(lambda *_: seen.append(layer.weight.detach() - clean))
    mechanism.compute(Part(x, y))
    assert_normal(seen[0], 0.2)
    assert torch.equal(layer.weight, clean)


def test_label_noise_is_clipped_to_the_unit_interval():
    mechanism, _, y = setup(mechanism="labels", sigma=0.1)
    targets = mechanism.targets(y, torch.zeros(BATCH, 100))
    assert (float(targets.min()), float(targets.max())) == (0, 1)
    wrong = targets[torch.arange(100) != y[:, None]]
    assert float(wrong.mean()) == pytest.approx(0.1 / math.sqrt(2 * math.pi), rel=0.03)
    assert correlation(gradient(mechanism="labels", sigma=0.1), gradient()) < 0.99


@pytest.mark.parametrize("name", ["input", "hidden", "weights"])
def test_noise_is_off_during_evaluation(name):
    mechanism, x, y = setup(mechanism=name, sigma=1.0)
    before = predict(mechanism.model, x)
    mechanism.compute(Part(x, y))
    assert torch.equal(predict(mechanism.model, x), before)
