"""Dealing the examples out to the clients of a federation."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.calibration.subject import Person
from dpcalc.errors import InputError
from dpcalc.runs.limits import MOST_LISTED_CLIENTS
from dpcalc.training.data import Data, Split
from dpcalc.training.data.amounts import strata
from dpcalc.training.streams import Streams

Owners = NDArray[np.int64]
"""The client of each example."""

_CLIENTS = 3
_LEAST_VALIDATION_EXAMPLES = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Share:
    """What one client holds, as positions in the splits."""

    name: str
    train: Tensor
    val: Tensor | None
    """None where it has too few to judge by, so that all of the validation split stands in."""


def part(split: Split, positions: Tensor) -> Split:
    positions = positions.to(split.x.device)
    return replace(
        split, x=split.x.index_select(0, positions), y=split.y[positions], groups=None, people=None
    )


def deal(data: Data, settings: FederationSettings, seed: int) -> tuple[Share, ...]:
    """Every training example goes to one client, and every client gets one or more."""
    if settings.partition.kind == "column":
        names, train, val = _by_column(data, settings.clients)
    else:
        count = settings.clients or _CLIENTS
        if count > len(data.train):
            raise InputError(
                f"`clients` {count:,} is above the {len(data.train):,} training examples. Lower it."
            )
        names = [str(number) for number in range(1, count + 1)]
        random = Streams(seed).numpy("partition")
        _, firsts, whose = np.unique(_units(data, count), return_index=True, return_inverse=True)
        if settings.partition.kind == "iid":
            train, val = (random.permutation(size) % count for size in (len(firsts), len(data.val)))
        else:
            labels = np.concatenate([data.train.y.numpy()[firsts], data.val.y.numpy()])
            labels = strata(labels) if data.task == "regression" else labels
            classes = len(data.classes) or int(labels.max()) + 1
            shares = random.dirichlet(np.full(count, settings.partition.alpha), classes)
            train, val = (_by_class(each, shares, random) for each in np.split(labels, [len(firsts)]))
            _fill_empty(train, count, random)
        train = train[whose]
    return tuple(
        Share(name=name, train=own, val=held_out if len(held_out) >= _LEAST_VALIDATION_EXAMPLES else None)
        for name, own, held_out in zip(
            names, *(_positions(each, len(names)) for each in (train, val)), strict=True
        )
    )


def person_among(shares: tuple[Share, ...], data: Data) -> Person | None:
    """The data's person, who is at several clients if any one person's examples were dealt apart."""
    if data.person is None or data.train.people is None or not shares:
        return data.person
    people = data.train.people
    together = sum(len(np.unique(people[share.train])) for share in shares) == len(np.unique(people))
    return replace(data.person, at_one_client=data.person.at_one_client and together)


def _units(data: Data, clients: int) -> NDArray[np.int64]:
    """A number for each training example. Those of one person share it, if every client can have a person."""
    if data.train.people is not None and len(np.unique(data.train.people)) >= clients:
        return data.train.people.numpy()
    return np.arange(len(data.train))


def _by_column(data: Data, wanted: int | None) -> tuple[list[str], Owners, Owners]:
    if data.train.groups is None:
        raise InputError("`partition` needs the column that names each row's client, as column:hospital.")
    present = np.unique(data.train.groups.numpy())
    if len(present) > MOST_LISTED_CLIENTS:
        raise InputError(
            f"The column of `partition` has {len(present):,} values; the limit is {MOST_LISTED_CLIENTS:,} "
            "clients. Name a coarser column."
        )
    if wanted not in (None, len(present)):
        raise InputError(
            f"`clients` is {wanted:,}, but the column of `partition` has {len(present):,} values in the "
            "training data. Leave `clients` out."
        )
    # A value that has no training example is no client: its place lies past the last one.
    places = np.full(len(data.group_names), len(present))
    places[present] = np.arange(len(present))
    val = places[:0] if data.val.groups is None else places[data.val.groups.numpy()]
    return [data.group_names[code] for code in present], places[data.train.groups.numpy()], val


def _by_class(labels: NDArray[np.int64], shares: NDArray[np.float64], random: np.random.Generator) -> Owners:
    """Each class is cut among the clients in its own proportions."""
    owners = np.zeros(len(labels), dtype=np.int64)
    for members, proportions in zip(_positions(labels, len(shares)), shares, strict=True):
        points = (random.permutation(len(members)) + 0.5) / max(len(members), 1)
        owners[members.numpy()] = np.searchsorted(proportions.cumsum()[:-1], points)
    return owners


def _fill_empty(owners: Owners, count: int, random: np.random.Generator) -> None:
    """Move an example to each client that has none, from those that can spare one."""
    order = random.permutation(len(owners))
    held, kept = np.unique(owners[order], return_index=True)
    empty = np.setdiff1d(np.arange(count), held)
    owners[np.delete(order, kept)[: len(empty)]] = empty


def _positions(owners: Owners, count: int) -> list[Tensor]:
    """For each of the first `count` owners, in the order of the data."""
    ends = np.bincount(owners, minlength=count).cumsum()
    return [torch.from_numpy(each) for each in np.split(np.argsort(owners, kind="stable"), ends)[:count]]
