"""A trial in a stack trains as it does alone."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dpcalc
from dpcalc.calibration.trials import Trial
from dpcalc.errors import TrainingError
from dpcalc.runs.toeplitz import Blt
from dpcalc.training import batches, engines, stacking
from dpcalc.training.clipping import probe
from dpcalc.training.clipping.methods import by_layer
from dpcalc.training.devices import CPU
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.models import initial_model
from dpcalc.training.objectives import Classification
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
GPU = torch.device("cuda")
SHAPES = {"logistic": (7,), "mlp": (7,), "cnn-small": (2, 8, 8), "cnn1d": (2, 12)}
PRIVATE = {"mechanism": "dp-sgd", "sigma": 0.5, "clip": 0.7}
BLT = Blt(decays=(0.9, 0.7, 0.5, 0.3), scales=(0.1,) * 4)
UNCLIPPED = [
    {"mechanism": name, "sigma": 0.1} for name in ("input", "hidden", "weights", "gradients", "labels")
]


@pytest.fixture
def little_room(monkeypatch):
    """Nearly half of the batches are then longer than a stack's first part."""
    monkeypatch.setattr(batches, "_DEVIATIONS", 0)
    monkeypatch.setattr(batches, "_DEVIATIONS_ON_GPU", 0)


def examples(shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(90, *shape, generator=generator), torch.randint(3, (90,), generator=generator)


def three_trials(**settings):
    first = Trial(steps=8, batch_size=32, lr=0.05, **settings)
    clip = first.clip and (first.clip if first.clip == "auto" else 3 * first.clip)
    return [first, replace(first, seed=1, lr=0.02), replace(first, sigma=2 * first.sigma, clip=clip, lr=0.1)]


def trained(model, trials, *, stacked=True, device="cpu", **how):
    """Each trial's last weights."""
    x, y = examples(SHAPES[model])
    objective = Classification(3)
    objective.balance(y)
    learners = [
        Learner(
            initial_model(model, x[:3], objective, hidden=(9,), seed=each.seed).to(device),
            objective.on(device),
        )
        for each in trials
    ]
    members = [Member(each, Streams(each.identity())) for each in trials]
    train(Stack.of(learners) if stacked else learners[0], x.to(device), y.to(device), members, **how)
    return [torch.cat([each.detach().flatten() for each in one.model.parameters()]) for one in learners]


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, settings) for model in SHAPES for settings in ({}, PRIVATE | {"sigma": 0})),
        ("mlp", PRIVATE | {"sigma": 0, "clip": "auto", "clipping": "per-layer"}),
        ("mlp", {"optimizer": "adam", "lr_decay": 0.5, "decay_steps": 5}),
        ("mlp", {"momentum": 0.9, "drawn_batch": 8}),
        ("mlp", {"sampling": "balls-in-bins"}),
    ],
)
def test_without_noise_a_stack_equals_the_plain_models(model, settings, device):
    trials = three_trials(**settings)
    plain = [trained(model, [trial], stacked=False, device=device)[0] for trial in trials]
    torch.testing.assert_close(trained(model, trials, device=device), plain, rtol=1e-3, atol=2e-5)


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [PRIVATE, PRIVATE | {"mechanism": "dp-ftrl", "column": (0.8, 0.5), "sampling": "cyclic"}, *UNCLIPPED],
)
def test_a_trial_does_not_depend_on_its_stack_even_if_another_diverges(settings, device):
    trials = three_trials(**settings)
    wild, *together = trained("mlp", [replace(trials[0], lr=float("inf")), *trials], device=device)
    assert not wild.isfinite().any()
    torch.testing.assert_close(together, [trained("mlp", [trial], device=device)[0] for trial in trials])


def test_each_member_gets_its_own_deviation_and_independent_draws():
    trials = [replace(each, steps=1) for each in three_trials(**PRIVATE, clipping="per-layer")]
    x, y = torch.zeros(48, 5000), torch.arange(48) % 2  # No gradient, so the weights move by the noise alone.
    learners = [Learner(nn.Linear(5000, 2, bias=False), Classification(2)) for _ in trials]
    stack = Stack.of(learners)
    stack.weights.zero_()
    train(stack, x, y, [Member(each, Streams(each.identity())) for each in trials])
    draws = stack.weights.numpy() / [[each.lr * each.sigma * each.clip / 32] for each in trials]
    assert np.cov(draws) == pytest.approx(np.eye(3), abs=0.05)


class Crossings(TorchDispatchMode):
    """The operations that mix devices, which a GPU refuses, or that wait for a copy between them."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        result = operation(*arguments, **keywords)
        values = tree_leaves((arguments, keywords, result))
        devices = {each.device for each in values if isinstance(each, torch.Tensor) and each.ndim}
        if len(devices) > 1 and not keywords.get("non_blocking"):
            self.found.append(operation)
        return result


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, PRIVATE | {"optimizer": "adam"}) for model in SHAPES),
        *(("cnn1d", settings | {"momentum": 0.9}) for settings in UNCLIPPED),
        ("mlp", PRIVATE | {"mechanism": "dp-ftrl", "column": (0.8, 0.5), "sampling": "cyclic"}),
        ("mlp", PRIVATE | {"mechanism": "dp-ftrl", "column": BLT, "sampling": "fixed-order"}),
    ],
)
def test_a_step_stays_on_the_device(model, settings, stacked, monkeypatch):
    # Torch's meta device takes a GPU's branches. It holds no values, so reading one raises.
    monkeypatch.setattr(Streams, "generator", lambda *_: torch.Generator())
    monkeypatch.setattr(probe, "a_few_examples", lambda x, y: (x, y))
    monkeypatch.setattr(probe, "examine", lambda *_: ([by_layer], 64))
    monkeypatch.setattr(batches, "_MOST_STEPS_AT_ONCE", 2)
    crossings = Crossings()

    def keep_going(steps):
        if steps == 1:  # Setting up may wait.
            crossings.found.clear()
        return steps < 3

    trials = three_trials(**settings)[: 3 if stacked else 1]
    with crossings:
        trained(model, trials, stacked=stacked, device="meta", keep_going=keep_going)
    assert crossings.found == []


class Own(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.last, self.how = nn.Linear(7, 7), nn.Linear(7, 3), forward

    def forward(self, x):
        return self.last(self.how(self.first, x))


def capped_anew(layer, x):
    layer.weight.data = layer.weight.data.clamp(-1e6, 1e6)
    return layer(x)


def capped_in_place(layer, x):
    layer.weight.data.renorm_(2, 0, 5)
    return layer(x)


def warming_up(layer, x):
    layer.calls = getattr(layer, "calls", 0) + 1
    return layer(x) * (1 if layer.calls < 100 else 2)


@pytest.mark.parametrize(
    ("forward", "stacks"),
    [
        (lambda layer, x: x + layer(layer(x).tanh_()), True),
        (lambda layer, x: layer(torch.stack([x, -x], dim=1)).amax(dim=1), True),
        (lambda layer, x: layer(torch.stack([x, -x])).amax(dim=0), False),
        (lambda layer, x: layer(x) / layer.weight.norm(), False),
        (lambda layer, x: layer(x) / layer.weight.detach().abs().max().clamp(min=1), False),
        (lambda layer, x: layer(x) * (0 if layer(x).abs().max() > 1e3 else 1), False),
        (lambda layer, x: layer(x) * (0 if layer(x).isnan().any() else 1), False),
        (lambda layer, x: layer(x - x.mean(dim=0)), False),
        (lambda layer, x: nn.functional.dropout(layer(x), 1e-9), False),
        (lambda layer, x: x @ layer.weight, False),
        (capped_anew, False),
        (capped_in_place, False),
        (warming_up, False),
    ],
)
def test_a_users_model_is_stacked_only_where_that_changes_nothing(forward, stacks):
    x, y = examples((7,))
    assert bool(stacking.Footprint.of([Learner(Own(forward), Classification(3))], x, y, CPU)) == stacks


class Shuffled(nn.Module):
    def __init__(self):
        super().__init__()
        self.order, self.last = torch.randperm(64).tolist(), nn.Linear(64, 10)

    def forward(self, x):
        return self.last(x.flatten(1)[:, self.order])


def test_a_model_that_draws_more_than_its_weights_keeps_each_seeds_draw():
    result = dpcalc.calibrate(model=Shuffled, sigmas=[1], lr=1, seeds=3, epochs=3, jobs=1, device="cpu")
    assert result.rows[0].test_accuracy > 0.8


@pytest.mark.parametrize("column", [(1.0, 0.5, 0.3, 0.2), BLT])
def test_the_past_of_correlated_noise_takes_room(column):
    footprint, trial = stacking.Footprint(example=0, weights=1 << 18), Trial(steps=9, batch_size=8, lr=1)
    assert footprint.room(replace(trial, column=column), CPU) == footprint.room(trial, CPU) // 2


def test_a_cpu_stacks_small_dense_models_and_a_gpu_all_the_built_in_ones():
    def room(model, shape, device):
        x, y = examples(shape)
        learner = Learner(
            initial_model(model, x[:3], Classification(3), hidden=(256,), seed=0), Classification(3)
        )
        footprint = stacking.Footprint.of([learner], x, y, device)
        return footprint.room(Trial(steps=1, batch_size=128, lr=1), device) if footprint else 0

    assert room("logistic", (30,), CPU) >= 27
    assert room("mlp", (784,), CPU) == room("cnn1d", (2, 12), CPU) == 0
    assert (
        min(room(*job, GPU) for job in [("mlp", (784,)), ("cnn-small", (1, 28, 28)), ("cnn1d", (14, 100))])
        >= 27
    )


SWEEP = {"limit": 400, "sigmas": [1, 2, 4], "lr": [0.3, 1e30], "seeds": 2, "jobs": 1, "device": "cpu"}


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 2},
        {"federated": True, "rounds": 2, "clip": "auto", "partition": "dirichlet:1", "batch_size": 32},
    ],
)
def test_a_sweep_has_the_same_table_in_stacks_of_one(options, monkeypatch):
    together = dpcalc.calibrate(**SWEEP | options)
    monkeypatch.setattr(stacking, "_MOST", 1)
    assert list(map(asdict, dpcalc.calibrate(**SWEEP | options).rows)) == list(map(asdict, together.rows))


def test_a_huge_rate_does_not_trip_a_guard_in_the_loss_of_other_trials():
    def guarded(outputs, labels):
        outputs = outputs if outputs.abs().max() < 1e3 else 0 * outputs
        return nn.functional.cross_entropy(outputs, labels, reduction="none")

    def losses(lr):
        result = dpcalc.calibrate(**SWEEP | {"sigmas": [1], "lr": lr}, epochs=2, loss=guarded)
        return [row.test_loss for row in result.rows if row.lr == 0.3]

    assert losses([0.3, 1e6]) == losses(0.3)


@pytest.mark.parametrize("options", [{"epochs": 1}, {"federated": True, "rounds": 1}])
def test_each_trial_of_a_stack_is_saved_before_the_next_is_scored(options, monkeypatch, tmp_path):
    saved, usual = [], Learner.answers

    def answers(learner, x, y, most=None):
        if most is None:  # A trial's validation and then its test data, whole.
            saved.append(len(list(tmp_path.glob("trials/*.json"))))
        return usual(learner, x, y, most)

    monkeypatch.setattr(Learner, "answers", answers)
    dpcalc.calibrate(**SWEEP | {"lr": 0.3, "seeds": 1}, **options, out=tmp_path)
    assert len(saved) >= 8
    assert saved == [count // 2 for count in range(len(saved))]


def test_a_stack_that_fails_names_the_trial_and_keeps_those_before_it(monkeypatch, tmp_path):
    sizes, run_stack = [], engines.run_stack

    def failing(task, trials):
        sizes.append(len(trials))
        if any(trial.sigma == 4 for trial in trials):
            raise TrainingError(trials[0].name)
        return run_stack(task, trials)

    monkeypatch.setattr(engines, "run_stack", failing)
    with pytest.raises(TrainingError, match="sigma 4"):
        dpcalc.calibrate(**SWEEP | {"lr": 0.3, "seeds": 1}, epochs=1, out=tmp_path)
    assert sizes == [1, 3, 1, 1, 1]
    assert len(list((tmp_path / "trials").iterdir())) == 3
