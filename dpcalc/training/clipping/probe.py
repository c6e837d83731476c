"""Try a copy of a model on a few examples, to learn how it can be clipped."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.errors import InputError
from dpcalc.training.calling import Called
from dpcalc.training.clipping.methods import Method, by_layer, by_torch_func, one_by_one
from dpcalc.training.learner import Learner
from dpcalc.training.models import BatchNorm, clone, trainable
from dpcalc.training.sampling import TOKENS_TRIED, TakesTokens, a_few
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams

Result = TypeVar("Result")

_FIX = (
    "so clipping cannot bound one example's influence under dp-sgd. Use nn.GroupNorm or nn.LayerNorm "
    "instead, or freeze a pretrained batch norm by calling its eval() in the factory."
)
# Bytes of activations and gradients to hold at once: what a CPU's cache serves well, or a GPU fills.
_WORKING_MEMORY = {"cpu": 16 << 20, "cuda": 1 << 30}


def a_few_examples(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    examples = a_few(x)
    return examples, y[torch.arange(len(examples)) * len(y) // len(examples)]  # Any valid labels will do.


def examine(learner: Learner, x: Tensor, y: Tensor) -> tuple[list[Method], int]:
    """Refuse a model that mixes examples. For any other, give its methods and its chunk size."""
    learner = Learner(_jittered(learner.model, x.device), learner.objective)
    x = x[:, :TOKENS_TRIED] if isinstance(learner.model, TakesTokens) else x
    _refuse_mixing(learner.model, x)
    methods = _usable_methods(learner, x, y)
    fits = _WORKING_MEMORY[x.device.type] // _example_bytes(learner, methods[0], x, y)
    # Below 32 examples the overhead of a pass outweighs the cache, as long as they fit in memory.
    return methods, max(1, fits, min(32, fits * 16))


def stacked_bytes(learners: Sequence[Learner], x: Tensor, y: Tensor) -> int | None:
    """What an example takes in a stack. None unless each member has there the gradients that it has alone.

    Every seed's model is tried, since one may have drawn more than its weights, such as a projection.
    """
    x, y = a_few_examples(x, y)
    members = [
        Learner(_jittered(each.model, x.device, f"member {place}"), each.objective)
        for place, each in enumerate([learners[0], *learners])
    ]
    first = members[0]
    _refuse_mixing(first.model, x)
    if _draws(first.model, x) or _changes_itself(first.model, x) or not _matches_autograd(first, x, y):
        return None
    stack = Stack.of(members)
    found = by_layer(stack, torch.cat([x] * len(members)), torch.cat([y] * len(members)))
    scales = x.new_tensor([1, 2, 4])  # Unequal, so that examples which change places are seen.
    _, totals = stack.zeros()
    for parameter, total in zip(trainable(stack.model), totals, strict=True):
        found[parameter].add_to(total, scales.repeat(len(members), 1))
    for place, member in enumerate(members):
        truth = torch.autograd.grad(member.losses(x.clone(), y) @ scales, trainable(member.model))
        if not all(_close(total[place], one) for total, one in zip(totals, truth, strict=True)):
            return None
    return _example_bytes(first, by_layer, x, y) if _ignores_a_runaway(stack, x, y) else None


@torch.no_grad()
def _ignores_a_runaway(stack: Stack, x: Tensor, y: Tensor) -> bool:
    """Whether the first member keeps its losses while the others diverge, which spoils their weights.

    A guard against large values may look at all the weights or the whole batch, and is idle until then.
    """

    def first_losses() -> Tensor:
        count = len(stack.members)
        return stack.losses(torch.cat([x] * count), torch.cat([y] * count))[: len(y)]

    usual = first_losses()
    for factor in (1e6, torch.nan):
        stack.weights[1:] *= factor
        if not _close(first_losses(), usual):
            return False
    return True


def _draws(model: nn.Module, x: Tensor) -> bool:
    """Whether a forward pass moves a global generator on, as dropout does."""
    return _next_draws(nn.Identity(), x) != _next_draws(model, x)


def _next_draws(model: nn.Module, x: Tensor) -> tuple[float, ...]:
    """Of each global generator, after a forward pass."""

    def draw(batch: Tensor) -> tuple[float, ...]:
        model(batch)
        return torch.rand((), device=x.device).item(), random.random(), np.random.random()

    return _seeded(draw, x)


@torch.no_grad()
def _changes_itself(model: nn.Module, x: Tensor) -> bool:
    """Whether a forward pass sets an attribute or a weight, as a counter or a cap on the weights does."""
    model = clone(model)

    def attributes() -> list[object]:
        return [value for layer in model.modules() for value in vars(layer).values()]

    before = attributes()
    # Large weights, so that a cap acts.
    weights = [(each, each.mul_(1000).data, each.clone()) for each in model.parameters()]
    _seeded(model, x)
    untouched = all(each.is_set_to(memory) and each.equal(values) for each, memory, values in weights)
    return not untouched or list(map(id, attributes())) != list(map(id, before))


def refuse_mixing(model: nn.Module, x: Tensor) -> None:
    """Raise unless the model treats each example alone, and keeps nothing of them outside its weights."""
    _refuse_mixing(_jittered(model, x.device), x)


def _refuse_mixing(model: nn.Module, x: Tensor) -> None:
    for name, layer in model.named_modules():
        if isinstance(layer, BatchNorm) and (layer.training or layer.running_mean is None):
            raise InputError(f"Layer {name!r} of `model`, a {type(layer).__name__}, mixes examples, {_FIX}")
    first = _fresh(model)
    usual = _outputs(first, x, "masks")
    # Dropout draws other masks for a batch of another size.
    sizes_compare = _close(usual, _outputs(_fresh(model), x, "other masks"))
    for kept in (0, -1):
        for batch in _other_company(model, x, kept, resized=sizes_compare):
            second = _fresh(model)
            try:
                output = _outputs(second, batch, "masks")[kept]
            except Exception:  # A model may reject made-up examples.
                continue
            if usual[kept].isfinite().all() and output.isfinite().all() and not _close(usual[kept], output):
                if len(batch) == len(x) and _next_draws(_fresh(model), batch) != _next_draws(
                    _fresh(model), x
                ):
                    raise InputError(
                        "How many random numbers `model` draws depends on the examples, as with nn.RReLU, so "
                        "dpcalc cannot check that it treats each one alone, which dp-sgd needs. Use "
                        "nn.LeakyReLU, or draw a number for every value."
                    )
                raise InputError(
                    f"The output of `model` for one example depends on the rest of the batch, {_FIX}"
                )
            for (name, one), other in zip(first.named_buffers(), second.buffers(), strict=True):
                if not torch.allclose(one, other, rtol=0, atol=0, equal_nan=True):
                    raise InputError(
                        f"`model` keeps statistics of the data in {name!r}, where dp-sgd adds no noise. "
                        "Build that layer with track_running_stats=False, or without the buffer."
                    )


def _other_company(model: nn.Module, x: Tensor, kept: int, *, resized: bool) -> Iterator[Tensor]:
    """Batches that have the example at `kept` in its place, among other examples."""
    yield x[[kept] * len(x)]
    if resized:
        yield torch.cat([x, x])
    if x.is_floating_point():
        # Real examples often share their extremes, as images do, which would hide x / x.max().
        stretched = (4 * x.abs() + 1) * (-1 if kept else 1)
        stretched[kept] = x[kept]
        if isinstance(model, Called) and model.arguments:
            stretched = torch.where(model.whole_numbers().to(x.device), x, stretched)
        yield stretched


def _fresh(model: nn.Module) -> nn.Module:
    """The model, or a copy where a forward pass could change its buffers. Copying is slow."""
    return model if next(model.buffers(), None) is None else clone(model)


@torch.no_grad()
def _outputs(model: nn.Module, x: Tensor, masks: str) -> Tensor:
    outputs: Tensor = _seeded(model, x, masks)
    return outputs


def _usable_methods(learner: Learner, x: Tensor, y: Tensor) -> list[Method]:
    """The fastest method that gives this model's true gradients, then the one that always does."""
    with suppress(Exception):
        if _matches_autograd(learner, x, y):
            return [by_layer, one_by_one]
    with suppress(Exception):
        _seeded(lambda batch: by_torch_func(learner.copy(), batch, y), x)
        return [by_torch_func, one_by_one]
    return [one_by_one]


def _example_bytes(learner: Learner, method: Method, x: Tensor, y: Tensor) -> int:
    """Of activations and gradients. It decides how many examples are taken at once."""
    sizes: list[int] = []

    def record(_: nn.Module, __: object, output: object) -> None:
        sizes.append(getattr(output, "nbytes", 0))

    with ExitStack() as hooks:
        for layer in learner.model.modules():
            hooks.enter_context(layer.register_forward_hook(record))
        _outputs(learner.model, x, "masks")
    for gradients in _seeded(lambda batch: method(learner, batch, y), x).values():
        sizes.append(gradients.nbytes)
    return sum(sizes) // len(x)


def _jittered(model: nn.Module, device: torch.device, name: str = "probe") -> nn.Module:
    """A copy with a little noise on its weights, since one that starts at zero would hide a fault."""
    model = clone(model)
    with Streams().as_default(name, device), torch.no_grad():
        for parameter in trainable(model):
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
    return model


def _seeded(function: Callable[[Tensor], Result], x: Tensor, masks: str = "masks") -> Result:
    """Every call draws the same dropout masks."""
    with Streams().as_default(masks, x.device):
        return function(x.clone())


def _matches_autograd(learner: Learner, x: Tensor, y: Tensor) -> bool:
    reference = _fresh(learner.model)
    found = _seeded(lambda batch: by_layer(learner, batch, y), x)
    losses = learner.objective.losses(_seeded(reference, x), y)
    for position, loss in enumerate(losses):
        scales = torch.eye(len(x), dtype=loss.dtype, device=x.device)[position]
        truth = torch.autograd.grad(loss, trainable(reference), retain_graph=True, materialize_grads=True)
        for parameter, gradient in zip(trainable(learner.model), truth, strict=True):
            total = torch.zeros_like(parameter)
            if parameter in found:
                found[parameter].add_to(total, scales)
            if not _close(total, gradient.to_dense()):
                return False
    return True


def _close(one: Tensor, other: Tensor) -> bool:
    return bool((one - other).norm() <= 1e-4 * other.norm() + 1e-7)
