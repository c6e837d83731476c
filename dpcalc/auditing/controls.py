"""Steering torch's random draws and gradients while a step runs, with no change to its code."""

import inspect
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dpcalc.auditing import generators

_GAUSSIAN = ("normal", "normal_", "randn", "randn_like")
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_HALF = (torch.float16, torch.bfloat16)


@dataclass(frozen=True, kw_only=True)
class Control:
    """How a run differs from the real job. In each, dropout and the like treat all records alike."""

    seed: int | None = 0
    """For every generator, once the job is built. With None they stay as `build` left them."""
    build_seed: int = 0
    """For the global generators, before the job is built."""
    held: bool = True
    """Whether torch's draws depend on `seed` alone, and not on their generator or on earlier draws."""
    level: float | None = 0.0
    """If given, each standard normal draw of torch's has this value."""
    gain: float = 1.0
    """What each loss is multiplied by before its gradient is taken."""


@dataclass
class Seen:
    """What one update drew and computed with."""

    gaussians: int = 0
    states: list[int] = field(default_factory=list)
    """Of the generator before each Gaussian draw, unless they were held."""
    moved: list[int] = field(default_factory=list)
    """The new states of the generators that it moved, in a run without a seed."""
    has_dropout: bool = False
    """Or any other draw for each record."""
    has_backward: bool = False
    """Since the last call of the step began."""
    eps: float = 0.0
    """Of the coarsest half precision in which it computed."""


class Gain(TorchFunctionMode):
    def __init__(self, gain: float, seen: Seen) -> None:
        super().__init__()
        self.gain, self.seen = gain, seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _BACKWARD:
            self.seen.has_backward = True
            if self.gain != 1:
                losses, *others = args
                with torch.enable_grad():
                    single = isinstance(losses, Tensor)
                    args = (losses * self.gain if single else [each * self.gain for each in losses], *others)
        return func(*args, **(kwargs or {}))


class SteeredDraws(TorchDispatchMode):
    """Sees each random operation, also those inside dropout, attention and `vmap`."""

    def __init__(
        self, control: Control, seen: Seen, *, step: int, layers: Collection[int], shapes: Collection[object]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.control, self.seen, self.gain = control, seen, Gain(control.gain, seen)
        self.records = 0
        self._step, self._layers, self._shapes = step, layers, shapes
        self._counts: Counter[object] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, args, kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.dtype in _HALF:
            self.seen.eps = max(self.seen.eps, torch.finfo(result.dtype).eps)
        return result

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        sized = (
            getattr(each, "shape", each) for each in args if isinstance(each, Tensor | list | torch.Size)
        )
        shape = tuple(next(sized, ()))
        own = kwargs.get("generator")
        sources = [own] if own else [torch.default_generator, *torch.cuda.default_generators]
        if self._is_for_records(shape):
            self.seen.has_dropout = True
            return _alike_for_all(name, _seeded(sources, name, func, args, kwargs), args)
        if self.control.held:
            self._counts[name, shape] += 1
            key = (self.control.seed, self._step, name, shape, self._counts[name, shape])
            drawn = _seeded(sources, key, func, args, kwargs)
        else:
            before = list(map(generators.fingerprint, sources))
            drawn = func(*args, **kwargs)
            if name in _GAUSSIAN:
                moved = zip(before, map(generators.fingerprint, sources), strict=True)
                self.seen.states += [old for old, new in moved if old != new]
        if name not in _GAUSSIAN:
            return drawn
        self.seen.gaussians += drawn.numel()
        return drawn if self.control.level is None else _at_level(name, drawn, args, self.control.level)

    def _is_for_records(self, shape: tuple[int, ...]) -> bool:
        """Whether a draw is dropout, augmentation or the like, and so no noise on the update."""
        if not self.seen.has_backward and shape[:1] == (self.records,) and shape not in self._shapes:
            return True
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self._layers:
                return True
        return False


def _seeded(sources: list[Any], key: object, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    states = [source.get_state() for source in sources]
    for source in sources:
        generators.seed_one(source, key)
    try:
        return func(*args, **kwargs)
    finally:
        for source, state in zip(sources, states, strict=True):
            source.set_state(state)


def _alike_for_all(name: str, drawn: Any, args: Any) -> Any:
    """One of the outcomes that the draw could have had, and the same for each record."""
    if name in _GAUSSIAN:
        return _at_level(name, drawn, args, 0.0)
    if name == "native_dropout":
        return args[0] / (1 - args[1]), torch.ones_like(drawn[1])
    if name.startswith("bernoulli"):
        return drawn.fill_(1)
    if name.startswith(("rand_", "randint", "uniform")) or name == "rand":
        return drawn.fill_(drawn.flatten()[0].item()) if drawn.numel() else drawn
    return drawn


def _at_level(name: str, drawn: Tensor, args: Any, level: float) -> Tensor:
    given = {"normal": args[:2], "normal_": args[1:3]}.get(name, ())
    mean, deviation = given[0] if given else 0.0, given[1] if len(given) > 1 else 1.0
    return drawn.zero_().add_(mean + level * deviation)
