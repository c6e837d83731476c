"""The options that describe a federation, declared once for the command, plan files and calibration."""

from collections.abc import Mapping
from typing import get_args

from dpcalc.errors import InputError
from dpcalc.runs.federation import ClientSampling, Level, Weights
from dpcalc.runs.options import DeltaOptions, given
from dpcalc.runs.parsing import Number, Numbers

LEVELS: tuple[Level, ...] = get_args(Level)
CLIENT_SAMPLINGS: tuple[ClientSampling, ...] = get_args(ClientSampling)
WEIGHTS: tuple[Weights, ...] = get_args(Weights)


class FederationOptions(DeltaOptions, total=False):
    """Every option of a federation. A value of None counts as not given."""

    level: str | None
    client_sizes: Numbers | Mapping[str, Number] | None
    clients: Number | None
    rounds: Number | None
    fraction: Number | None
    clients_per_round: Number | None
    sigma: Numbers | None
    noise_multiplier: Numbers | None
    batch_size: Number | None
    local_epochs: Number | None
    local_steps: Number | None
    sampling: str | None
    max_batch_size: Number | None
    weights: str | None
    client_sampling: str | None
    fixed_denominator: bool | None
    adjacency: str | None
    group_size: Number | None
    method: str | None
    tolerance: Number | None


FEDERATION_OPTIONS = frozenset(FederationOptions.__annotations__)
LOCAL_OPTIONS = ("batch_size", "local_epochs", "local_steps", "max_batch_size")
"""Those that client level takes but does not need, as the server clips whatever a client trained."""


def federation_values(options: Mapping[str, object], *more: str) -> dict[str, object]:
    """As `given`, for the options of a federation and those named in `more`. Here sigma can be a list."""
    others = {name: value for name, value in options.items() if name != "noise_multiplier"}
    values = given(others, FEDERATION_OPTIONS.union(more))
    if (noise := options.get("noise_multiplier")) is not None:
        if "sigma" in values:
            raise InputError("`noise_multiplier` is another name for `sigma`. Give one.")
        values["sigma"] = noise
    return values
