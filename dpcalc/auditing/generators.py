"""Finding the random generators that a step can reach, so that they can be seeded."""

import gc
import os
import random
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

Generator = Any
"""One of torch's, NumPy's or Python's. The modules `random` and `numpy.random` stand for their own."""

_KINDS = (torch.Generator, np.random.BitGenerator, random.Random)
_LEAVES = (str, bytes, int, float, torch.Tensor, np.ndarray, random.SystemRandom)
_OWN = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = (_OWN, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_MOST_OBJECTS = 20_000


def global_generators() -> list[Generator]:
    return [torch.default_generator, np.random, random, *torch.cuda.default_generators]


def reachable(step: object) -> list[Generator]:
    """The global generators, and then those that `step` holds, the nearest first."""
    found = global_generators()
    queue, seen = deque([step]), {id(step), *map(id, found)}
    while queue:
        item = queue.popleft()
        if isinstance(item, _KINDS):
            found.append(item)
            continue
        for each in _held_by(item):
            if id(each) not in seen and not isinstance(each, _LEAVES) and len(seen) < _MOST_OBJECTS:
                seen.add(id(each))
                queue.append(each)
    return found


def seed_all(generators: list[Generator], seed: int) -> None:
    """Generators that were in one state stay so, as that is a fault to find."""
    states = [fingerprint(generator) for generator in generators]
    for generator, state in zip(generators, states, strict=True):
        seed_one(generator, seed, states.index(state))


def seed_one(generator: Generator, *key: object) -> None:
    seed = zlib.crc32(repr(key).encode())
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    else:
        generator.seed(seed)


def state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if generator is np.random:
        return np.random.get_state(legacy=False)
    return generator.get_state() if isinstance(generator, torch.Generator) else generator.getstate()


def restore(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif generator is np.random or isinstance(generator, torch.Generator):
        generator.set_state(state)
    else:
        generator.setstate(state)


def fingerprint(generator: Generator) -> int:
    """Equal for equal states, in any process."""
    text = _as_bytes(state_of(generator))
    return zlib.crc32(text) << 32 | zlib.adler32(text)


def _as_bytes(state: Any) -> bytes:
    if isinstance(state, dict):
        return b"".join(map(_as_bytes, state.values()))
    return np.asarray(state).tobytes() if hasattr(state, "shape") else repr(state).encode()


def _held_by(item: object) -> Iterable[object]:
    if isinstance(item, FunctionType):
        names = _names_in(item.__code__) if is_users(item.__code__.co_filename) else []
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, *map(item.__globals__.get, names)]
    if isinstance(item, ModuleType | type):
        module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
        file = vars(module).get("__file__") if module else None
        own = vars(item) if file and is_users(file) else {}
        return [value for name, value in own.items() if name != "__builtins__"]
    return gc.get_referents(item)[:1000]  # A longer container holds data.


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *chain.from_iterable(inner)]


def is_users(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, "<frozen"))
