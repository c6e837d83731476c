"""A digest of a model, so that a study reuses only the trials of that very model."""

import dataclasses
import hashlib
import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cache
from numbers import Number
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.training.devices import CPU
from dpcalc.training.models import clone, trainable
from dpcalc.training.objectives import Objective
from dpcalc.training.streams import Streams

# What torch keeps on every module. Its hooks are filed under numbers that differ from run to run.
_BOOKKEEPING = vars(nn.Module()).keys() - {"training"}


def fingerprint(model: nn.Module, objective: Objective, sample: Tensor) -> str:
    """A digest that changes with the model's structure, code, settings, weights or frozen layers."""
    digest = hashlib.sha256()
    # Finding a source parses a whole file, and a transformer has hundreds of layers.
    source: Callable[[type], str] = cache(inspect.getsource)
    for name, module in model.named_modules():
        settings = {key: value for key, value in vars(module).items() if key not in _BOOKKEEPING}
        digest.update(f"{name} {type(module).__qualname__} {module.extra_repr()} {_text(settings)}".encode())
        if not type(module).__module__.startswith(("torch.", "dpcalc.")):
            with suppress(OSError, TypeError):  # A class typed at a prompt has no source.
                digest.update(source(type(module)).encode())
    step = _one_step(clone(model), objective, sample)
    digest.update(_text([*model.parameters(), *model.buffers(), *step]).encode())
    return digest.hexdigest()


def _one_step(model: nn.Module, objective: Objective, sample: Tensor) -> Iterator[Tensor | None]:
    """Outputs and gradients also show the functions, hooks and constants that the classes call on."""
    # A model that cannot train fails in its first trial, which names the cause.
    with Streams().as_default("fingerprint", CPU), torch.enable_grad(), suppress(Exception):
        yield (outputs := model(sample.clone()))
        loss = objective.losses(outputs, objective.made_up_labels(outputs)).mean()
        yield from torch.autograd.grad(loss, trainable(model), allow_unused=True)


def _text(value: object, within: tuple[int, ...] = ()) -> str:
    """The same in every process, so it has no address. `within` has the containers around the value."""
    if id(value) in within:
        return "..."
    inner = (*within, id(value))
    if value is None or isinstance(value, Number | str | bytes | range | Enum | np.generic | torch.dtype):
        return repr(value)
    if isinstance(value, Tensor):
        flat = value.detach().to_dense().cpu().flatten().clone(memory_format=torch.contiguous_format)
        content = hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()
        return f"{value.dtype} {value.shape} {value.requires_grad} {content}"
    if isinstance(value, np.ndarray):
        return _text(value.tolist(), inner)
    if isinstance(value, Mapping):
        return _text(list(value.items()), inner)
    if isinstance(value, list | tuple | Set):
        items = [_text(item, inner) for item in value]
        return f"[{', '.join(sorted(items) if isinstance(value, Set) else items)}]"
    if isinstance(value, Namespace | SimpleNamespace):
        return _text(vars(value), inner)
    if dataclasses.is_dataclass(value):
        return _text([getattr(value, field.name, None) for field in dataclasses.fields(value)], inner)
    return str(getattr(value, "__qualname__", type(value).__qualname__))
