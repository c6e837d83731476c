"""Tuning by a random number of trials, of which only the best is released."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpcalc import rounding
from dpcalc.errors import InputError

SHAPES = {"logarithmic": 0.0, "geometric": 1.0, "poisson": math.inf}
"""The distributions of the number of trials, as negative binomial ones. The first is the default."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The law of the number of trials: negative binomial without 0, or Poisson for an infinite `shape`."""

    mean: float
    shape: float

    @property
    def distribution(self) -> str:
        return next(name for name, shape in SHAPES.items() if shape == self.shape)

    def keys(self) -> dict[str, Any]:
        return {"tuning_trials": self.mean, "tuning_distribution": self.distribution}

    def conditions(self) -> str:
        """What the user must do for the bound to hold."""
        none = " If it is 0, release nothing." if math.isinf(self.shape) else ""
        return (
            f"Draw the number of trials once, from the {self.distribution} distribution with a mean of "
            f"{rounding.exact(self.mean)}, as 'dpcalc trials' does, and run exactly that many.{none} "
            "Give each trial fresh noise and batches, and settings that are drawn at random, whatever the "
            "other trials showed. No setting may spend more than the one accounted. Choose by a score on "
            "public data, or by one whose noise is counted in the trial. Release only the best trial, and "
            "keep the number secret."
        )


def describe_tuning(values: Mapping[str, Any]) -> Tuning | None:
    """The tuning that the options `tuning_trials` and `tuning_distribution` state, if any."""
    if "tuning_trials" in values:
        shape = SHAPES[values.get("tuning_distribution", "logarithmic")]
        return Tuning(mean=values["tuning_trials"], shape=shape)
    if "tuning_distribution" in values:
        raise InputError("`tuning_distribution` needs `tuning_trials`, the mean number of trials. Add that.")
    return None
