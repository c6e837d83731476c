"""Labels that are amounts: how to tell them from classes, and their scale."""

from collections.abc import Callable

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import FEW_CLASSES, MAX_CLASSES
from dpcalc.training.data.records import Array, Coded
from dpcalc.training.data.scaling import standardiser

_STRATA = 10
# With fewer examples for each value, no classifier could learn them.
_LEAST_IN_A_CLASS = 5


def are_amounts(values: Array, what: str, *, of_images: bool = False) -> bool:
    """Whether numbers are to be predicted as such. `what` starts the message where they could be either."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= FEW_CLASSES:
        return False
    if (distinct != distinct.round()).any():
        return True
    numbered = distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct)
    if numbered and (of_images or counts.max() <= 10 * counts.min()):
        return False
    if len(distinct) > MAX_CLASSES or counts.mean() < _LEAST_IN_A_CLASS:
        return True
    raise InputError(
        f"{what} has {len(distinct):,} different whole numbers, which could be amounts or the codes of "
        "classes. Set `task` to regression or classification."
    )


def strata(values: Array) -> Array:
    """The tenth of the sorted values that each is in. Splits and clients take them as they take classes."""
    return np.searchsorted(np.sort(values), values) * _STRATA // len(values)


def coded_amounts(values: Array) -> Coded:
    return Coded(codes=strata(values), names=(), amounts=values)


def fit_scale(train: Array) -> Callable[[Array], Array]:
    """To mean 0 and deviation 1, so that clip norms and learning rates do not depend on the label's unit."""
    if train.min() == train.max():
        raise InputError("The label has a single value in the training split. A regression needs more.")
    standardise = standardiser(train[:, None], np.arange(len(train)))
    return lambda values: standardise(values[:, None]).ravel()
