"""Linear layers with a ReLU between each two, as in the default model, and their backward pass.

For such a model on a CPU, autograd and its hooks take about as long as the arithmetic.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dpcalc.training import products, stacked_layers, torch_internals
from dpcalc.training.objectives import Objective

_LINEAR = (nn.Linear, products.Linear, stacked_layers.Linear)


@dataclass(frozen=True, eq=False)
class Chain:
    layers: list[nn.Linear]
    flattens: bool
    """Whether the model starts by making each example one row."""

    @classmethod
    def of(cls, model: nn.Module) -> "Chain | None":
        """None for any other model, and for one that runs code of the user's."""
        steps = _steps(model)
        first = steps[0] if steps else None
        flattens = type(first) is nn.Flatten and (first.start_dim, first.end_dim) == (1, -1)
        steps = steps[1:] if flattens else steps
        is_chain = (
            len(steps) % 2 == 1
            and all(type(step) in _LINEAR and isinstance(step.weight, nn.Parameter) for step in steps[::2])
            and all(type(step) is nn.ReLU for step in steps[1::2])
            and all(each.requires_grad and each.is_cpu for each in model.parameters())
            and not any(map(torch_internals.is_patched, model.modules()))
        )
        return cls([step for step in steps if isinstance(step, nn.Linear)], flattens) if is_chain else None

    def backward_pass(
        self, objective: Objective, x: Tensor, y: Tensor
    ) -> Iterator[tuple[nn.Module, Tensor, Tensor, None]]:
        """Each layer, its inputs, the gradient of its outputs, and no patches. `x` may end in padding."""
        inputs, last = [x.flatten(1)], self.layers[-1]
        with torch.no_grad():
            for layer in self.layers[:-1]:
                inputs.append(products.affine(inputs[-1], layer.weight, layer.bias).relu_())
            outputs = products.affine(inputs[-1], last.weight, last.bias)
        slopes = objective.slopes(outputs[: len(y)], y)
        if len(y) < len(x):
            slopes = torch.constant_pad_nd(slopes, (0, 0, 0, len(x) - len(y)))
        for layer in reversed(self.layers):
            seen = inputs.pop()
            yield layer, seen, slopes, None
            if inputs:  # Back through this layer, and the ReLU before it.
                slopes = products.affine(slopes, layer.weight.detach().mT, None)
                torch.ops.aten.threshold_backward.grad_input(slopes, seen, 0, grad_input=slopes)


def _steps(model: nn.Module) -> list[nn.Module]:
    return [step for part in model for step in _steps(part)] if type(model) is nn.Sequential else [model]
