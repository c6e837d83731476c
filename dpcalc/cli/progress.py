"""Progress, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from dpcalc.calibration.progress import Progress
from dpcalc.cli.output import stderr_is_terminal, to_stderr

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_DRAWINGS = 0.25


@contextmanager
def sweep_progress() -> Iterator[tuple[Progress, Progress]]:
    """What a sweep tells of its trials, and what it tells of its steps. A log gets lines, not a bar."""
    if not stderr_is_terminal():
        log = _Log("", "steps")
        yield log.trials, log.steps
        return

    with _bar("Loading", "steps") as update:
        yield (
            lambda done, total: update(description=f"Trials: {done}/{total}"),
            lambda done, total: update(completed=done, total=total),
        )


@contextmanager
def cell_progress() -> Iterator[Progress]:
    """What a grid tells of its cells. A log gets a line now and then."""
    if not stderr_is_terminal():
        yield _Log("Solving", "cells").steps
        return
    with _bar("Solving", "cells") as update:
        yield lambda done, total: update(completed=done, total=total)


@contextmanager
def _bar(title: str, unit: str) -> Iterator[Callable[..., None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn(f"{{task.completed:,}} of {{task.total:,}} {unit},"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    # Rich would redraw from a thread, and a process that has one cannot fork its workers.
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, drawn = bar.add_task(title, total=0), 0.0

        def update(**values: Any) -> None:
            nonlocal drawn
            bar.update(task, **values)
            if "description" in values or time.monotonic() - drawn > _SECONDS_BETWEEN_DRAWINGS:
                bar.refresh()
                drawn = time.monotonic()

        yield update


class _Log:
    """A line for each trial, and more during a long one."""

    def __init__(self, title: str, unit: str) -> None:
        self._title, self._unit, self._steps = title, unit, (0, 0)
        self._started = self._told = time.monotonic()

    def trials(self, done: int, total: int) -> None:
        self._title = f"Trials: {done}/{total}"
        self._tell()

    def steps(self, done: int, total: int) -> None:
        self._steps = done, total
        if not done:
            self._started = self._told = time.monotonic()
        elif time.monotonic() - self._told > _SECONDS_BETWEEN_LINES:
            self._tell()

    def _tell(self) -> None:
        (done, total), self._told = self._steps, time.monotonic()
        line = f"{self._title}, {done:,} of {total:,} {self._unit}"
        if 0 < done < total:
            line += f", {timedelta(seconds=round((self._told - self._started) * (total / done - 1)))} left"
        to_stderr(line)
