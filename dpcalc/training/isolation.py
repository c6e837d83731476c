"""Keeping a training and its caller's settings of torch, NumPy and Python apart."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import backends

# The generators and most settings belong to the process, so its threads take turns.
_TURN = threading.RLock()


@contextmanager
def repeatable() -> Iterator[None]:
    """Compute in float32, with gradients, and with sums in one order, whatever the caller has set."""
    with _TURN, ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("default")
        if not torch.empty(0).is_cpu:  # Naming a default device slows every operation.
            undo.enter_context(torch.device("cpu"))
        _set(undo, backends.cudnn, enabled=True, benchmark=False, deterministic=True)
        _set(undo, backends.mkldnn, enabled=True)
        _keep_full_precision(undo)
        # Once glibc has freed a block this large, it keeps smaller ones instead of faulting them in again.
        torch.empty(30 << 20, dtype=torch.uint8)
        with (
            np.errstate(all="ignore"),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.set_detect_anomaly(False),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which initialisers, dropout and transforms read, and restore them after."""
    gpus = [device] if device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(devices=gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
        yield


def _set(undo: ExitStack, settings: object, **values: object) -> None:
    for name, value in values.items():
        if getattr(settings, name) != value:
            undo.callback(setattr, settings, name, getattr(settings, name))
            setattr(settings, name, value)


def _keep_full_precision(undo: ExitStack) -> None:
    """A norm that is rounded down clips too little."""
    if not hasattr(backends, "fp32_precision"):  # Before torch 2.9.
        _set(undo, backends.cudnn, allow_tf32=False)
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        return
    cudnn: Any = backends.cudnn
    mkldnn: Any = backends.mkldnn
    operations = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    # From the general to the particular, so that a setting which follows another is never written to.
    for settings in (backends, cudnn, *operations):
        _set(undo, settings, fp32_precision="ieee")
