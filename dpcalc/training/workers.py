"""Running a sweep's trials on this machine: in turn, or in worker processes.

A stack always has one thread, so its records do not depend on the number of jobs.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from io import BytesIO
from multiprocessing import Pipe, current_process, get_context
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from dpcalc.calibration.progress import (
    ON_RECORD,
    ON_STEP,
    SECONDS_BETWEEN_NEWS,
    News,
    forwarding,
    listening,
    receiver,
)
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import InputError, TrainingError

Trials = Sequence[Trial]
Run = Callable[[Trials], Iterable[TrialRecord]]
"""Trains one stack."""
Stacks = Callable[[Trials, int], list[Trials]]
"""Deals trials into stacks, for so many workers."""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Workers take seconds to import torch, so they pay only for more work than this.
_SECONDS_WORTH_WORKERS = 8
# A fork starts at once, so it pays for an eighth of that, and surely for so many steps.
_STEPS_WORTH_FORKS = 2000
_BYTES_FOR_COPIES = 4 << 30
# The overhead of a stack's step costs about as much as so many of its members.
_OVERHEAD = 3

_run_in_worker: Run
_send_from_worker: Callable[[News], None]


class LocalEngine:
    """Workers, once started, serve every later round of trials until it is closed."""

    def __init__(self, run: Run, stacks: Stacks, jobs: int | None, gpus: Sequence[str] = ()) -> None:
        self._run, self._stacks, self._jobs, self._gpus = run, stacks, jobs, gpus
        self._pool: _Pool | None = None
        self._has_timed = False

    def run(self, trials: Trials) -> Generator[TrialRecord, None, None]:
        """A `Runner`. Without `jobs`, the first stack's time decides whether to start workers."""
        waiting, jobs = sorted(self._stacks(trials, 1), key=_work), self._jobs
        forks = not self._gpus and _can_fork()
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
        if not self._gpus and _can_fork():  # The first stack may have started a thread.
            del packed  # The forks would keep it in memory.
            self._pool = _Pool(partial(_forked, self._run, others), here)
        else:
            self._pool = _Pool(partial(_spawned, packed, self._gpus, others), here)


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


def _can_fork() -> bool:
    """Any other thread might hold a lock, which nobody would ever open in the fork."""
    if sys.platform != "linux":
        return False
    try:
        names = [file.read_text().strip() for file in Path("/proc/self/task").glob("*/comm")]
    except OSError:  # A thread has just ended.
        return False
    # pandas starts the thread of Arrow's allocator, which prepares for a fork itself.
    return len(names) - names.count("jemalloc_bg_thd") == 1


def _forked(run: Run, count: int, pipe: Connection) -> list[Any]:
    """The executor of each worker. They share this process's imports and data."""
    from joblib.externals.loky import ProcessPoolExecutor  # type: ignore[import-untyped]

    context = get_context("fork")
    executor = ProcessPoolExecutor(
        count, context=context, initializer=_start, initargs=(run, os.getpid(), pipe, context.Lock())
    )
    executor.submit(int).result()  # It forks them all now, before it starts any thread.
    return [executor] * count


def _spawned(packed: bytes, gpus: Sequence[str], count: int, pipe: Connection) -> list[Any]:
    """An executor for each worker, since its processes have one environment: each sees one of the `gpus`."""
    # Unlike multiprocessing's, loky's workers do not rerun the user's script.
    from joblib.externals.loky import ProcessPoolExecutor, backend

    lock = backend.get_context().Lock()
    return [
        ProcessPoolExecutor(
            1,
            initializer=_start,
            initargs=(BytesIO(packed), os.getpid(), pipe, lock),
            env=ONE_THREAD | ({"CUDA_VISIBLE_DEVICES": gpus[job % len(gpus)]} if len(gpus) > 1 else {}),
        )
        for job in range(1, count + 1)  # The first GPU comes last, since this process may train on it.
    ]


class _Pool:
    """With `here`, this process trains too."""

    def __init__(self, start: Callable[[Connection], Sequence[Any]], here: Run | None) -> None:
        reading, self._writing = Pipe(duplex=False)
        self._processes, self._here = start(self._writing), here
        self.jobs = len(self._processes) + (1 if here else 0)
        # A thread of its own reads the pipe, since a worker may die halfway through a message.
        self._news: SimpleQueue[News] = SimpleQueue()
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._reader.start()
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)
        self._sent: list[Future[list[TrialRecord]]] = []
        self._sending = threading.Lock()
        # loky would queue trials ahead. Behind a thread for each worker, this process can take them back.
        self._feeders = ThreadPoolExecutor(len(self._processes))

    def run(self, stacks: Sequence[Trials]) -> Generator[TrialRecord, None, None]:
        from joblib.externals.loky import BrokenProcessPool

        taken: set[Future[list[TrialRecord]]] = set()
        receive, on_step = receiver(), ON_STEP.get()

        def pass_news_on() -> None:
            while not self._news.empty():
                receive(self._news.get())

        def stepped_here(trial: Trial, steps: int) -> None:
            on_step(trial, steps)
            pass_news_on()

        try:
            for future, stack in [(self._feeders.submit(self._in_worker, stack), stack) for stack in stacks]:
                if not (self._here and future.cancel()):
                    taken.add(future)
                    continue
                with listening(stepped_here, ON_RECORD.get()):
                    records = list(self._here(stack))
                yield from records
                for done in wait(taken, timeout=0).done:
                    taken.remove(done)
                    yield from done.result()
            while taken:
                for done in wait(taken, SECONDS_BETWEEN_NEWS, FIRST_COMPLETED).done:
                    taken.remove(done)
                    yield from done.result()
                pass_news_on()
        except (Exception, KeyboardInterrupt) as error:
            # What finished in the meantime is kept.
            for done in wait(taken, timeout=0).done:
                yield from () if done.exception() else done.result()
            self.close()
            pass_news_on()
            if not isinstance(error, BrokenProcessPool):
                raise
            raise TrainingError(
                "A worker process died, most often for lack of memory. Lower `jobs`; with `out`, the trials "
                "that finished are kept."
            ) from error

    def close(self) -> None:
        self._feeders.shutdown(wait=False, cancel_futures=True)
        # loky prints a traceback if it is killed with work that it has not queued.
        with self._sending:
            while not all(future.running() or future.done() for future in self._sent):
                time.sleep(0.01)
            for process in self._processes:
                process.shutdown(kill_workers=True)
        self._writing.close()
        self._reader.join(timeout=1)  # A process that the user's code has forked may hold the pipe open.

    def _read(self, pipe: Connection) -> None:
        with pipe, suppress(EOFError, OSError):
            while True:
                self._news.put(pipe.recv())

    def _in_worker(self, stack: Trials) -> list[TrialRecord]:
        process = self._idle.get()
        try:
            with self._sending:
                future: Future[list[TrialRecord]] = process.submit(_call, stack)
                self._sent.append(future)
            return future.result()
        finally:
            self._idle.put(process)


def _start(run: Run | BytesIO, parent: int, pipe: Connection, lock: threading.Lock) -> None:
    from joblib.externals.loky import process_executor

    def send(news: News) -> None:
        with lock:
            pipe.send(news)

    global _run_in_worker, _send_from_worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    gc.freeze()  # A fork must not finalise its parent's garbage, which could delete a temporary folder.
    # loky would replace a worker that grows, and a fork in the middle of a trial inherits held locks.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    # Or loky would start a fault handler, which fails where the parent's stderr is no file.
    os.environ.setdefault("PYTHONFAULTHANDLER", "")
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    _send_from_worker = send
    if isinstance(run, BytesIO):
        with run:  # Closing frees this second copy of the data.
            _run_in_worker = pickle.load(run)
    else:
        _run_in_worker = run


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _call(stack: Trials) -> list[TrialRecord]:
    with forwarding(_send_from_worker):
        return list(_run_in_worker(stack))
