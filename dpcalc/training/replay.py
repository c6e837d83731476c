"""Steps as CUDA graphs. A small step on a GPU is bound by launching its kernels, which a graph does at once.

A graph repeats the very kernels that it captured, on the same memory and with the same Python numbers. So
whatever a step changes, or reads afresh, must be a tensor on the device that is written in place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor

from dpcalc.training import torch_internals
from dpcalc.training.learner import Learner
from dpcalc.training.own_loss import OwnLoss

FEWEST_STEPS = 32
"""Enough to pay for capturing a step and for taking four more to prove it."""
_WARM_UP = 2
# Later releases find a capture's generators themselves, and print a warning for each that is registered.
_REGISTERS_GENERATORS = torch.__version__ < "2.14"
_PLAIN_LAYERS = tuple(
    f"torch.nn.modules.{name}"
    for name in (
        "activation",
        "container",
        "conv",
        "dropout",
        "flatten",
        "linear",
        "normalization",
        "padding",
        "pooling",
    )
)


def runs_only_known_code(learner: Learner) -> bool:
    """A replay runs no Python. A user's may count its calls or toss a coin, which no test of it rules out."""
    return not isinstance(learner.objective, OwnLoss) and all(
        type(layer).__module__.startswith(("dpcalc.", *_PLAIN_LAYERS))
        and not torch_internals.is_patched(layer)
        for layer in learner.model.modules()
    )


class Replay:
    """Calls `step` on tensors of fixed shapes, and soon replays it, if that is proved to change nothing.

    `state` gives every tensor that lasts from step to step, and `generators` are those that it draws from.
    """

    def __init__(
        self,
        step: Callable[..., None],
        state: Callable[[], list[Tensor]],
        generators: Sequence[torch.Generator],
        device: torch.device,
    ) -> None:
        self._step, self._state, self._device = step, state, device
        self._generators = [*generators, torch.cuda.default_generators[device.index]]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._first_inputs: list[Sequence[Tensor]] = []
        self._has_tried = False

    @contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """Call it only while this is open: the default stream cannot capture, and warm-up is by stream."""
        usual, own = torch.cuda.current_stream(self._device), _stream_on(self._device)
        own.wait_stream(usual)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(own):
                yield
        finally:
            usual.wait_stream(own)
            self._graph = None  # Left to the garbage collector, it could be freed during another's capture.

    def __call__(self, *inputs: Tensor) -> None:
        if self._graph:
            self._replay(self._graph, inputs)
            return
        self._step(*inputs)
        if self._has_tried:
            return
        self._first_inputs.append(inputs)
        if len(self._first_inputs) == _WARM_UP:
            self._has_tried = True
            with suppress(Exception):  # Memory may run out, and torch calls its graphs a beta.
                self._graph = self._proved_graph()
            self._first_inputs.clear()

    def _proved_graph(self) -> torch.cuda.CUDAGraph | None:
        """Replays in a row must end bit for bit where plain steps do, and so with fresh noise in each."""
        self._inputs = [each.clone() for each in self._first_inputs[-1]]
        graph = self._captured()
        replayed = self._rehearsed(lambda inputs: self._replay(graph, inputs))
        plain = self._rehearsed(lambda inputs: self._step(*inputs))
        pairs = zip(replayed, plain, strict=True)
        return graph if all(torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in pairs) else None

    def _captured(self) -> torch.cuda.CUDAGraph:
        torch.cuda.empty_cache()  # Nothing else frees the memory of earlier graphs.
        try:
            return self._graph_of(lambda: self._step(*self._inputs))
        except RuntimeError:
            # In some releases of torch, a failed capture blocks the generators until one succeeds.
            self._graph_of(self._inputs[0].clone)
            raise

    def _graph_of(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        """Capturing runs the Python of `work`, but none of its kernels."""
        graph = torch.cuda.CUDAGraph()
        if _REGISTERS_GENERATORS:
            for generator in self._generators:
                graph.register_generator_state(generator)
        # In the default mode, the user's other threads could spoil the capture, and fail themselves.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
        return graph

    def _replay(self, graph: torch.cuda.CUDAGraph, inputs: Sequence[Tensor]) -> None:
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        graph.replay()

    def _rehearsed(self, step: Callable[[Sequence[Tensor]], None]) -> list[Tensor]:
        """The state after the first steps are taken once more. It is then put back."""
        tensors = [each.detach() for each in self._state()]
        before = [each.clone() for each in tensors]
        positions = [each.get_state() for each in self._generators]
        try:
            for inputs in self._first_inputs:
                step(inputs)
            return [each.clone() for each in tensors] + [each.get_state() for each in self._generators]
        finally:
            for tensor, values in zip(tensors, before, strict=True):
                tensor.copy_(values)
            for generator, position in zip(self._generators, positions, strict=True):
                generator.set_state(position)


@cache
def _stream_on(device: torch.device) -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
