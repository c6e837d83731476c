import pickle
import sys
from dataclasses import make_dataclass
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn

import dpcalc
from dpcalc.errors import InputError
from dpcalc.training import architectures
from dpcalc.training.fingerprints import fingerprint
from dpcalc.training.models import initial_model, predict
from dpcalc.training.objectives import Classification

IMAGES = torch.rand(3, 1, 8, 8)


def build(model, sample=IMAGES, seed=0):
    return initial_model(model, sample, Classification(10), hidden=(16,), seed=seed)


class Ending(nn.Module):
    """A linear layer, and then any function of its logits."""

    def __init__(self, end=lambda logits: logits, setting=None):
        super().__init__()
        self.linear, self.end, self.setting = nn.Linear(64, 10), end, setting

    def forward(self, x):
        return self.end(self.linear(x.flatten(1)))


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 8, 8), (1, 28, 28), (3, 32, 32), (3, 3, 200), (3, 150, 150)]
)
def test_the_cnns_rise_in_size_on_any_image(shape):
    sizes = [size(build(name, torch.rand(3, *shape))) for name in ("cnn-small", "cnn-medium", "cnn-large")]
    assert sizes == sorted(set(sizes))
    assert sizes[-1] < 3e6


@pytest.mark.parametrize(
    ("name", "shape"), [("cnn1d", (4, 21)), ("cnn1d", (1, 1)), ("cnn-small", (3, 20, 9))]
)
def test_the_memory_layout_changes_no_output(name, shape):
    x = torch.rand(5, *shape)
    plain = architectures.build(name, shape, 10, ())
    torch.testing.assert_close(predict(build(lambda: plain, x), x), predict(plain, x))


@pytest.mark.parametrize("pool", [(2,), (3, 2, 1, 2), (4, 3, 0, 1, False, True), ((2,),)])
def test_scoring_pools_as_torch_does(pool):
    x = torch.randn(5, 2, 21)
    plain = nn.Sequential(nn.Conv1d(2, 10, 3), nn.MaxPool1d(*pool), architectures.MeanOverTime())
    torch.testing.assert_close(predict(build(lambda: plain, x), x), plain(x))


def test_weights_depend_on_the_seed_alone_and_leave_the_global_stream_alone():
    state = torch.get_rng_state()
    prints = [fingerprint(build("mlp", seed=seed), Classification(10), IMAGES) for seed in (0, 0, 1)]
    assert prints[0] == prints[1] != prints[2]
    assert torch.equal(torch.get_rng_state(), state)


def test_the_fingerprint_sees_settings_frozen_layers_and_code():
    class Scaled(nn.Module):
        def forward(self, x):
            return x * factor

    def factory(p=0.5, frozen=False):
        first = nn.Linear(64, 10).requires_grad_(not frozen)
        return nn.Sequential(first, nn.Dropout(p), nn.Linear(10, 10), Scaled())

    factor = 1
    prints = {
        fingerprint(build(f), Classification(10), IMAGES)
        for f in (factory, lambda: factory(0.51), lambda: factory(frozen=True))
    }
    factor = 2
    assert len(prints | {fingerprint(build(factory), Classification(10), IMAGES)}) == 4


def holding_itself(value):
    items = [value]
    items.append(items)
    return items


@pytest.mark.parametrize(
    "holding",
    [
        lambda value: {"scales": [1, (value,)], "other": object()},
        lambda value: {value, "a"},
        lambda value: SimpleNamespace(scale=value),
        make_dataclass("Config", ["scale"]),
        lambda value: np.full(2000, value),
        lambda value: torch.tensor(value, dtype=torch.bfloat16),
        holding_itself,
    ],
)
def test_the_fingerprint_sees_a_setting_that_the_sample_does_not_show(holding):
    models = [build(lambda value=value: Ending(setting=holding(value))) for value in (1, 1, 2)]
    first, same, other = (fingerprint(model, Classification(10), IMAGES) for model in models)
    assert first == same != other


def test_the_fingerprint_sees_a_change_to_the_backward_pass_alone():
    def of(scale):
        model = build(lambda: Ending(lambda logits: logits.detach() + scale * (logits - logits.detach())))
        return predict(model, IMAGES).tolist(), fingerprint(model, Classification(10), IMAGES)

    (outputs, first), (same_outputs, second) = of(1), of(2)
    assert outputs == same_outputs
    assert first != second


def test_a_model_that_ends_in_squeeze_trains_on_batches_of_one():
    def losses(end):
        options = {"limit": 200, "batch_size": 1, "steps": 12, "sigmas": [1], "lr": 0.4, "jobs": 1}
        return [row.test_loss for row in dpcalc.calibrate(model=lambda: Ending(end), **options).rows]

    assert losses(torch.squeeze) == pytest.approx(losses(lambda logits: logits))


@pytest.mark.parametrize("name", ["my_package.nets:make", "my_package/nets.py:make"])
def test_a_factory_is_found_from_the_working_folder(name, tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package" / "nets.py").write_text(
        "from torch import nn\ndef make():\n    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert size(build(name)) == 650


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet", "one of logistic, mlp"),
        ("nowhere.nets:make", "could not be imported.*No module named 'nowhere'"),
        ("cnn1d", r"takes windows.*\(1, 8, 8\)"),
        (lambda classes: None, "takes no arguments"),
        (lambda: 3, "not int"),
        (lambda: Ending(lambda logits: (logits, logits)), "returns a tuple.*logits alone"),
        (lambda: Ending(lambda logits: {"scores": logits}), "returns a dict"),
        (lambda: Ending(lambda logits: logits.squeeze().log_softmax(1)), r"batch of one.*squeeze\(-1\)"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(5, 10)), r"failed on examples of shape \(1, 8, 8\)"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 1)), "last layer 10 outputs"),
        (lambda: nn.Sequential(nn.Linear(64, 10)).requires_grad_(False), "no weight that trains"),
    ],
)
def test_a_bad_model_gets_a_message(model, message):
    with pytest.raises(InputError, match=message):
        build(model)


@pytest.mark.parametrize("name", ["18_name.py", "my-net.py", "net.v2.py", "json.py", "two words.py"])
def test_a_file_of_any_name_gives_its_own_model_and_can_be_sent_to_a_worker(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for width in (2, 3):
        path = tmp_path / str(width) / name
        path.parent.mkdir()
        path.write_text(f"from torch import nn\nclass Net(nn.Linear): ...\nmake = lambda: Net(4, {width})\n")
        model = initial_model(f"{path}:make", torch.zeros(3, 4), Classification(width), hidden=(), seed=0)
        assert pickle.loads(cloudpickle.dumps(model)).out_features == width
