"""How far a sweep is, in trials and in steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from dpcalc.calibration.trials import Trial

Progress = Callable[[int, int], None]
"""Told how many are done, and how many there are. A search can revise that total."""

ON_STEP: ContextVar[Callable[[Trial, int], None]] = ContextVar("on_step", default=lambda trial, steps: None)
"""A trial tells this how many steps it has taken. From a worker process, nobody hears it."""


class SweepProgress:
    """The steps leave out the trials that a study already had, which take no time."""

    def __init__(self, trials: Progress | None, steps: Progress | None) -> None:
        self._on_trials, self._on_steps = trials, steps
        self._trials_done = self._trials = self._steps_done = self._steps = 0
        self._under_way: dict[Trial, int] = {}

    def expect(self, trials: Sequence[Trial], done: int) -> None:
        """So many trials are `done`, and these are to come."""
        told = self._trials_done, self._trials
        self._trials_done, self._trials = done, done + len(trials)
        self._steps = self._steps_done + sum(trial.steps for trial in trials)
        if told != (self._trials_done, self._trials):
            self._tell()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """To the trials that run in this thread."""
        token = ON_STEP.set(self._stepped)
        try:
            yield
        finally:
            ON_STEP.reset(token)

    def _stepped(self, trial: Trial, steps: int) -> None:
        self._steps_done += steps - self._under_way.get(trial, 0)
        self._under_way[trial] = steps
        if self._on_steps:
            self._on_steps(self._steps_done, self._steps)

    def finished(self, trial: Trial) -> None:
        self._trials_done += 1
        self._steps_done += trial.steps - self._under_way.pop(trial, 0)
        self._tell()

    def _tell(self) -> None:
        if self._on_steps:
            self._on_steps(self._steps_done, self._steps)
        if self._on_trials:
            self._on_trials(self._trials_done, self._trials)
