"""Seeded choices of examples, in proportion to the classes."""

from dataclasses import dataclass

import numpy as np

from dpcalc.training.data.records import Array, Source
from dpcalc.training.data.settings import DataSettings

_HELD_OUT_FRACTION = 0.15
# More would cost evaluation time and barely sharpen an accuracy.
_MOST_HELD_OUT = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Parts:
    """Positions of the examples in each split. A split that came with the data is empty here."""

    train: Array
    val: Array
    test: Array


def held_out_fractions(source: Source, size: int, settings: DataSettings) -> tuple[float, float]:
    """The shares of `size` examples that go to validation and to test."""
    usual = min(_HELD_OUT_FRACTION, _MOST_HELD_OUT / max(size, 1))
    return (
        (settings.val_fraction or usual) if source.val is None else 0,
        (settings.test_fraction or usual) if source.test is None else 0,
    )


def subset(positions: Array, labels: Array, count: int | None, rng: np.random.Generator) -> Array:
    """At most `count` of the positions, in order. Each class keeps its share, and one example if it can."""
    if count is None or count >= len(positions):
        return positions
    shuffled = rng.permutation(positions)
    by_class = shuffled[np.argsort(labels[shuffled].astype(np.uint16), kind="stable")]
    first = np.diff(labels[by_class], prepend=-1) != 0
    if first.sum() >= count:
        return np.sort(by_class[first][:count])
    # Evenly spaced picks from a list sorted by class round every class's share up or down.
    rest, wanted = by_class[~first], count - int(first.sum())
    picks = (np.arange(wanted) * len(rest) + rng.integers(len(rest))) // wanted
    return np.sort(np.concatenate([by_class[first], rest[picks]]))


def split(source: Source, settings: DataSettings, rng: np.random.Generator) -> Parts:
    """Split independent examples."""
    labels = source.train.labels.codes
    pool = subset(np.arange(len(labels)), labels, settings.limit, rng)
    val_size, test_size = (
        round(share * len(pool)) for share in held_out_fractions(source, len(pool), settings)
    )
    return _three_ways(pool, labels, val_size, test_size, rng)


def split_clusters(
    source: Source, positions: Array, clusters: Array, settings: DataSettings, rng: np.random.Generator
) -> Parts | None:
    """Split whole `clusters` of the examples at `positions`. None where training would lose a class."""
    labels = source.train.labels.codes[positions]
    counts = np.bincount(labels)
    # A cluster stands for its rarest class, so that every split gets its share of that.
    rarest = np.full(int(clusters.max()) + 1, len(counts))
    np.minimum.at(rarest, clusters, np.argsort(np.argsort(counts, kind="stable"))[labels])
    val_size, test_size = (
        max(round(share * len(rarest)), 1) if share else 0
        for share in held_out_fractions(source, min(settings.limit or len(labels), len(labels)), settings)
    )
    if val_size + test_size >= len(rarest):
        return None
    parts = _three_ways(np.arange(len(rarest)), rarest, val_size, test_size, rng)
    train, val, test = (np.isin(clusters, part) for part in (parts.train, parts.val, parts.test))
    if source.train.labels.names and len(np.unique(labels[train])) < np.count_nonzero(counts):
        return None
    parts = Parts(train=positions[train], val=positions[val], test=positions[test])
    return limited(parts, source.train.labels.codes, settings.limit, rng)


def limited(parts: Parts, labels: Array, limit: int | None, rng: np.random.Generator) -> Parts:
    """At most `limit` examples, of which each split keeps its share."""
    total = len(parts.train) + len(parts.val) + len(parts.test)
    if limit is None or total <= limit:
        return parts
    val, test = (subset(part, labels, len(part) * limit // total, rng) for part in (parts.val, parts.test))
    return Parts(train=subset(parts.train, labels, limit - len(val) - len(test), rng), val=val, test=test)


def _three_ways(pool: Array, labels: Array, val_size: int, test_size: int, rng: np.random.Generator) -> Parts:
    seen = subset(pool, labels, max(len(pool) - test_size, 0), rng)
    train = subset(seen, labels, max(len(seen) - val_size, 0), rng)
    return Parts(train=train, val=seen[~np.isin(seen, train)], test=pool[~np.isin(pool, seen)])
