"""Running a sweep's trials on this machine: in turn, or in worker processes.

A stack always has one thread, so its records do not depend on the number of jobs.
"""

import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from multiprocessing import current_process

from dpcalc.calibration.trials import TrialRecord
from dpcalc.errors import InputError
from dpcalc.training.pool import Pool, Run, Trials, can_fork, forked, spawned

Stacks = Callable[[Trials, int], list[Trials]]
"""Deals trials into stacks, for so many workers."""

# Workers take seconds to import torch, so they pay only for more work than this.
_SECONDS_WORTH_WORKERS = 8
# A fork starts at once, so it pays for an eighth of that, and surely for so many steps.
_STEPS_WORTH_FORKS = 2000
_BYTES_FOR_COPIES = 4 << 30
# The overhead of a stack's step costs about as much as so many of its members.
_OVERHEAD = 3


class LocalEngine:
    """Workers, once started, serve every later round of trials until it is closed."""

    def __init__(self, run: Run, stacks: Stacks, jobs: int | None, gpus: Sequence[str] = ()) -> None:
        self._run, self._stacks, self._jobs, self._gpus = run, stacks, jobs, gpus
        self._pool: Pool | None = None
        self._has_timed = False

    def run(self, trials: Trials) -> Generator[TrialRecord, None, None]:
        """A `Runner`. Without `jobs`, the first stack's time decides whether to start workers."""
        waiting, jobs = sorted(self._stacks(trials, 1), key=_work), self._jobs
        forks = not self._gpus and can_fork()
        is_long = forks and sum(stack[0].steps for stack in waiting) >= _STEPS_WORTH_FORKS
        if jobs is None and waiting and not (self._pool or is_long):
            started = time.perf_counter()
            first = waiting.pop(0)
            if len(first) > 2 * _OVERHEAD and not self._has_timed:  # It may be long, and worth sharing out.
                first, waiting = first[:1], [first[1:], *waiting]
            self._has_timed = True
            yield from self._run(first)
            seconds = (time.perf_counter() - started) * sum(map(_work, waiting)) / _work(first)
            if seconds < _SECONDS_WORTH_WORKERS / (8 if forks else 1):
                jobs = 1
        left = [trial for stack in waiting for trial in stack]
        if jobs != 1 and len(left) > 1 and not self._pool:
            self._start_workers(len(left))
        if self._pool:
            yield from self._pool.run(sorted(self._stacks(left, self._pool.jobs), key=_work, reverse=True))
        else:
            for stack in waiting:
                yield from self._run(stack)

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _start_workers(self, most: int) -> None:
        count, packed = _workers(self._run, self._jobs, len(self._gpus))
        if count <= 1:
            self._jobs = 1  # So later rounds do not pack the data again.
            return
        here = self._run if self._jobs is None else None  # This process has no imports to wait for.
        others = min(count, most) - (1 if here else 0)
        if not self._gpus and can_fork():  # The first stack may have started a thread.
            del packed  # The forks would keep it in memory.
            self._pool = Pool(partial(forked, self._run, others), here)
        else:
            self._pool = Pool(partial(spawned, packed, self._gpus, others), here)


def _work(stack: Trials) -> int:
    trial = stack[0]
    clients = trial.rounds.per_round if trial.rounds else 1
    # Clipping and noise about double the cost of a step.
    return (
        (len(stack) + _OVERHEAD) * trial.steps * trial.batch_size * clients * (2 if trial.is_private else 1)
    )


def _workers(run: Run, jobs: int | None, gpus: int) -> tuple[int, bytes]:
    """How many workers to start, and the data and the models for each."""
    # Unlike pickle, cloudpickle can send a model that was defined in a script or a notebook.
    import cloudpickle  # type: ignore[import-untyped]
    from joblib import cpu_count  # type: ignore[import-untyped]

    if current_process().daemon:
        if jobs is None:
            return 1, b""
        raise InputError(
            "A daemon process, as in a multiprocessing.Pool, cannot start workers. Set `jobs` to 1."
        )
    try:
        packed = cloudpickle.dumps(run)
    except Exception as error:
        if jobs is None:
            return 1, b""
        raise InputError(f"`model` cannot be sent to other processes ({error}). Set `jobs` to 1.") from error
    return jobs or gpus or min(cpu_count(), _BYTES_FOR_COPIES // len(packed)), packed
