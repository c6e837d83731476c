"""Models with several inputs, or with more to return than logits, and clones that share frozen weights."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import dpcalc
from dpcalc.errors import InputError
from dpcalc.training.data import load
from dpcalc.training.models import clone, initial_model
from dpcalc.training.objectives import Classification

generator = torch.Generator().manual_seed(0)
KIND = torch.randint(2, (300,), generator=generator)
SIZES = torch.randn(300, 2, 1, generator=generator)
# Neither input tells the label alone.
LABELS = (SIZES[:, 0, 0] > 0).long() ^ KIND
QUICK = {"sigmas": [1], "epochs": 6, "lr": 0.5, "jobs": 1}


class Both(nn.Module):
    def __init__(self, wrap=lambda logits: logits):
        super().__init__()
        self.embed, self.out, self.wrap = nn.Embedding(2, 8), nn.Linear(16, 2), wrap

    def forward(self, kind, sizes):
        return self.wrap(self.out((self.embed(kind)[:, None] * sizes).flatten(1)))


@pytest.mark.parametrize(
    "data",
    [
        ({"sizes": SIZES, "kind": KIND}, LABELS),
        ((KIND.numpy(), SIZES.double().numpy()), LABELS),
        TensorDataset(KIND, SIZES, LABELS),
        torch.utils.data.StackDataset(labels=LABELS, kind=KIND, sizes=SIZES),
        torch.utils.data.StackDataset(torch.utils.data.StackDataset(KIND, SIZES), LABELS),
    ],
)
def test_several_inputs_reach_the_model_in_any_form(data):
    assert dpcalc.calibrate(data, model=Both, **QUICK).rows[1].val_accuracy > 0.85


@pytest.mark.parametrize(
    "wrap", [lambda out: {"logits": out, "more": 1}, lambda out: SimpleNamespace(logits=out)]
)
def test_logits_are_found_by_name(wrap):
    class One(nn.Linear):
        def forward(self, x):
            return wrap(super().forward(x))

    for data, model in (
        (((KIND, SIZES), LABELS), lambda: Both(wrap)),
        ((SIZES[:, 0], LABELS ^ KIND), lambda: One(1, 2)),
    ):
        assert dpcalc.calibrate(data, model=model, **QUICK).rows[1].val_accuracy > 0.85


def test_a_tuple_of_examples_is_still_one_input():
    assert load((tuple(SIZES[:, :, 0].numpy()), LABELS)).arguments == ()


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({"kind": KIND, "sizes": SIZES}, {"model": "mlp"}, "takes one input"),
        ({"kind": KIND, "sizes": SIZES}, {"mechanism": "input"}, "inputs are several"),
        ({"kind": KIND, "size": SIZES}, {}, "2 inputs.*'size'.*by keyword"),
        ({"kind": KIND, "sizes": SIZES[1:]}, {}, "'sizes' has shape.*300 examples"),
        ({"kind": KIND + 2**24, "sizes": SIZES}, {}, "integers beyond"),
        ({"kind": np.array(["a"] * 300)}, {}, "must hold numbers"),
        ({"kind": KIND, "sizes": SIZES}, {"model": lambda: Both(lambda out: out - out.mean(0))}, "rest of"),
    ],
)
def test_what_cannot_work_is_refused(inputs, options, message):
    with pytest.raises(InputError, match=message):
        dpcalc.calibrate((inputs, LABELS), **{"model": Both, **QUICK, **options})


def test_clones_share_the_frozen_weights_that_stay_constant():
    class Teacher(nn.Module):
        def __init__(self):
            super().__init__()
            self.fixed, self.average, self.out = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
            self.fixed.requires_grad_(False)
            self.average.load_state_dict(self.out.state_dict())
            self.average.requires_grad_(False)

        def forward(self, x):
            if self.training:
                self.average.weight.data.lerp_(self.out.weight.data, 0.1)
            return self.out(self.average(self.fixed(x)))

    users = Teacher()
    model = initial_model(users, SIZES[:3, :, 0], Classification(2), hidden=(), seed=0)
    assert model.fixed.weight is not users.fixed.weight
    copy = clone(model)
    assert copy.fixed.weight is model.fixed.weight
    assert copy.average.weight is not model.average.weight
    assert copy.out.weight is not model.out.weight
    sent = pickle.loads(pickle.dumps(model.fixed))
    assert clone(sent).weight is sent.weight
