"""The user's data: one reader for each source, then one way to split and scale."""

from dataclasses import replace
from typing import Any, Unpack

from dpcalc.errors import InputError
from dpcalc.options.data import DataOptions
from dpcalc.training.data.assembly import assemble
from dpcalc.training.data.inputs import Fit, fit_inputs
from dpcalc.training.data.records import Data, Split
from dpcalc.training.data.settings import describe_data
from dpcalc.training.data.sources import read

__all__ = ["Data", "Split", "load"]


def load(
    data: Any = None,
    *,
    seed: int = 0,
    clients_by: str | None = None,
    fit: Fit = fit_inputs,
    **options: Unpack[DataOptions],
) -> Data:
    """Read, split and scale the data.

    `data` is a path, a tuple (features, labels) or (features, labels, groups), a DataFrame, a torch
    Dataset, or None for scikit-learn's digits. `clients_by` is a column that names a federation's clients,
    or is empty where the data's own groups do.

    >>> digits = load()
    >>> tuple(digits.train.x.shape), len(digits.val), len(digits.test), digits.unit
    ((1257, 1, 8, 8), 270, 270, 'one image')
    """
    settings = replace(describe_data(options), clients_are_groups=clients_by is not None)
    if clients_by and settings.group is None:
        settings = replace(settings, group=clients_by, group_option="`partition`")
    elif clients_by and str(settings.group).strip().casefold() != clients_by.casefold():
        raise InputError("`partition` and `group` name different columns. Leave `group` out, or name one.")
    source = read(data, settings, seed)
    if settings.test_data is not None:
        held_out = read(settings.test_data, settings.for_held_out(source.train.task), seed, source.train)
        source = replace(source, test=held_out.train if held_out.test is None else held_out.test)
    if source.test is not None and settings.test_fraction:
        raise InputError("The data comes with a test set, so `test_fraction` has no use. Leave it out.")
    if source.val is not None and settings.val_fraction:
        raise InputError("The data comes with a validation set, so `val_fraction` has no use. Leave it out.")
    return assemble(source, settings, seed, fit)
