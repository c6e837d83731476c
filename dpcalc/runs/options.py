"""The options that describe a run, declared once. A value of None counts as not given.

They come in groups, so that a solving function can leave out the group that it solves for.
"""

from collections.abc import Collection, Mapping
from typing import TypedDict

from dpcalc.errors import InputError
from dpcalc.runs.parsing import Number, closest, number, shown

DEFAULT_METHOD = "pld"
DEFAULT_TOLERANCE = 5e-4

ALIASES = {"sample_rate": "q", "noise_multiplier": "sigma"}


class RateOptions(TypedDict, total=False):
    """The sampling rate: `q`, or `batch_size` with `dataset_size`."""

    q: Number | None
    sample_rate: Number | None
    batch_size: Number | None


class NoiseOptions(TypedDict, total=False):
    """The noise's standard deviation divided by the clip norm."""

    sigma: Number | None
    noise_multiplier: Number | None


class LengthOptions(TypedDict, total=False):
    """How long the run is."""

    epochs: Number | None
    steps: Number | None


class DeltaOptions(TypedDict, total=False):
    """The delta at which epsilon is stated."""

    delta: Number | None


class SettingOptions(TypedDict, total=False):
    """How batches are drawn, whom the guarantee protects, and how it is computed."""

    dataset_size: Number | None
    sampling: str | None
    max_batch_size: Number | None
    adjacency: str | None
    group_size: Number | None
    method: str | None
    tolerance: Number | None


class RunOptions(RateOptions, NoiseOptions, LengthOptions, DeltaOptions, SettingOptions):
    """Every option of a run."""


RUN_OPTIONS = frozenset(RunOptions.__annotations__)


def given(options: Mapping[str, object], known: Collection[str] = RUN_OPTIONS) -> dict[str, object]:
    """The options that have a value, under their main names. One that is not `known` is refused.

    >>> given({"noise_multiplier": 4, "epochs": None})
    {'sigma': 4}
    """
    values = {}
    for name, value in options.items():
        if name not in known:
            raise InputError(_unknown(name, known))
        if value is not None:
            values[name] = value
    for alias, name in ALIASES.items():
        if alias in values:
            value = values.pop(alias)
            if number(alias, value) != number(name, values.setdefault(name, value)):
                raise InputError(f"`{alias}` is another name for `{name}`, and the two differ. Give one.")
    return values


def _unknown(name: str, known: Collection[str]) -> str:
    if name in RUN_OPTIONS:
        return f"`{name}` does not apply to this question. Leave it out."
    if close := closest(str(name), known):
        return f"There is no option {shown(name)}. Did you mean `{close}`?"
    return f"There is no option {shown(name)}. The options are {', '.join(sorted(known))}."
