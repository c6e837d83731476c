"""A live accountant, for a training loop to record what it does as it goes."""

import json
import os
from collections.abc import Mapping
from typing import Self

from dpcalc.api.fitting import longest
from dpcalc.api.question import Question, about
from dpcalc.errors import InputError, UnreachableError
from dpcalc.files import path_of, within, write_text
from dpcalc.plans import documents
from dpcalc.runs import limits
from dpcalc.runs.composition import compose, require_total_steps
from dpcalc.runs.history import condensed, unit_of
from dpcalc.runs.options import given
from dpcalc.runs.parsing import Number, choice
from dpcalc.runs.sampling import ADJACENCIES
from dpcalc.runs.stage_options import DescribedStage, describe_stage
from dpcalc.runs.state import State, keys_of, read_state

_IMMUTABLE = (float, int, str)


class Accountant:
    """What a training has spent so far.

    >>> accountant = Accountant()
    >>> for _ in range(10_000):
    ...     accountant.step(sigma=4, q=0.01)
    >>> round(accountant.epsilon(delta=1e-5), 3)
    0.947
    """

    _last_options: Mapping[str, object] | None
    """The keywords of the last entry if it is a step, so that the same again need not be validated."""

    def __init__(self, *, adjacency: str | None = None, group_size: Number | None = None) -> None:
        self._adjacency = None if adjacency is None else choice("adjacency", adjacency, ADJACENCIES)
        self._group_size = 1 if group_size is None else limits.GROUP_SIZE.count("group_size", group_size)
        self._clear()

    def step(self, *, steps: Number = 1, **options: Number | None) -> None:
        """Record noisy updates. Give `sigma`, and `q` or else `dataset_size`, `batch_size` and `sampling`."""
        if options == self._last_options and type(steps) is int and steps > 0:
            self._count(steps)
            return
        self._add(_one_step(options), limits.STEPS.count("steps", steps))
        # A tensor or an array can change in place, and would still be equal to itself.
        if all(value is None or isinstance(value, _IMMUTABLE) for value in options.values()):
            self._last_options = options

    def record(self, **keys: Number | None) -> None:
        """Record any stage, by its keys: a release, or a whole epoch of a loader that shuffles."""
        self._add(*unit_of(_stated(keys)))

    def epsilon(self, delta: Number | None = None, *, tolerance: Number | None = None) -> float:
        """A proven upper bound on what has been spent, which is 0 before anything is recorded."""
        values = given({"delta": delta, "tolerance": tolerance})
        nothing = describe_stage({"mechanism": "epsilon-delta", "epsilon": 0, "delta": 0})
        question = self._question(self._stages() or (nothing,), values)
        return float(question.epsilon().upper) if self._units else 0.0

    def steps_left(
        self,
        epsilon: Number | None = None,
        delta: Number | None = None,
        *,
        mu: Number | None = None,
        advantage: Number | None = None,
        tolerance: Number | None = None,
        **options: Number | None,
    ) -> int:
        """How many more steps fit a target, which is 0 once it is spent.

        They are steps like the last one, unless `options` describe others, as they do for `step`.
        """
        like = _one_step(options) if options else next(filter(_is_step, reversed(self._units)), None)
        if like is None:
            raise InputError("No step is recorded yet. Give `sigma` and `q`, to say what kind is to come.")
        stages = (*self._stages(spare=1), like)
        question = self._question(stages, given({"delta": delta, "tolerance": tolerance}))
        target = question.target({"epsilon": epsilon, "mu": mu, "advantage": advantage})
        try:
            return longest(question.composed, len(stages) - 1, target).steps
        except UnreachableError:
            return 0

    @property
    def steps(self) -> int:
        """How many steps of DP-SGD are recorded."""
        entries = zip(self._units, self._counts, strict=True)
        return sum(unit.total_steps * count for unit, count in entries if unit.training)

    @property
    def stages(self) -> list[dict[str, object]]:
        """What is recorded, as the `stages` of `dpcalc.epsilon` and its kin."""
        return [keys_of(stage) for stage in self._stages()]

    def state_dict(self) -> dict[str, object]:
        """The whole state as plain data, for a checkpoint."""
        return State(stages=self._stages(), adjacency=self._adjacency, group_size=self._group_size).plain()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Replace all that is recorded, and the adjacency and group size, by a `state_dict`."""
        read = read_state(state)
        self._adjacency, self._group_size = read.adjacency, read.group_size
        self._clear()
        for stage in read.stages:
            self._add(*unit_of(stage))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state as JSON. A crash leaves the old file or the new one, never a part."""
        write_text(path_of("path", path), json.dumps(self.state_dict(), indent=1) + "\n", overwrite=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The accountant that `save` wrote."""
        file = path_of("path", path)
        state, accountant = documents.load(file, ".json"), cls()
        with within(file):
            accountant.load_state_dict(state)
        return accountant

    def __repr__(self) -> str:
        return f"<dpcalc.Accountant: steps={self.steps}, stages={len(self._units)}>"

    def _clear(self) -> None:
        self._units: list[DescribedStage] = []
        self._counts: list[int] = []
        self._total_steps = 0
        self._by_sampler: dict[str | None, DescribedStage] = {}
        self._last_options = None

    def _add(self, unit: DescribedStage, count: int) -> None:
        require_total_steps(self._total_steps + unit.total_steps * count)
        if not self._units or unit != self._units[-1]:
            # A stage that fits no adjacency with the earlier ones is refused now, before it is trained on.
            by_sampler = self._by_sampler | {unit.training.sampling if unit.training else None: unit}
            compose(list(by_sampler.values()), adjacency=self._adjacency, group_size=self._group_size)
            self._by_sampler = by_sampler
            self._units.append(unit)
            self._counts.append(0)
        self._last_options = None
        self._counts[-1] += count
        self._total_steps += unit.total_steps * count

    def _count(self, steps: int) -> None:
        require_total_steps(self._total_steps + steps)
        self._counts[-1] += steps
        self._total_steps += steps

    def _stages(self, spare: int = 0) -> tuple[DescribedStage, ...]:
        return condensed(zip(self._units, self._counts, strict=True), limits.MOST_STAGES - spare)

    def _question(self, stages: tuple[DescribedStage, ...], values: Mapping[str, object]) -> Question:
        return about(compose(stages, adjacency=self._adjacency, group_size=self._group_size), values)


def _stated(keys: Mapping[str, object]) -> DescribedStage:
    stage = describe_stage(keys)
    # A saved state can decide a gate, and most loaders with a batch size shuffle.
    if keys.get("batch_size") is not None and keys.get("sampling") is None:
        raise InputError(
            "`batch_size` needs `sampling`, as an accountant never guesses how batches are drawn. "
            "Give poisson if each record joins each batch independently, or shuffle if the loader shuffles."
        )
    return stage


def _one_step(options: Mapping[str, object]) -> DescribedStage:
    if others := sorted(options.keys() & {"mechanism", "epochs", "steps", "repeat"}):
        raise InputError(f"`{others[0]}` does not describe a step. Give a whole stage to `record`.")
    step = _stated({**options, "steps": 1})
    if not _is_step(step):
        raise InputError(
            "A loader that shuffles is charged by the epoch, which single steps do not show. As each epoch "
            'starts, call record(sampling="shuffle", epochs=1, ...) with its least `sigma`.'
        )
    return step


def _is_step(unit: DescribedStage) -> bool:
    return unit.training is not None and unit.training.sampling != "shuffle"
