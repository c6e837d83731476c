"""Progress, on stderr."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from dpcalc.calibration.progress import Progress
from dpcalc.cli.output import stderr_is_terminal, to_stderr

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def sweep_progress() -> Iterator[tuple[Progress, Progress]]:
    """What a sweep tells of its trials, and what it tells of its steps. A log gets lines, not a bar."""
    if not stderr_is_terminal():
        log = _Log()
        yield log.trials, log.steps
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} of {task.total:,} steps,"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("Loading", total=0)
        yield (
            lambda done, total: bar.update(task, description=f"Trials: {done}/{total}"),
            lambda done, total: bar.update(task, completed=done, total=total),
        )


class _Log:
    """A line for each trial, and more during a long one."""

    def __init__(self) -> None:
        self._trials, self._steps = "", (0, 0)
        self._started = self._told = time.monotonic()

    def trials(self, done: int, total: int) -> None:
        self._trials = f"Trials: {done}/{total}"
        self._tell()

    def steps(self, done: int, total: int) -> None:
        self._steps = done, total
        if not done:
            self._started = self._told = time.monotonic()
        elif time.monotonic() - self._told > _SECONDS_BETWEEN_LINES:
            self._tell()

    def _tell(self) -> None:
        (done, total), self._told = self._steps, time.monotonic()
        line = f"{self._trials}, {done:,} of {total:,} steps"
        if 0 < done < total:
            line += f", {timedelta(seconds=round((self._told - self._started) * (total / done - 1)))} left"
        to_stderr(line)
