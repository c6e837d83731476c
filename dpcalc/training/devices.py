"""Where trainings run."""

import re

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
