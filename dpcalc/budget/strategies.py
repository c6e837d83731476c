"""Stages with correlated noise that are designed for a training, and the error of each at a target."""

import math
from dataclasses import dataclass
from functools import cache

from dpcalc.accounting.strategies import banded, blt
from dpcalc.budget import fitting
from dpcalc.budget.targets import Target
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import compose
from dpcalc.runs.toeplitz import Blt, Column

DEFAULT_BUFFERS = 4


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A stage with the least sigma that meets a target."""

    stage: DpSgd | DpFtrl
    rmse: float
    """Of the noise in the running sum of the steps, for one coordinate and in clip norms."""
    at_limit: bool
    """Whether its sigma is the least that dpcalc accounts for."""


def fitted(stage: DpSgd | DpFtrl, target: Target) -> Strategy:
    """The stage at the sigma that meets `target`, whatever its sigma is now."""
    fit = fitting.least_sigma(compose([stage], "zero-out"), 0, target)
    column = stage.column if isinstance(stage, DpFtrl) else (1.0,)
    rmse = fit.value * error(column, stage.steps)
    return Strategy(stage=stage.with_sigma(fit.value), rmse=rmse, at_limit=fit.at_limit)


def error(column: Column, steps: int) -> float:
    """The `rmse` at a sigma of 1."""
    return banded.error(blt.coefficients(column, steps) if isinstance(column, Blt) else column, steps)


def banded_stage(steps: int, separation: int, participations: int, most_bands: int | None = None) -> DpFtrl:
    """For a fixed order, at a sigma of 1. It has as many bands as keep a record's columns apart."""
    bands = min(separation if participations > 1 else steps, steps, most_bands or steps)
    column = banded.design(steps, bands, separation, participations)
    return DpFtrl(
        column=column, sigma=1, steps=steps, min_separation=separation, participations=participations
    )


def blt_stage(
    steps: int, separation: int, participations: int, most_buffers: int = DEFAULT_BUFFERS
) -> DpFtrl:
    """For a fixed order, at a sigma of 1."""
    column = blt.design(steps, separation, participations, most_buffers)
    return DpFtrl(
        column=column, sigma=1, steps=steps, min_separation=separation, participations=participations
    )


def cyclic_stage(steps: int, dataset_size: int, batch_size: int, bands: int) -> DpFtrl:
    """For cyclic sampling, at a sigma of 1. There are at most as many `bands` as steps, or as batches."""
    return DpFtrl(
        column=banded.design(steps, bands),
        sigma=1,
        steps=steps,
        min_separation=bands,
        dataset_size=dataset_size,
        batch_size=batch_size,
    )


def best_cyclic(
    steps: int, dataset_size: int, batch_size: int, target: Target, most_bands: int | None = None
) -> Strategy:
    """More bands take back more noise, and gain less from sampling. This finds about the best number."""
    most = min(dataset_size // batch_size, steps, most_bands or steps)

    @cache
    def strategy(bands: int) -> Strategy:
        return fitted(cyclic_stage(steps, dataset_size, batch_size, bands), target)

    best = bands = least = min(2, most)
    while bands < most and strategy(bands).rmse < 1.05 * strategy(best).rmse:
        bands = min(2 * bands, most)
        best = min(best, bands, key=lambda each: strategy(each).rmse)
    # A turn that is begun costs as much as a whole one, so each guess is moved to where a turn just ends.
    turns = (max(round(steps / (best * 2 ** (quarter / 4))), 1) for quarter in range(-3, 4))
    nearby = {min(max(math.ceil(steps / count), least), most) for count in turns}
    return min(map(strategy, sorted({best, *nearby})), key=lambda each: each.rmse)
