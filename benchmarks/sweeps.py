"""What the suites on training share: Opacus's side of a sweep, and a turn in a process of its own."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from torch import nn


def with_opacus(model: nn.Module, optimizer: Any, loader: Any, sigma: float, mode: str) -> tuple[Any, ...]:
    """The model, the optimiser, the loss and the loader to train with. A sigma of 0 leaves them plain."""
    from opacus import PrivacyEngine  # Here, so that dpcalc's process does not hold it.

    criterion = nn.CrossEntropyLoss()
    if not sigma:
        return model, optimizer, criterion, loader
    model, optimizer, *ghost_loss, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=optimizer,
        criterion=criterion,
        data_loader=loader,
        noise_multiplier=sigma,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    return model, optimizer, ghost_loss[0] if ghost_loss else criterion, loader


def with_peak(seconds: Callable[..., float], *arguments: object) -> tuple[float, int]:
    """What the call returns in a fresh process, and that process's peak memory in bytes."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        taken = process.submit(seconds, *arguments).result()
        status = process.submit(Path("/proc/self/status").read_text).result()
    # getrusage would report the parent's peak, where that is higher.
    return taken, int(status.partition("VmHWM:")[2].split()[0]) * 1024
