"""Windows of consecutive rows. None straddles two labels, groups or IDs, a dropped row or two splits."""

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import listed
from dpcalc.training.data.records import Array, Coded, Examples, Source
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.splitting import Parts, held_out_fractions, limited


def window_starts(examples: Examples, window: int, stride: int) -> Array:
    """The first row of every window."""
    breaks = np.diff(_strata(examples)) != 0
    for column in examples.ids.values():
        breaks |= np.diff(column.codes) != 0
    if examples.rows is not None:
        breaks |= np.diff(examples.rows) != 1
    edges = np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(examples)]])
    lengths = np.diff(edges)
    if lengths.max() < window:
        raise InputError(
            f"`window` is {window:,}, but no more than {lengths.max():,} consecutive rows share a label. "
            "Keep each recording's rows together and in time order, or shorten the window."
        )
    place = np.arange(len(examples)) - np.repeat(edges[:-1], lengths)
    return np.flatnonzero((place % stride == 0) & (place + window <= np.repeat(lengths, lengths)))


def split_windows(source: Source, window: int, settings: DataSettings, rng: np.random.Generator) -> Parts:
    """Hold out stretches of time, since neighbouring windows are too alike to test one another.

    The windows of each class and group form a ring, turned by the seed: test, training, validation, training.
    """
    labels = source.train.labels
    starts = window_starts(source.train, window, settings.stride or window)
    _, stratum, sizes = np.unique(_strata(source.train)[starts], return_inverse=True, return_counts=True)
    rank = np.empty(len(starts))
    rank[np.argsort(stratum, kind="stable")] = np.arange(len(starts))
    angle = (rank / sizes[stratum] + rng.random(len(sizes))[stratum]) % 1
    share = min((settings.limit or len(starts)) / len(starts), 1)
    val_share, test_share = held_out_fractions(source, round(share * len(starts)), settings)
    in_test, in_val = angle < test_share, np.abs(angle - (1 + test_share) / 2) < val_share / 2
    test = starts[in_test]
    val = _clear_of(starts[in_val], test, window)
    train = _clear_of(starts[~in_test & ~in_val], np.union1d(val, test), window)
    return limited(Parts(train=train, val=val, test=test), labels.codes, settings.limit, rng)


def check_trained(labels: Coded, train: Array, window: int) -> None:
    """Refuse a class that none of the windows at `train` has."""
    if lost := sorted(set(range(len(labels.names))) - set(np.unique(labels.codes[train]))):
        raise InputError(
            f"With `window` {window:,}, the class {listed(labels.names[index] for index in lost)} has too "
            "few consecutive rows to train on. Shorten the window, or remove those rows."
        )


def windows_per_row(starts: Array, window: int, size: int) -> Array:
    """How many of the windows each of `size` rows is in."""
    return np.cumsum(
        np.bincount(starts, minlength=size + 1) - np.bincount(starts + window, minlength=size + 1)
    )


def _strata(examples: Examples) -> Array:
    groups = np.zeros(len(examples), dtype=np.int64) if examples.groups is None else examples.groups.codes
    if examples.task == "regression":  # An amount changes within a window.
        return groups
    return np.asarray(groups * len(examples.labels.names) + examples.labels.codes)


def _clear_of(starts: Array, others: Array, window: int) -> Array:
    """The windows that share no row with any of the others."""
    before, after = (
        np.searchsorted(others, starts - window, "right"),
        np.searchsorted(others, starts + window),
    )
    return np.asarray(starts[before == after])
