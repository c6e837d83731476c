"""The clipped sum against Opacus, and against a backward pass for each example."""

import copy
import math

import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn import functional

from dpcalc.errors import InputError
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.isolation import repeatable
from dpcalc.training.learner import Learner
from dpcalc.training.models import clone, initial_model, trainable
from dpcalc.training.objectives import Classification

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:.*weight_norm. is deprecated")

CLASSES = 4
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class Custom(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.run(self, x)


def head(features=6):
    return nn.Linear(features, CLASSES)


def twice():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Tanh(), head())


def shared():
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, head())


def frozen():
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3).eval(), nn.Flatten(), nn.Linear(48, 6), head()
    )
    model[:2].requires_grad_(False)
    model[3].weight.requires_grad_(False)
    return model


def tied_embedding():
    embed, out = nn.Embedding(CLASSES, 6), nn.Linear(6, CLASSES, bias=False)
    out.weight = embed.weight
    return Custom(lambda m, x: m.out(m.embed(x).mean(1)), embed=embed, out=out)


def embedded(**options):
    def run(m, x):
        return m.out((m.embed(x) * m.embed(x.flip(1)).cos()).flatten(1))

    return Custom(run, embed=nn.Embedding(CLASSES, 6, **options), out=head(30))


def with_positions():
    def run(m, x):
        return m.out(m.norm(m.embed(x) + m.place(torch.arange(5, device=x.device)[None])).flatten(1))

    layers = {"embed": nn.Embedding(CLASSES, 6), "place": nn.Embedding(5, 6), "norm": nn.LayerNorm(6)}
    return Custom(run, **layers, out=head(30))


def hooked():
    layer = nn.Linear(6, 6)
    layer.register_forward_hook(lambda _, __, out: 3 * out)
    return nn.Sequential(layer, head())


def behind_a_closed_gate():
    def run(m, x):
        return m.out(m.inner(x) + m.gate(functional.linear(x, m.inner.weight.T)))

    gate = nn.Linear(6, 6)
    nn.init.zeros_(gate.weight)
    return Custom(run, inner=nn.Linear(6, 6), gate=gate, out=head())


def convolution(**options):
    return lambda: nn.Sequential(nn.Conv2d(2, 4, **options), nn.Tanh(), nn.Flatten(), nn.LazyLinear(CLASSES))


def between(middle):
    return lambda: nn.Sequential(nn.Linear(6, 6), middle(), head())


ROW, SERIES, IMAGE, TOKENS = (6,), (3, 6), (2, 6, 6), None
BUILT_IN = [
    ("logistic", (1, 8, 8)),
    ("mlp", (9,)),
    ("cnn-small", (1, 28, 28)),
    ("cnn-small", (3, 70, 5)),
    ("cnn-medium", (3, 32, 32)),
    ("cnn-large", (1, 8, 8)),
    ("cnn-large", (3, 32, 32)),
    ("cnn1d", (14, 25)),
]
# The factory, an example's shape, the method that it must get, and whether Opacus can clip it.
AWKWARD = {
    "used twice": (twice, ROW, "by_layer", True),
    "shared weight": (shared, ROW, "by_layer", False),
    "frozen": (frozen, IMAGE, "by_layer", True),
    "tied embedding": (tied_embedding, TOKENS, "by_layer", False),
    "embedding with padding": (lambda: embedded(padding_idx=1), TOKENS, "by_layer", False),
    "embedding by frequency": (lambda: embedded(scale_grad_by_freq=True), TOKENS, None, False),
    "sparse embedding": (lambda: embedded(sparse=True), TOKENS, "by_layer", False),
    "positions looked up once": (with_positions, TOKENS, "by_layer", False),
    "layer norm over two axes": (
        lambda: nn.Sequential(nn.LayerNorm((6, 6), eps=0.3, bias=False), nn.Flatten(), head(72)),
        IMAGE,
        "by_layer",
        False,
    ),
    "user's hook": (hooked, ROW, "by_layer", False),
    "layer norm": (between(lambda: nn.LayerNorm(6)), ROW, "by_layer", True),
    "prelu": (between(nn.PReLU), ROW, "by_layer", True),
    "in place": (between(lambda: nn.ReLU(inplace=True)), ROW, "by_layer", False),
    "dilated": (
        convolution(kernel_size=(2, 3), dilation=2, stride=(2, 1), padding=1),
        IMAGE,
        "by_layer",
        True,
    ),
    "same": (convolution(kernel_size=3, padding="same", bias=False), IMAGE, "by_layer", True),
    "circular": (convolution(kernel_size=3, padding=1, padding_mode="circular"), IMAGE, "by_layer", False),
    "pointwise": (convolution(kernel_size=1), IMAGE, "by_layer", True),
    "long runs": (
        convolution(kernel_size=(2, 4), dilation=(2, 1), stride=(1, 2), padding=(1, 2)),
        IMAGE,
        "by_layer",
        True,
    ),
    "in place on a first convolution": (
        lambda: nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), head(16)),
        SERIES,
        "by_layer",
        False,
    ),
    "convolution first and again": (
        lambda: Custom(lambda m, x: m.out(m.conv(m.conv(x)).flatten(1)), conv=nn.Conv1d(3, 3, 3), out=head()),
        SERIES,
        "by_layer",
        False,
    ),
    "grouped": (convolution(kernel_size=3, groups=2), IMAGE, "by_layer", True),
    "group norm": (
        lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), head(64)),
        IMAGE,
        "by_layer",
        True,
    ),
    "view": (
        lambda: Custom(lambda m, x: m.out(m.conv(x).view(-1, 48)), conv=nn.Conv2d(2, 3, 3), out=head(48)),
        IMAGE,
        "by_layer",
        True,
    ),
    "in place on a sequence": (
        lambda: nn.Sequential(nn.Linear(6, 20), nn.ReLU(inplace=True), nn.Flatten(), head(60)),
        SERIES,
        "by_layer",
        False,
    ),
    "unused layer": (
        lambda: Custom(lambda m, x: m.out(x), spare=nn.Linear(2, 2), out=head()),
        ROW,
        "by_layer",
        False,
    ),
    "bare parameter": (
        lambda: Custom(lambda m, x: m.out(x * m.scale), scale=nn.Parameter(torch.tensor(2.0)), out=head()),
        ROW,
        "by_layer",
        False,
    ),
    "weight norm": (between(lambda: nn.utils.weight_norm(nn.Linear(6, 6))), ROW, None, False),
    "parametrised": (
        between(lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))),
        ROW,
        None,
        False,
    ),
    "used outside its layer": (behind_a_closed_gate, ROW, "by_torch_func", False),
    "time first": (
        lambda: Custom(
            lambda m, x: m.out(m.inner(x.transpose(0, 1)).mean(0)), inner=nn.Linear(6, 6), out=head()
        ),
        SERIES,
        "by_torch_func",
        False,
    ),
    "attention": (
        lambda: nn.Sequential(
            nn.TransformerEncoderLayer(6, 2, 8, 0.0, batch_first=True), nn.Flatten(), head(18)
        ),
        SERIES,
        None,
        False,
    ),
    "recurrent": (
        lambda: Custom(
            lambda m, x: m.out(m.rnn(x)[0][:, -1]), rnn=nn.LSTM(6, 6, batch_first=True), out=head()
        ),
        SERIES,
        None,
        False,
    ),
}


def examples(shape, count=11):
    generator = torch.Generator().manual_seed(1)
    y = torch.randint(CLASSES, (count,), generator=generator)
    if shape is TOKENS:
        return torch.randint(CLASSES, (count, 5), generator=generator), y
    return torch.randn(count, *shape, generator=generator), y


def build(model, x):
    return initial_model(model, x[:3], Classification(CLASSES), hidden=(7, 5), seed=0)


def each_gradient(model, x, y):
    model = clone(model)
    return [
        [
            gradient.to_dense()
            for gradient in torch.autograd.grad(
                functional.cross_entropy(model(one), label), trainable(model), materialize_grads=True
            )
        ]
        for one, label in zip(x[:, None], y[:, None], strict=True)
    ]


def norm(gradients):
    return math.hypot(*(float(gradient.norm()) for gradient in gradients))


def by_hand(model, x, y):
    """A clip norm that about half of the examples exceed, and the clipped sum at it."""
    gradients = each_gradient(model, x, y)
    clip = sorted(map(norm, gradients))[len(x) // 2]
    clipped = [[part * min(1, clip / norm(one)) for part in one] for one in gradients]
    return clip, [sum(column) for column in zip(*clipped, strict=True)]


def by_opacus(model, x, y, clip):
    model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Linear):
            layer.__class__ = nn.Linear if isinstance(layer, nn.Linear) else nn.Conv1d
    model = GradSampleModule(model, strict=False)
    inner = torch.optim.SGD(trainable(model), lr=1)
    optimizer = DPOptimizer(inner, noise_multiplier=0, max_grad_norm=clip, expected_batch_size=len(x))
    functional.cross_entropy(model(x), y).backward()
    optimizer.clip_and_accumulate()
    return [parameter.summed_grad for parameter in trainable(model)]


def clipper_of(model, x, y, clip, *arguments):
    return Clipper(Learner(model, Classification(CLASSES)), x, y, [clip], *arguments)


def clipped_sum(clipper, model, x, y):
    totals = {parameter: torch.zeros_like(parameter) for parameter in trainable(model)}
    clipper.add_clipped_sum(x, y, totals, 1.0)
    return [total.cpu() for total in totals.values()]


def ours(model, x, y, clip, device):
    model, x, y = clone(model).to(device), x.to(device), y.to(device)
    with repeatable():
        clipper = clipper_of(model, x, y, clip)
        return clipper.method, clipped_sum(clipper, model, x, y)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5, check_stride=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "shape"), BUILT_IN)
def test_built_in_models_take_the_fast_path_and_equal_opacus(name, shape, device):
    x, y = examples(shape)
    model = build(name, x)
    clip, expected = by_hand(model, x, y)
    method, found = ours(model, x, y, clip, device)
    assert method == "by_layer"
    assert_same(found, expected)
    assert_same(found, by_opacus(model, x, y, clip))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_models(name, device):
    factory, shape, wanted, opacus_can = AWKWARD[name]
    x, y = examples(shape)
    model = build(factory, x)
    clip, expected = by_hand(model, x, y)
    method, found = ours(model, x, y, clip, device)
    assert method == (wanted or method)
    assert_same(found, expected)
    if opacus_can:
        assert_same(found, by_opacus(model, x, y, clip))


def test_a_branch_that_the_probe_never_took_is_still_right():
    def run(m, x):
        out = m.out(x)
        rare = x[:, 0] > 50
        return out.index_put((rare,), m.rare(x[rare])) if rare.any() else out

    x, y = examples(ROW)
    model = build(lambda: Custom(run, out=head(), rare=head()), x)
    clipper = clipper_of(model, x, y, 1.0)
    x[4, 0] = 60
    expected = [[part / max(1, norm(one)) for part in one] for one in each_gradient(model, x, y)]
    assert_same(clipped_sum(clipper, model, x, y), [sum(column) for column in zip(*expected, strict=True)])


def test_a_model_is_tried_only_on_real_examples_and_on_ones_that_differ():
    x, y = examples(ROW)
    x[:9] = 1
    logarithm = build(lambda: Custom(lambda m, x: m.out(x.log()), out=head()), x)
    assert clipper_of(logarithm, x.abs() / 1000, y, 1.0).method == "by_layer"
    with pytest.raises(InputError, match="rest of the batch"):
        clipper_of(build(between(lambda: Custom(lambda _, x: x - x.mean(0))), x), x, y, 1.0)


@pytest.mark.parametrize("scale", [lambda x: x / x.max(), lambda x: x - x.min()])
def test_mixing_by_an_extreme_that_all_examples_share_is_refused(scale):
    x, y = examples(ROW)
    x = x.sigmoid()
    x[:, 0], x[:, 1] = 0, 1
    with pytest.raises(InputError, match="rest of the batch"):
        clipper_of(build(lambda: Custom(lambda m, x: m.out(scale(x)), out=head()), x), x, y, 1.0)


def test_a_model_may_reject_made_up_examples():
    def run(m, x):
        if x.min() < 0 or x.max() > 1:
            raise ValueError("out of range")
        return m.out(x)

    x, y = examples(ROW)
    x = x.sigmoid()
    assert clipper_of(build(lambda: Custom(run, out=head()), x), x, y, 1.0).method == "by_layer"


def test_dropout_keeps_the_fast_path_and_the_bound():
    x, y = examples(ROW)
    model = build(between(nn.Dropout), x)
    clipper = clipper_of(model, x, y, 0.01)
    assert clipper.method == "by_layer"
    assert norm(clipped_sum(clipper, model, x[:1], y[:1])) == pytest.approx(0.01, rel=1e-5)


@pytest.mark.parametrize("name", ["mlp", "used twice", "frozen first"])
def test_products_large_enough_for_onednn(name):
    def factory():
        first, second = nn.Linear(200, 200), nn.Linear(200, 200, bias=False)
        first.requires_grad_(name != "frozen first")
        return nn.Sequential(
            first, nn.Tanh(), first if name == "used twice" else second, nn.Tanh(), head(200)
        )

    x, y = examples((200,), count=90)
    model = build(factory, x)
    clip, expected = by_hand(model, x, y)
    method, found = ours(model, x, y, clip, "cpu")
    assert method == "by_layer"
    assert_same(found, expected)


def test_a_batch_in_several_chunks():
    x, y = examples((1, 28, 28), count=300)
    model, x = build("cnn-medium", x).double(), x.double()  # In float32, rounding flips a tie in a pooling.
    clip, expected = by_hand(model, x, y)
    assert_same(ours(model, x, y, clip, "cpu")[1], expected)


def test_per_layer_clipping_bounds_each_layer_and_adds_the_squares():
    x, y = examples(ROW)
    model = build("mlp", x)
    clipper = clipper_of(model, x, y, 0.3, "per-layer")
    expected = [
        sum(
            one[part] * min(1, 0.3 / (norm(one[part - part % 2 :][:2]) or 1))
            for one in each_gradient(model, x, y)
        )
        for part in range(6)
    ]
    assert_same(clipped_sum(clipper, model, x, y), expected)
    assert clipper.sensitivities[0] == pytest.approx(0.3 * math.sqrt(3))


def test_auto_is_the_median_norm_of_the_whole_or_of_each_layer():
    x, y = examples(ROW, count=129)
    model = build(between(nn.Tanh), x)
    gradients = each_gradient(model, x, y)
    medians = [sorted(norm(one[part]) for one in gradients)[64] for part in (slice(4), slice(2), slice(2, 4))]
    assert clipper_of(model, x, y, "auto").bounds[0] == pytest.approx(medians[:1], rel=1e-5)
    assert clipper_of(model, x, y, "auto", "per-layer").bounds[0] == pytest.approx(medians[1:], rel=1e-5)


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (lambda: nn.BatchNorm1d(3), "BatchNorm1d, mixes examples.*GroupNorm"),
        (lambda: nn.BatchNorm1d(3, track_running_stats=False).eval(), "mixes examples"),
        (lambda: Custom(lambda _, x: x - x.mean(0)), "depends on the rest of the batch"),
        (lambda: nn.Sequential(nn.Dropout(0.1), Custom(lambda _, x: x - x.mean(0))), "rest of the batch"),
        (nn.RReLU, "How many random numbers.*nn.LeakyReLU"),
        (lambda: Custom(lambda _, x: x.cumsum(0)), "depends on the rest of the batch"),
        (
            lambda: Custom(lambda m, x: x + x.mean(0).detach() * m.training),
            "depends on the rest of the batch",
        ),
        (lambda: Custom(lambda _, x: x / len(x)), "depends on the rest of the batch"),
        (lambda: nn.InstanceNorm1d(3, track_running_stats=True), "running_mean.*track_running_stats=False"),
    ],
)
def test_what_mixes_or_keeps_examples_is_refused(middle, message):
    x, y = examples(SERIES)
    model = build(lambda: nn.Sequential(nn.Linear(6, 6), middle(), nn.Flatten(), head(18)), x)
    with pytest.raises(InputError, match=message):
        clipper_of(model, x, y, 1.0)
