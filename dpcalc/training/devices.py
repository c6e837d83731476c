"""Where trainings run, and the settings that make them repeatable there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dpcalc.errors import InputError

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise InputError(f"`device` must be auto, cpu, cuda or cuda:N, not {name!r}.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"`device` is {name}, but torch finds {count} GPUs here. Use auto or cpu.")
    return torch.device("cuda", index)


@contextmanager
def repeatable() -> Iterator[None]:
    """Make sums run in one order, whatever the number of jobs, and restore torch's settings after.

    Convolutions keep full precision, since a norm that is rounded down clips too little.
    """
    # Once glibc has freed a block this large, it keeps smaller ones instead of faulting them in every step.
    torch.empty(30 << 20, dtype=torch.uint8)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
