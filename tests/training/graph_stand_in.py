"""As much of a GPU as a CPU can play: its branches of the code, its rules for a step, and its graphs."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dpcalc.training import replay
from dpcalc.training.noise import Noise


def waits(operation, arguments):
    """Whether the host would need a value from the device, to return it or to size the result."""
    if operation is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return bool({Tag.data_dependent_output, Tag.dynamic_output_shape} & set(operation.tags))


class NoWaits(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert not waits(operation, arguments), f"{operation} waits for the device"
        return operation(*arguments, **keywords or {})


class Graph(TorchDispatchMode):
    """As torch.cuda.CUDAGraph. It replays calls on their very memory, with their Python numbers frozen.

    A capture must leave no trace, so what it wrote and drew is put back at its end.
    """

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.generators = [], [], {}

    def register_generator_state(self, generator):
        self.generators[generator.initial_seed()] = generator, generator.get_state()

    def capture_begin(self, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, values in reversed(self.overwritten):
            tensor.copy_(values)
        for generator, state in self.generators.values():
            generator.set_state(state)

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if waits(operation, arguments) or operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operation} is not permitted while capturing")
        if keywords.get("generator") and keywords["generator"].initial_seed() not in self.generators:
            raise RuntimeError("The generator is not registered")
        if operation.is_view or Tag.inplace_view in operation.tags:
            return operation(*arguments, **keywords)
        given = memory_of((arguments, keywords))
        for place, declared in enumerate(operation._schema.arguments):
            if declared.alias_info and declared.alias_info.is_write:
                written = given[0][place] if place < len(arguments) else given[1][declared.name]
                self.overwritten += [(each, each.clone()) for each in tree_leaves(written)]
        result = operation(*arguments, **keywords)
        self.calls.append((operation, *given, memory_of(result)))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, arguments, keywords, results in self.calls:
            for fixed, fresh in zip(
                *map(tree_leaves, (results, operation(*arguments, **keywords))), strict=True
            ):
                if fixed is not None:
                    fixed.copy_(fresh)


def memory_of(values):
    """A kernel keeps its addresses, whatever the tensors are pointed at later."""
    return tree_map_only(Tensor, lambda tensor: tensor.data, values)


def play_a_gpu(monkeypatch):
    usual = Noise.__init__

    def with_torch_generators(self, streams, purpose, device):
        usual(self, streams, purpose, device)
        self.generators = [each.generator(purpose, device) for each in streams]

    monkeypatch.setattr(Noise, "__init__", with_torch_generators)
    monkeypatch.setattr(Tensor, "is_cpu", False)
    monkeypatch.setattr(Tensor, "is_cuda", True)
    # Only a CPU's one_hot reads its labels, to check them.
    monkeypatch.setattr(
        "dpcalc.training.objectives.one_hot", lambda labels, classes: labels[:, None] == torch.arange(classes)
    )
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "default_generators", {None: torch.default_generator})
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(replay, "_REGISTERS_GENERATORS", True)
    monkeypatch.setattr(replay, "_stream_on", Mock())
    monkeypatch.setattr(Graph, "replays", 0)
