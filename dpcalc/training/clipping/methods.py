"""Three ways to each example's gradient, from the fastest to the most general."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from dpcalc.training.clipping.gradients import ByParameter, Dense, Gradients, summed
from dpcalc.training.clipping.layers import has_fast_path, layer_gradients, vectorised
from dpcalc.training.clipping.patches import Convolution, forward_by_patches
from dpcalc.training.learner import Learner
from dpcalc.training.models import trainable
from dpcalc.training.products import outputs_only
from dpcalc.training.torch_internals import may_be_view

Method = Callable[[Learner, Tensor, Tensor], ByParameter]


def by_layer(learner: Learner, x: Tensor, y: Tensor) -> ByParameter:
    """One backward pass, to the layers' outputs only.

    Right where each weight is used by its own layer alone, on one tensor with the examples first. The
    result may have a few more rows than `x`, all zero.
    """
    x = learner.padded(x)
    chain = learner.chain_for(x)
    calls = chain.backward_pass(learner.objective, x, y) if chain else _by_autograd(learner, x, y)
    uses: dict[nn.Parameter, list[Gradients]] = defaultdict(list)
    for layer, inputs, outputs, seen in calls:
        for parameter, gradients in layer_gradients(
            layer, learner.layers[layer], inputs, outputs, seen
        ).items():
            uses[parameter].append(gradients)
    return {parameter: summed(parts) for parameter, parts in uses.items()}


def _by_autograd(
    learner: Learner, x: Tensor, y: Tensor
) -> Iterator[tuple[nn.Module, Tensor, Tensor, Tensor | None]]:
    """Each call of a layer: its inputs, the gradient of its outputs, and any patches that it made."""
    calls: list[tuple[nn.Module, Tensor, Tensor | None]] = []
    patches: dict[nn.Module, Tensor] = {}
    edges: list[GradientEdge] = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if isinstance(layer, nn.Embedding) and output.ndim > 2 and len(output) == 1 == len(arguments):
            # A transformer looks its positions up once, for all the examples.
            arguments = (arguments[0].expand(len(x), *arguments[0].shape[1:]),)
            output = output.expand(len(x), *output.shape[1:])
        if len(arguments) != 1 or not arguments[0].shape[:1] == output.shape[:1] == x.shape[:1]:
            raise ValueError("a layer does not see the examples first")
        seen = patches.pop(layer, None)
        if output.requires_grad:
            # An edge outlives an in-place activation, unless the output is a view.
            output = output.clone() if may_be_view(output) else output
            calls.append((layer, arguments[0].detach(), seen))
            edges.append(get_gradient_edge(output))
        return output

    with outputs_only(), ExitStack() as hooks:
        for layer in learner.layers:
            hooks.enter_context(layer.register_forward_hook(record, prepend=True))
            if isinstance(layer, Convolution) and has_fast_path(layer):
                hooks.enter_context(forward_by_patches(layer, patches))
        loss = learner.losses(x, y).sum()
    outputs = torch.autograd.grad(loss, edges, allow_unused=True)
    for (layer, inputs, seen), output in zip(calls, outputs, strict=True):
        if output is not None:
            yield layer, inputs, output, seen


def by_torch_func(learner: Learner, x: Tensor, y: Tensor) -> ByParameter:
    """The whole model, vectorised over examples that each pass through it alone."""
    parameters = {name: value for name, value in learner.model.named_parameters() if value.requires_grad}

    def loss(values: dict[str, Tensor], example: Tensor, label: Tensor) -> Tensor:
        outputs = torch.func.functional_call(learner.model, values, (example[None],))
        return learner.objective.losses(outputs, label[None]).sum()

    return vectorised(loss, parameters, x, y, "different")


def one_by_one(learner: Learner, x: Tensor, y: Tensor) -> ByParameter:
    """A backward pass for each example: for recurrent layers, and code that branches on the data."""
    parameters = trainable(learner.model)
    gradients = [
        torch.autograd.grad(learner.losses(example.clone(), label).sum(), parameters, materialize_grads=True)
        for example, label in zip(x[:, None], y[:, None], strict=True)
    ]
    return {
        parameter: Dense(values=torch.stack([gradient.to_dense() for gradient in column]))
        for parameter, column in zip(parameters, zip(*gradients, strict=True), strict=True)
    }
