"""One layer's gradients for each example, from its input and the gradient of its output."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dpcalc.training import layout, products, stacked_layers
from dpcalc.training.clipping.gradients import ByParameter, Dense, Factored, Lookups
from dpcalc.training.clipping.patches import Convolution, patches

_LINEAR = (nn.Linear, products.Linear, products.TransposedLinear)
_STACKED = (stacked_layers.Linear, stacked_layers.Conv1d, stacked_layers.Conv2d)
_FAST = (*_LINEAR, *_STACKED, nn.Conv1d, nn.Conv2d, layout.Conv1d, nn.Embedding, nn.LayerNorm)


def layer_gradients(
    layer: nn.Module,
    parameters: dict[str, nn.Parameter],
    inputs: Tensor,
    outputs: Tensor,
    seen: Tensor | None,
) -> ByParameter:
    """`outputs` is the gradient of the summed loss at the layer's output.

    `seen` has a convolution's patches, if the forward pass made them.
    """
    examples = inputs.shape[0]
    if not has_fast_path(layer):
        return _by_torch_func(layer, parameters, inputs, outputs)
    if isinstance(layer, nn.Embedding):
        return {parameters["weight"]: _of_embedding(layer, inputs, outputs)}
    if isinstance(layer, nn.LayerNorm):
        return _of_layer_norm(layer, parameters, inputs, outputs)
    if isinstance(layer, Convolution):
        inputs, outputs = patches(layer, inputs) if seen is None else seen, outputs.movedim(1, -1)
    if isinstance(layer, stacked_layers.Linear):
        outputs = outputs.contiguous()
    inputs = inputs.reshape(examples, -1, inputs.shape[-1])
    outputs = outputs.reshape(examples, -1, outputs.shape[-1])
    found: ByParameter = {}
    bias = None
    if "bias" in parameters:
        bias = found[parameters["bias"]] = Dense(
            values=outputs.sum(dim=1) if outputs.shape[1] > 1 else outputs[:, 0]
        )
    if (weight := parameters.get("weight")) is not None:
        shape = weight.shape[1:] if isinstance(layer, _STACKED) else weight.shape
        if isinstance(layer, products.TransposedLinear):
            inputs, outputs, bias = outputs, inputs, None
        found[weight] = Factored(inputs=inputs, outputs=outputs, shape=shape, bias=bias)
    return found


def has_fast_path(layer: nn.Module) -> bool:
    """Exact types only: a subclass, a patched layer or a reparametrised weight may compute something else."""
    if type(layer) not in _FAST or "forward" in vars(layer) or not isinstance(layer.weight, nn.Parameter):
        return False
    if isinstance(layer, nn.Embedding):
        return not layer.scale_grad_by_freq
    return not isinstance(layer, Convolution) or layer.groups == 1


def _of_embedding(layer: nn.Embedding, inputs: Tensor, outputs: Tensor) -> Lookups:
    rows = inputs.reshape(len(inputs), -1).long()
    values = outputs.reshape(*rows.shape, -1)
    if layer.padding_idx is not None:
        values = values.masked_fill(rows[..., None] == layer.padding_idx, 0)
    return Lookups(rows=rows, values=values, shape=layer.weight.shape)


def _of_layer_norm(
    layer: nn.LayerNorm, parameters: dict[str, nn.Parameter], inputs: Tensor, outputs: Tensor
) -> ByParameter:
    shape = layer.normalized_shape
    terms = {"weight": outputs * nn.functional.layer_norm(inputs, shape, eps=layer.eps), "bias": outputs}
    return {
        parameter: Dense(values=terms[name].reshape(len(inputs), -1, *shape).sum(dim=1))
        for name, parameter in parameters.items()
    }


def _by_torch_func(
    layer: nn.Module, parameters: dict[str, nn.Parameter], inputs: Tensor, outputs: Tensor
) -> ByParameter:
    def pulled_back(values: dict[str, Tensor], one_input: Tensor, one_output: Tensor) -> Tensor:
        result: Tensor = torch.func.functional_call(layer, values, (one_input[None],))
        return (result[0] * one_output).sum()

    # Dropout here would not be the dropout of the forward pass.
    return vectorised(pulled_back, parameters, inputs.contiguous(), outputs.contiguous(), "error")


def vectorised(
    loss: Callable[[dict[str, Tensor], Tensor, Tensor], Tensor],
    parameters: dict[str, nn.Parameter],
    first: Tensor,
    second: Tensor,
    randomness: str,
) -> ByParameter:
    """The gradient of `loss` in the parameters, for each pair of rows of `first` and `second`."""
    values = {name: parameter.detach() for name, parameter in parameters.items()}
    each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness=randomness)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        gradients = each(values, first, second)
    return {parameter: Dense(values=gradients[name]) for name, parameter in parameters.items()}
