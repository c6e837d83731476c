"""A live accountant, for a training loop to record what it does as it goes."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from dpcalc.budget import fitting
from dpcalc.budget.live import Repeated
from dpcalc.budget.meter import meter_for
from dpcalc.budget.targets import read_target
from dpcalc.errors import InputError, UnreachableError
from dpcalc.files import path_of, within, write_text
from dpcalc.options.commands import EpochsOptions
from dpcalc.options.kinds import Number
from dpcalc.options.option import read
from dpcalc.options.run import Accounting, Unit
from dpcalc.options.stages import keys_of, read_stage, require_stated
from dpcalc.plans import documents
from dpcalc.plans.saved.accountant import State, read_state
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.history import condensed
from dpcalc.runs.releases import Release
from dpcalc.runs.run import Run, compose, default_delta, require_total_steps
from dpcalc.runs.samplers import Adjacency
from dpcalc.runs.stages import Stage

_IMMUTABLE = (float, int, str)


class Accountant:
    """What a training has spent so far.

    >>> accountant = Accountant()
    >>> for _ in range(10_000):
    ...     accountant.step(sigma=4, q=0.01)
    >>> round(accountant.epsilon(delta=1e-5), 3)
    0.947
    """

    _asked: Repeated | None
    _last_options: Mapping[str, object] | None
    """The keywords of the last entry if it is a step, so that the same again need not be validated."""

    def __init__(self, *, adjacency: str | None = None, group_size: Number = None) -> None:
        unit = read(Unit, {"adjacency": adjacency, "group_size": group_size})
        self._adjacency: Adjacency | None = unit.get("adjacency")
        self._group_size: int = unit.get("group_size", 1)
        self._clear()

    def step(self, *, steps: Number = 1, **options: Number) -> None:
        """Record noisy updates. Give `sigma`, and `q` or else `dataset_size`, `batch_size` and `sampling`."""
        if options == self._last_options and type(steps) is int and steps > 0:
            self._count(steps)
            return
        self._add(_one_step(options), limits.STEPS.count("steps", steps))
        # A tensor or an array can change in place, and would still be equal to itself.
        if all(value is None or isinstance(value, _IMMUTABLE) for value in options.values()):
            self._last_options = options

    def record(self, **keys: Number) -> None:
        """Record any stage, by its keys: a release, or a whole epoch of a loader that shuffles."""
        self._add(*_stated(keys).split())

    def epsilon(self, delta: Number = None, *, tolerance: Number = None) -> float:
        """A proven upper bound on what has been spent, which is 0 before anything is recorded."""
        values = read(Accounting, {"delta": delta, "tolerance": tolerance})
        if not self._pieces:
            return 0.0
        unit = replace(self._run(tuple(self._examples.values())), stages=())
        meter = meter_for(unit, {"delta": default_delta(self._least_records)} | values)
        if self._has_solved:  # A tally's figure could be a hair above the target that the steps left meet.
            return meter.upper(self._run(self._stages()))
        if self._asked is None or (self._asked.meter, self._asked.unit) != (meter, unit):
            self._asked = Repeated(meter, unit)
        return self._asked.epsilon(self._pieces, self._counts, lambda: self._run(self._stages()))

    def steps_left(
        self,
        epsilon: Number = None,
        delta: Number = None,
        *,
        mu: Number = None,
        advantage: Number = None,
        tolerance: Number = None,
        **options: Number,
    ) -> int:
        """How many more steps fit a target, which is 0 once it is spent.

        They are steps like the last one, unless `options` describe others, as they do for `step`.
        """
        like = _one_step(options) if options else next(filter(_is_step, reversed(self._pieces)), None)
        if like is None:
            raise InputError(
                "No step is recorded that can repeat. Give `sigma` and `q`, to say what kind is to come.",
                "For a training that is charged whole or by the epoch, give dpcalc.epochs this accountant's "
                "`stages` and one more, without its length.",
            )
        run = self._run((*self._stages(spare=1), like))
        self._has_solved = True
        asked = {"epsilon": epsilon, "mu": mu, "advantage": advantage, "delta": delta, "tolerance": tolerance}
        values = read(EpochsOptions, asked)
        target = read_target(values, meter_for(run, values))
        try:
            return fitting.longest(run, len(run.stages) - 1, target).value
        except UnreachableError:
            return 0

    @property
    def steps(self) -> int:
        """How many steps of training are recorded."""
        entries = zip(self._pieces, self._counts, strict=True)
        return sum(piece.total_steps * count for piece, count in entries if isinstance(piece, DpSgd | DpFtrl))

    @property
    def stages(self) -> list[dict[str, object]]:
        """What is recorded, as the `stages` of `dpcalc.epsilon` and its kin."""
        return [keys_of(stage) for stage in self._stages()]

    def state_dict(self) -> dict[str, object]:
        """The whole state as plain data, for a checkpoint."""
        return State(stages=self._stages(), adjacency=self._adjacency, group_size=self._group_size).plain()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Replace all that is recorded, and the adjacency and group size, by a `state_dict`."""
        saved = read_state(state)
        self._adjacency, self._group_size = saved.adjacency, saved.group_size
        self._clear()
        for stage in saved.stages:
            self._add(*stage.split())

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
        return f"<dpcalc.Accountant: steps={self.steps}, stages={len(self._pieces)}>"

    def _clear(self) -> None:
        self._pieces: list[Stage] = []
        """What was recorded, as `Stage.split` gives it. `_counts` has how often each was in a row."""
        self._counts: list[int] = []
        self._total_steps = 0
        self._least_records = 1
        self._has_solved = False
        self._asked = None
        self._examples: dict[object, Stage] = {}
        """One piece of each sampler and kind, which together decide the adjacency."""
        self._last_options = None

    def _add(self, piece: Stage, count: int) -> None:
        require_total_steps(self._total_steps + piece.total_steps * count)
        if not self._pieces or (piece, piece.name) != (self._pieces[-1], self._pieces[-1].name):
            # A stage that fits no adjacency with the earlier ones is refused now, before it is trained on.
            examples = self._examples | {piece.sampler if isinstance(piece, DpSgd) else type(piece): piece}
            run = self._run(tuple(examples.values()))
            if isinstance(piece, Release) and piece.covers_unit:
                self._adjacency = run.adjacency  # No later step may change what its numbers refer to.
            self._examples, self._least_records = examples, max(self._least_records, piece.least_records)
            self._pieces.append(piece)
            self._counts.append(0)
        self._last_options = None
        self._counts[-1] += count
        self._total_steps += piece.total_steps * count

    def _count(self, steps: int) -> None:
        require_total_steps(self._total_steps + steps)
        self._counts[-1] += steps
        self._total_steps += steps

    def _stages(self, spare: int = 0) -> tuple[Stage, ...]:
        return condensed(zip(self._pieces, self._counts, strict=True), limits.MOST_STAGES - spare)

    def _run(self, stages: tuple[Stage, ...]) -> Run:
        return compose(stages, self._adjacency, self._group_size)


def _stated(keys: Mapping[str, object]) -> Stage:
    stage = read_stage(keys)
    require_stated({key: value for key, value in keys.items() if value is not None})  # It can decide a gate.
    return stage


def _one_step(options: Mapping[str, object]) -> Stage:
    if others := sorted(options.keys() & {"mechanism", "epochs", "steps", "repeat", "tuning_trials"}):
        raise InputError(f"`{others[0]}` does not describe a step. Give a whole stage to `record`.")
    step = _stated({**options, "steps": 1})
    if not _is_step(step):
        raise InputError(
            "This `sampling` is charged by the epoch, which single steps do not show. As each epoch "
            f'starts, call record(sampling="{options["sampling"]}", epochs=1, ...) with its least `sigma`.'
        )
    return step


def _is_step(piece: Stage) -> bool:
    return isinstance(piece, DpSgd) and not piece.sampler.charged_by_epoch and not piece.tuning
