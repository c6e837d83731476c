"""Where trainings run."""

import math
import os
import re

import torch

from dpcalc.errors import InputError

CPU = torch.device("cpu")
LANES = 16
"""The numbers in a CPU's widest vector. Any that are left over take other code, which rounds otherwise."""


def in_whole_lanes(count: float) -> int:
    return LANES * math.ceil(count / LANES)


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


def gpus_for(name: str) -> list[str]:
    """The GPUs that `device` allows, as CUDA_VISIBLE_DEVICES names them. Without a number, all."""
    device = choose_device(name)
    if device == CPU:
        return []
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [each.strip() for each in visible.split(",")][:count] if visible else list(map(str, range(count)))
    return [names[device.index]] if ":" in name else names
