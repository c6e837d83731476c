"""Replayed steps train as plain ones do: through a stand-in for CUDA graphs, and on a GPU if there is one."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from dpcalc.calibration.trials import Trial
from dpcalc.training import batches, loop, replay
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.isolation import repeatable
from dpcalc.training.learner import Learner
from dpcalc.training.loop import Member, train
from dpcalc.training.models import initial_model
from dpcalc.training.objectives import Classification
from dpcalc.training.own_loss import OwnLoss
from dpcalc.training.sampling import PADDING, TakesTokens
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams
from tests.training.graph_stand_in import Graph, NoWaits, play_a_gpu
from tests.training.test_stacks import BLT, PRIVATE, SHAPES, UNCLIPPED, examples

STEPS = 8
FTRL = PRIVATE | {"mechanism": "dp-ftrl"}
DECAY = {"lr_decay": 0.1, "decay_steps": 6}


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ]
)
def device(request, monkeypatch):
    monkeypatch.setattr(replay, "FEWEST_STEPS", STEPS)
    if request.param == "cpu":
        play_a_gpu(monkeypatch)
    return request.param


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(replay, "FEWEST_STEPS", STEPS)
    play_a_gpu(monkeypatch)


@pytest.fixture
def replays(monkeypatch):
    """Has an item for each replay, and two of them are the proof's."""
    seen, usual = [], replay.Replay._replay
    monkeypatch.setattr(replay.Replay, "_replay", lambda *arguments: seen.append(usual(*arguments)))
    return seen


def trained(model, settings, *, stacked=True, device="cpu"):
    first = Trial(steps=STEPS, batch_size=32, lr=0.05, **settings)
    trials = [first, replace(first, seed=1, lr=0.02, sigma=2 * first.sigma)][: 2 if stacked else 1]
    x, y = examples(SHAPES.get(model, (7,)))
    objective = Classification(3)
    objective.balance(y)
    with repeatable():
        models = [initial_model(model, x[:3], objective, hidden=(9,), seed=each.seed) for each in trials]
        learners = [Learner(each.to(device), objective.on(device)) for each in models]
        members = [Member(each, Streams(each.identity())) for each in trials]
        train(Stack.of(learners) if stacked else learners[0], x.to(device), y.to(device), members)
    return torch.cat([weight.detach().flatten() for each in models for weight in each.parameters()])


def without_a_graph(*arguments, **keywords):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay.Replay, "_proved_graph", lambda _: None)
        return trained(*arguments, **keywords)


def with_dropout():
    return nn.Sequential(nn.Linear(7, 8), nn.LayerNorm(8), nn.GroupNorm(2, 8), nn.Dropout(), nn.Linear(8, 3))


CASES = [
    *((model, PRIVATE) for model in SHAPES),
    *(("mlp", settings) for settings in UNCLIPPED),
    ("cnn-small", {}),
    ("mlp", PRIVATE | DECAY | {"optimizer": "adam", "sampling": "fixed"}),
    ("mlp", PRIVATE | DECAY | {"momentum": 0.9, "sampling": "shuffle", "clipping": "per-layer"}),
    ("mlp", PRIVATE | {"sampling": "truncated", "max_batch_size": 33, "clip": "auto"}),
    ("mlp", PRIVATE | {"sampling": "balls-in-bins", "drawn_batch": 12}),
    ("mlp", FTRL | {"column": (0.8, 0.5, 0.3, 0.1), "sampling": "cyclic", "drawn_batch": 16}),
    ("mlp", FTRL | {"column": BLT, "sampling": "fixed-order"}),
]


@pytest.mark.parametrize(
    ("model", "settings", "stacked"),
    [*((*case, stacked) for case in CASES for stacked in (True, False)), (with_dropout, PRIVATE, False)],
)
def test_replayed_training_equals_plain_training(model, settings, stacked, device, replays):
    replayed = trained(model, settings, stacked=stacked, device=device)
    assert len(replays) == STEPS
    assert replayed.equal(without_a_graph(model, settings, stacked=stacked, device=device))


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("settings", [PRIVATE, UNCLIPPED[0]])
def test_a_long_batch_takes_a_plain_step_between_replays(settings, stacked, device, replays, monkeypatch):
    monkeypatch.setattr(batches, "_DEVIATIONS_ON_GPU", 0)
    monkeypatch.setitem(globals(), "STEPS", 30)
    replayed = trained("mlp", settings, stacked=stacked, device=device)
    assert 2 < len(replays) < 30
    assert replayed.equal(without_a_graph("mlp", settings, stacked=stacked, device=device))


@pytest.mark.parametrize("settings", [{"momentum": 0.9}, PRIVATE | {"optimizer": "adam"}])
def test_a_lone_trial_is_not_changed_by_its_padding_or_its_rate_on_the_device(settings, device, monkeypatch):
    monkeypatch.setattr(batches, "_DEVIATIONS_ON_GPU", 0)
    padded = trained("mlp", settings | DECAY, stacked=False, device=device)
    monkeypatch.setattr(replay, "FEWEST_STEPS", STEPS + 1)
    torch.testing.assert_close(padded, trained("mlp", settings | DECAY, stacked=False, device=device))


class SameNoise(Graph):
    def replay(self):
        for generator, state in self.generators.values():
            generator.set_state(state)
        super().replay()


class Idle(Graph):
    def replay(self):
        pass


class OutOfMemory(Graph):
    def replay(self):
        super().replay()
        raise torch.OutOfMemoryError


class Spoiled(Graph):
    def __torch_dispatch__(self, operation, *rest, **keywords):
        if operation is torch.ops.aten.bmm.default:
            raise RuntimeError("operation failed due to a previous error during capture")
        return super().__torch_dispatch__(operation, *rest, **keywords)


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("graph", [SameNoise, Idle, OutOfMemory, Spoiled])
def test_a_faulty_graph_is_dropped_and_leaves_no_trace(graph, replays, monkeypatch):
    settings = FTRL | {"column": (0.8, 0.5, 0.3), "sampling": "fixed-order", "optimizer": "adam"}
    monkeypatch.setattr(torch.cuda, "CUDAGraph", graph)
    assert trained("mlp", settings).equal(without_a_graph("mlp", settings))
    assert len(replays) <= 2


@pytest.mark.usefixtures("stand_in")
def test_a_graph_that_froze_the_rate_is_dropped(replays, monkeypatch):
    monkeypatch.setattr(loop.Optimizer, "step", lambda self, rate: self._move(float(rate.numpy()[0, 0])))
    trained("mlp", DECAY)
    assert len(replays) == 2


def test_training_goes_on_after_a_step_that_cannot_be_captured(device, replays, monkeypatch):
    usual = Classification.losses
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "losses", lambda self, x, y: usual(self, x, y) * (y.max().item() >= 0))
        waiting = trained(with_dropout, PRIVATE, stacked=False, device=device)
    assert not replays
    assert waiting.equal(trained(with_dropout, PRIVATE, stacked=False, device=device))


class Tiring(nn.ReLU):
    """Nothing shows in its first calls."""

    calls = iter(range(10**6))

    def forward(self, x):
        return x if next(self.calls) < 1000 else x / 2


def test_a_users_code_is_never_replayed():
    def is_known(layer, objective=None):
        model = nn.Sequential(nn.Linear(2, 2), layer)
        return replay.runs_only_known_code(Learner(model, objective or Classification(2)))

    hooked, patched = nn.ReLU(), nn.ReLU()
    hooked.register_forward_pre_hook(print)
    patched.forward = print
    assert is_known(nn.ReLU())
    assert not any(map(is_known, [Tiring(), hooked, patched, nn.BatchNorm1d(2)]))
    assert not is_known(nn.ReLU(), OwnLoss(Classification(2), print))
    with nn.modules.module.register_module_forward_hook(print):
        assert not is_known(nn.ReLU())


class MeanOfWords(TakesTokens):
    def __init__(self):
        super().__init__()
        self.words, self.last = nn.Embedding(5, 4), nn.Linear(4, 3)

    def forward(self, rows):
        return self.last((self.words(rows.clamp(min=0)) * (rows != PADDING)[..., None]).sum(dim=1))


@pytest.mark.parametrize("settings", [{}, PRIVATE])
def test_a_step_on_tokens_and_embeddings_does_not_wait(settings, monkeypatch):
    x = torch.randint(5, (90, 6), generator=torch.Generator().manual_seed(0))
    x[torch.arange(6) > torch.arange(90)[:, None] % 6] = PADDING
    y, trial = torch.arange(90) % 3, Trial(steps=3, batch_size=32, lr=0.1, **settings)
    learner = Learner(MeanOfWords(), Classification(3))
    clipper = Clipper(learner, x, y, [1.0])
    assert clipper.method == "by_layer"
    parts = list(batches.text_parts(x, y, trial, batches.Source(Streams().numpy("batches"), None), 3))
    monkeypatch.setattr(loop, "text_parts", lambda *_: iter(parts))
    monkeypatch.setattr(torch.Tensor, "tolist", None)  # It reads values without an operation.
    with NoWaits():
        assert train(learner, x, y, [Member(trial, Streams())], clipper=clipper) == 3
