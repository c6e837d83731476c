"""How far a sweep is, in trials and in steps."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from dpcalc.calibration.trials import Trial, TrialRecord

Progress = Callable[[int, int], None]
"""Told how many are done, and how many there are. A search can revise that total."""

ON_STEP: ContextVar[Callable[[Trial, int], None]] = ContextVar("on_step", default=lambda trial, steps: None)
"""A trial tells this how many steps it has taken."""
ON_RECORD: ContextVar[Callable[[TrialRecord], None]] = ContextVar("on_record", default=lambda record: None)
"""A trial gives this its record once it is scored. Its runner yields that only with the rest of its stack."""

News = TrialRecord | dict[Trial, int]
"""What trials tell from another process: a record, or how many steps they have taken."""
SECONDS_BETWEEN_NEWS = 0.2


@contextmanager
def listening(
    on_step: Callable[[Trial, int], None], on_record: Callable[[TrialRecord], None]
) -> Iterator[None]:
    """To the trials that run in this thread."""
    tokens = ON_STEP.set(on_step), ON_RECORD.set(on_record)
    try:
        yield
    finally:
        ON_STEP.reset(tokens[0])
        ON_RECORD.reset(tokens[1])


def forwarding(send: Callable[[News], None]) -> AbstractContextManager[None]:
    """In a worker: sends each record at once, and the steps now and then."""
    taken: dict[Trial, int] = {}
    due = 0.0

    def stepped(trial: Trial, steps: int) -> None:
        nonlocal taken, due
        taken[trial] = steps
        if time.monotonic() >= due:
            send(taken)
            taken, due = {}, time.monotonic() + SECONDS_BETWEEN_NEWS

    return listening(stepped, send)


def receiver() -> Callable[[News], None]:
    """Passes a worker's news to whoever listens in this thread now."""
    on_step, on_record = ON_STEP.get(), ON_RECORD.get()

    def receive(news: News) -> None:
        if isinstance(news, TrialRecord):
            on_record(news)
        else:
            for trial, steps in news.items():
                on_step(trial, steps)

    return receive


class SweepProgress:
    """The steps leave out the trials that a study already had, which take no time."""

    def __init__(self, trials: Progress | None, steps: Progress | None) -> None:
        self._on_trials, self._on_steps = trials, steps
        self._trials_done = self._trials = self._steps_done = self._steps = 0
        self._taken: dict[Trial, int] = {}

    def expect(self, trials: Sequence[Trial], done: int) -> None:
        """So many trials are `done`, and these are to come."""
        told = self._trials_done, self._trials
        self._trials_done, self._trials = done, done + len(trials)
        self._steps = self._steps_done + sum(trial.steps for trial in trials)
        if told != (self._trials_done, self._trials):
            self._tell()

    def stepped(self, trial: Trial, steps: int) -> None:
        # A worker's news can come late, and a trial that is run again starts anew.
        if (more := steps - self._taken.get(trial, 0)) <= 0:
            return
        self._steps_done += more
        self._taken[trial] = steps
        if self._on_steps:
            self._on_steps(self._steps_done, self._steps)

    def finished(self, trial: Trial) -> None:
        self._trials_done += 1
        self._steps_done += trial.steps - self._taken.get(trial, 0)
        self._taken[trial] = trial.steps
        self._tell()

    def _tell(self) -> None:
        if self._on_steps:
            self._on_steps(self._steps_done, self._steps)
        if self._on_trials:
            self._on_trials(self._trials_done, self._trials)
