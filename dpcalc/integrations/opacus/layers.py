"""Checks that a backward pass gives the layers what Opacus's hooks take for granted.

The hooks here hold no state, so that a model can be copied, and they go when Opacus removes its own.
"""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from opacus.grad_sample import GradSampleHooks
from opacus.layers.dp_rnn import DPGRU, DPLSTM, DPRNN, RNNLinear
from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping

_LAYER = "dpcalc_layer"
"""On a node of the graph: the layer that a gradient enters there, or None where it leaves one."""
_MIXED = "dpcalc_mixed_batches"
_LOSS_ARITHMETIC = ("AddBackward", "SubBackward", "RsubBackward", "MulBackward", "DivBackward", "NegBackward")
"""All that Opacus lets a loop do to the losses that a ghost criterion returns."""


def watch_layers(module: Any, *, is_ghost: bool) -> list[torch.nn.Module]:
    """Hook the layers that Opacus has hooked, and return them."""
    if not isinstance(module, GradSampleHooks):
        return []
    layers = [
        layer
        for layer in module.iterate_submodules(module._module)
        if type(layer) not in (DPRNN, DPLSTM, DPGRU)
    ]
    compare_sizes = functools.partial(_compare_sizes, 0 if module.batch_first else 1)
    handles = module.autograd_grad_sample_hooks
    for layer in layers:
        # Packed sequences reach a recurrent cell with fewer rows as they end.
        if not isinstance(layer, RNNLinear):
            handles.append(layer.register_full_backward_pre_hook(compare_sizes))
        if is_ghost:
            handles.append(layer.register_full_backward_pre_hook(_mark_entry))
            handles.append(layer.register_full_backward_hook(_mark_exit))
    return layers


def _compare_sizes(batch_dim: int, layer: torch.nn.Module, _: object) -> None:
    calls = vars(layer).get("activations", ())
    if len(calls) > 1 and len({inputs[-1].shape[batch_dim] for inputs in calls}) > 1:
        vars(layer)[_MIXED] = True


def take_mixed_batches(layers: Iterable[torch.nn.Module]) -> bool:
    """Whether a backward pass has added up the rows of different batches since this was last asked."""
    marks = [vars(layer).pop(_MIXED, False) for layer in layers]
    return any(marks)


def _mark_entry(layer: torch.nn.Module, _: object) -> None:
    _running_node().metadata[_LAYER] = layer


def _mark_exit(*_: object) -> None:
    # Where no input needs a gradient, this runs at the entry too.
    _running_node().metadata.setdefault(_LAYER, None)


def _running_node() -> Any:
    return torch._C._current_autograd_node()


def losses_being_clipped() -> torch.Tensor | None:
    """The records' losses, if Opacus is between the two backward passes of ghost clipping."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        loss = frame.f_locals.get("self") if frame.f_code.co_name == "backward" else None
        if isinstance(loss, DPTensorFastGradientClipping):
            losses: torch.Tensor = loss.loss_per_sample
            return losses
    return None


def ghost_fault(losses: torch.Tensor, module: Any, trained: Iterable[torch.Tensor]) -> str | None:
    """Why the norms of the first backward pass do not bound the second's gradients, if they do not."""
    if (stray := _stray_parameter(losses, trained)) is not None:
        names = {parameter: repr(name) for name, parameter in module._module.named_parameters()}
        return (
            f"The loss uses {names.get(stray, 'a parameter')} other than by calling its layer, as a tied "
            "weight or a penalty does, so ghost clipping understates its gradient. In place of a penalty, "
            "give the optimiser weight_decay. To tie a weight, share it between two layers and use "
            'grad_sample_mode="hooks".'
        )
    if _has_shared_term(losses):
        return (
            "The loss adds a term for the whole batch to each record's, which ghost clipping cannot clip. "
            "Compute every term inside the criterion, with a value for each record."
        )
    return None


def _stray_parameter(losses: torch.Tensor, trained: Iterable[torch.Tensor]) -> torch.Tensor | None:
    """A trained parameter that the loss reaches other than through its layer, so that its norm is too low.

    This follows paths. A count of uses would miss a cast that autocast shares, and blame a layer that uses
    its own parameter twice.
    """
    trained = set(trained)
    waiting: list[tuple[Any, torch.nn.Module | None]] = [(losses.grad_fn, None)]
    seen = set(waiting)
    while waiting:
        node, layer = waiting.pop()
        if edges := node.next_functions:
            layer = node.metadata.get(_LAYER, layer)
            for earlier, _ in edges:
                if earlier is not None and (earlier, layer) not in seen:
                    seen.add((earlier, layer))
                    waiting.append((earlier, layer))
        elif getattr(node, "variable", None) in trained:
            parameter: torch.Tensor = node.variable
            if layer is None or parameter not in set(layer.parameters()):
                return parameter
    return None


def _has_shared_term(losses: torch.Tensor) -> bool:
    """Whether one number with a gradient, such as another criterion's mean, was added to every loss."""
    waiting: list[Any] = [losses.grad_fn]
    while waiting:
        node = waiting.pop()
        if node.name().startswith(_LOSS_ARITHMETIC):
            operands = [(earlier, output) for earlier, output in node.next_functions if earlier is not None]
            is_sum = node.name().startswith(("AddBackward", "SubBackward"))
            if is_sum and any(not earlier._input_metadata[output].shape for earlier, output in operands):
                return True
            waiting += [earlier for earlier, output in operands if earlier._input_metadata[output].shape]
    return False
