"""Samplers to train with. Each yields one epoch's lists of indices, and describes itself to the accountant.

>>> import dpcalc
>>> sampler = BallsInBins(dataset_size=60_000, batch_size=256)
>>> sum(len(batch) for batch in sampler)
60000
>>> round(dpcalc.epsilon(stages=[sampler.stage(sigma=1.1, epochs=60)]).epsilon, 2)
2.34
"""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpcalc.errors import InputError
from dpcalc.options.kinds import Number, Numbers
from dpcalc.options.stages import read_stage
from dpcalc.runs import limits, parsing

__all__ = ["BallsInBins", "Cyclic", "Padded", "Poisson", "Sampler", "TruncatedPoisson"]

Indices = NDArray[np.int64]
_Streams = Callable[[int], np.random.Generator]
"""One epoch's independent generators, by number."""


class Sampler(ABC):
    """What the samplers share. Each iteration draws a fresh epoch, or the rest of one that was loaded."""

    def __init__(
        self,
        dataset_size: Number,
        batch_size: Number,
        seed: int | None = None,
        *,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.dataset_size = limits.RECORDS.count("dataset_size", dataset_size)
        self.batch_size = limits.RECORDS.count("batch_size", batch_size)
        self.world_size = _whole("world_size", world_size, least=1)
        self.rank = _whole("rank", rank, most=self.world_size - 1)
        self._seed = secrets.randbits(128) if seed is None else _whole("seed", seed)
        self._epochs = 0
        """How many have been begun."""
        self._drawn = 0
        """The batches drawn in the last of them."""
        self._resumes = False
        self.draw_fingerprint = 0
        """Of the last iteration. It is equal on ranks that draw the same batches."""
        read_stage(self.description() | {"sigma": 1, "steps": 1})

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """The keys of a stage that say how its batches are drawn."""

    @abstractmethod
    def _batches(self, streams: _Streams, epoch: int, start: int) -> Iterator[Indices]:
        """An epoch's batches over all ranks, from the one at `start`."""

    def stage(self, *, sigma: Number, epochs: Number = None) -> dict[str, Any]:
        """So many iterations over this sampler as a stage. The default is all that it has begun."""
        if epochs is None and not self._epochs:
            raise InputError("The sampler has drawn nothing yet. Give `epochs`: how many it will draw.")
        count = self._epochs if epochs is None else limits.STEPS.count("epochs", epochs)
        return self.description() | {"sigma": sigma, "steps": count * len(self)}

    def __len__(self) -> int:
        return -(-self.dataset_size // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return self.draw()

    def draw(self, *salt: int) -> Iterator[list[int]]:
        """One iteration. With another `salt`, the same seed gives independent batches."""
        if not self._resumes:
            self._epochs, self._drawn = self._epochs + 1, 0
        epoch, start, seed, self._resumes = self._epochs, self._drawn, self._seed, False
        self.draw_fingerprint = hash((seed, epoch, start, *salt)) % 2**62

        def streams(number: int) -> np.random.Generator:
            return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, number, *salt)))

        for drawn, batch in enumerate(self._batches(streams, epoch, start), start=start + 1):
            if epoch == self._epochs:
                self._drawn = drawn
            yield self._shard(batch)

    def state_dict(self, used: int | None = None) -> dict[str, Any]:
        """Plain data for a checkpoint. It holds the seed, so it is as secret as the batches.

        A loader's workers read ahead, so inside an epoch give the number of its batches that were `used`.
        """
        drawn = self._drawn if used is None else _whole("used", used, most=self._drawn)
        # JSON's readers round a number as long as the seed.
        return {
            "sampler": self.description(),
            "seed": str(self._seed),
            "epochs": self._epochs,
            "batches": drawn,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`: the next iteration yields what its epoch has left, or else a new one."""
        if not isinstance(state, Mapping) or state.get("sampler") != self.description():
            raise InputError(
                f"This is not the state of a {type(self).__name__} with these sizes. "
                "Make the sampler as it was when its `state_dict` was saved."
            )
        seed = state.get("seed")
        self._seed, self._epochs, self._drawn = (
            _whole("seed", int(seed) if isinstance(seed, str) and seed.isdecimal() else seed),
            _whole("epochs", state.get("epochs")),
            _whole("batches", state.get("batches"), most=len(self)),
        )
        self._resumes = self._is_inside_epoch

    @property
    def _is_inside_epoch(self) -> bool:
        return self._epochs > 0 and self._drawn < len(self)

    def _sizes(self) -> dict[str, Any]:
        return {"dataset_size": self.dataset_size, "batch_size": self.batch_size}

    def _shard(self, batch: Indices) -> list[int]:
        # Each record is decided by one rank alone, so the law is right whether or not their seeds agree.
        own: list[int] = batch[batch % self.world_size == self.rank].tolist()
        return own


class Poisson(Sampler):
    """Each record joins each batch independently, with chance `batch_size` / `dataset_size`."""

    def description(self) -> dict[str, Any]:
        return {"sampling": "poisson", **self._sizes()}

    def _batches(self, streams: _Streams, epoch: int, start: int) -> Iterator[Indices]:
        for step in range(start, len(self)):
            yield _sample(streams(step), self.dataset_size, self.batch_size / self.dataset_size)


class TruncatedPoisson(Sampler):
    """As `Poisson`, but a batch above `max_batch_size` is cut at random. The default cap is far out.

    With `pad`, each batch is filled up with the index `dataset_size`, which a `Padded` data set reads.
    """

    def __init__(
        self,
        dataset_size: Number,
        batch_size: Number,
        seed: int | None = None,
        *,
        max_batch_size: Number = None,
        pad: bool = False,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if max_batch_size is None:
            mean = limits.RECORDS.count("batch_size", batch_size)
            max_batch_size = mean + math.ceil(6 * math.sqrt(mean)) + 6
        self.max_batch_size, self.pad = limits.RECORDS.count("max_batch_size", max_batch_size), pad
        super().__init__(dataset_size, batch_size, seed, rank=rank, world_size=world_size)
        if self.world_size > 1 and seed is None:
            raise InputError(
                "The ranks cut one batch together, so they need the same `seed`. "
                "Draw it on one rank with secrets.randbits(128), and send it to the others."
            )

    def description(self) -> dict[str, Any]:
        return {"sampling": "truncated", **self._sizes(), "max_batch_size": self.max_batch_size}

    def _batches(self, streams: _Streams, epoch: int, start: int) -> Iterator[Indices]:
        for step in range(start, len(self)):
            rate = self.batch_size / self.dataset_size
            yield _sample(streams(step), self.dataset_size, rate, most=self.max_batch_size)

    def _shard(self, batch: Indices) -> list[int]:
        # Dealt out in turn, so that no rank has more than its share of the cap.
        own: list[int] = batch[self.rank :: self.world_size].tolist()
        share = -(-self.max_batch_size // self.world_size)
        return own + [self.dataset_size] * (share - len(own)) if self.pad else own


class BallsInBins(Sampler):
    """In each epoch every record goes to one batch, drawn uniformly and afresh."""

    def description(self) -> dict[str, Any]:
        return {"sampling": "balls-in-bins", **self._sizes()}

    def _batches(self, streams: _Streams, epoch: int, start: int) -> Iterator[Indices]:
        bins = streams(0).integers(len(self), size=self.dataset_size, dtype=np.min_scalar_type(len(self)))
        records, ends = bins.argsort(kind="stable"), np.bincount(bins, minlength=len(self)).cumsum()
        for step in range(start, len(self)):
            yield records[ends[step - 1] if step else 0 : ends[step]]


class Cyclic(Sampler):
    """For banded correlated noise: step i is a Poisson sample of the indices that are i modulo `bands`."""

    def __init__(
        self,
        dataset_size: Number,
        batch_size: Number,
        seed: int | None = None,
        *,
        bands: Number = 1,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.bands = limits.Limit(least=1, most=100_000).count("bands", bands)
        super().__init__(dataset_size, batch_size, seed, rank=rank, world_size=world_size)

    def description(self) -> dict[str, Any]:
        """With the coefficients of independent noise."""
        coefficients = [1.0] + [0.0] * (self.bands - 1)
        return {"mechanism": "dp-ftrl", "sampling": "cyclic", **self._sizes(), "coefficients": coefficients}

    def stage(self, *, sigma: Number, epochs: Number = None, coefficients: Numbers = None) -> dict[str, Any]:
        """One stage for the whole training, as its noise is correlated by these `coefficients` throughout."""
        given = () if coefficients is None else parsing.numbers("coefficients", coefficients, parsing.number)
        if len(given) != self.bands:
            raise InputError(
                f"Give one of the noise's `coefficients` for each of the {self.bands:,} `bands`, "
                f"not {len(given):,}."
            )
        return super().stage(sigma=sigma, epochs=epochs) | {"coefficients": list(given)}

    def draw(self, *salt: int) -> Iterator[list[int]]:
        if self._is_inside_epoch and not self._resumes:
            raise InputError(
                "The last epoch was left unfinished, and a new one would read some records too soon. To go "
                "on, call load_state_dict(state_dict(used=...)) with the batches of it that were trained on."
            )
        yield from super().draw(*salt)

    def state_dict(self, used: int | None = None) -> dict[str, Any]:
        if used is None and self._is_inside_epoch:
            raise InputError(
                "Give `used`: how many batches of this epoch were trained on. None may be skipped."
            )
        return super().state_dict(used)

    def _batches(self, streams: _Streams, epoch: int, start: int) -> Iterator[Indices]:
        rate = self.batch_size / (self.dataset_size // self.bands)
        for step in range(start, len(self)):
            part = range(((epoch - 1) * len(self) + step) % self.bands, self.dataset_size, self.bands)
            yield part.start + self.bands * _sample(streams(step), len(part), rate)


class Padded:
    """A data set of (record, 1.0), in which the index of padding gives (`blank`, 0.0).

    Multiply each row's loss by that weight. `blank` has a record's shape, and must not come from the data.
    """

    def __init__(self, dataset: Any, blank: Any) -> None:
        self.dataset, self.blank = dataset, blank

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, np.float32]:
        if index == len(self):
            return self.blank, np.float32(0)
        return self.dataset[index], np.float32(1)


def _sample(generator: np.random.Generator, size: int, rate: float, most: int | None = None) -> Indices:
    """A Poisson sample has a binomial size, and is uniform given that. So is one that was cut at random."""
    count = min(generator.binomial(size, rate), most or size)
    return np.sort(generator.choice(size, count, replace=False, shuffle=False))


def _whole(name: str, value: object, *, least: int = 0, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if math.isinf(most) else f"from {least} to {most}"
        raise InputError(f"`{name}` must be a whole number {span}, not {parsing.shown(value)}.")
    return int(value)
