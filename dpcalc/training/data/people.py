"""Whose the examples are. A person's rows are alike, so a model must not be tested on those it knows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpcalc.calibration.subject import Person
from dpcalc.errors import InputError
from dpcalc.training.data.labels import listed, spelling_key
from dpcalc.training.data.records import Array, Coded, Examples, Source
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.splitting import Parts, split_clusters

# With fewer, a held-out split would be a single group.
_LEAST_GROUPS = 10


def split_people(
    source: Source, positions: Array, settings: DataSettings, rng: np.random.Generator
) -> tuple[Parts | None, list[str]]:
    """The examples at `positions`, split so that those which share an ID stay together; and those columns.

    A column counts if it leaves enough groups, together with those before it. `person` always counts.
    """
    columns: list[str] = []
    parts, clusters = None, np.arange(len(positions))
    for name, column in source.train.ids.items():
        protected = bool(settings.person) and not columns
        joined = _joined(clusters, owners(column)[positions])
        counts = protected or _are_enough(joined)
        if counts and (found := split_clusters(source, positions, joined, settings, rng)):
            parts, clusters = found, joined
            columns.append(name)
        elif protected:
            raise InputError(
                f"The {joined.max() + 1:,} values of `person` cannot be split: validation and test need a "
                "person each, and training needs every class. Give more people, or leave `person` out and "
                "give a person's most examples as `group_size`."
            )
    if source.train.copies is not None:
        joined = _joined(clusters, source.train.copies[positions])
        if _are_enough(joined):
            parts = split_clusters(source, positions, joined, settings, rng) or parts
    return parts, columns


def _are_enough(clusters: Array) -> bool:
    sizes = np.bincount(clusters)
    return bool(len(sizes) >= _LEAST_GROUPS and 2 * sizes.max() <= len(clusters))


def owners(column: Coded) -> Array:
    """A number for each row. One without an ID shares its number with no other."""
    return np.where(column.codes < 0, len(column.names) + np.arange(len(column.codes)), column.codes)


def person_of(examples: Examples, positions: Array, column: str, settings: DataSettings) -> Person:
    """Counted in all of the data, since the real job is not bound by `limit` or by this split."""
    whose = owners(examples.ids[column])[positions]
    counts = np.bincount(whose)
    groups = 0 if examples.groups is None else examples.groups.codes[positions]
    return Person(
        column=listed([column]),
        examples=int(counts.max()),
        protected=bool(settings.person),
        at_one_client=len(np.unique(whose + len(counts) * groups)) == np.count_nonzero(counts)
        or not settings.clients_are_groups,
    )


def splitting_notes(examples: Examples, columns: list[str]) -> Iterator[str]:
    if examples.copies is not None:
        yield (
            "Some rows are copies of others. They stay in one split where they can, and epsilon protects "
            "one copy."
        )
    if columns:
        yield f"Rows that share a value of {listed(columns)} stay in one split."
    if spread := [name for name in examples.ids if name not in columns]:
        yield (
            f"Rows that share a value of {listed(spread)} can be in several splits, as there are too few "
            "such groups to hold some out. New groups may score lower."
        )


def strangers(
    held_out: Examples, positions: Array, main: Examples, columns: list[str], settings: DataSettings
) -> tuple[Examples, Array]:
    """A split that came with the data, less the examples that share one of the `columns` with `main`."""
    known, notes = np.zeros(len(positions), dtype=bool), []
    for name in columns:
        if name not in held_out.ids:
            notes.append(f"It has no column {listed([name])}, so its people are taken to be new.")
            continue
        seen, column = set(map(spelling_key, main.ids[name].names)), held_out.ids[name]
        shared = [code for code, value in enumerate(column.names) if spelling_key(value) in seen]
        overlap = np.isin(column.codes[positions], shared)
        if not (known | overlap).all():
            known |= overlap
        elif settings.person and name == columns[0]:
            raise InputError(
                "Every `person` of the held-out data is in the training data too. Hold out other people or, "
                "if each file numbers its own, give them different numbers."
            )
        else:
            notes.append(f"Its values of {listed([name])} are the training data's, which may flatter it.")
    if known.any():
        notes.append(f"Left out, as their ID is in the training data too: {known.sum():,} of {len(known):,}.")
    return replace(held_out, notes=(*held_out.notes, *notes)), positions[~known]


def _joined(first: Array, second: Array) -> Array:
    """Numbers from 0 for the examples, equal for those that are linked through either numbering."""
    # Here, since most data has no IDs, and the import is slow.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = int(first.max()) + 1
    size = offset + int(second.max()) + 1
    links = coo_array((np.ones(len(first)), (first, offset + second)), shape=(size, size))
    return np.unique(connected_components(links, directed=False)[1][first], return_inverse=True)[1]
