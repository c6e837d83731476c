"""Worker processes: how they start, take stacks of trials, report, and stop."""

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
from io import BytesIO
from multiprocessing import Pipe, get_context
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
from dpcalc.errors import TrainingError

Trials = Sequence[Trial]
Run = Callable[[Trials], Iterable[TrialRecord]]
"""Trains one stack."""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

_run_in_worker: Run
_send_from_worker: Callable[[News], None]


def can_fork() -> bool:
    """Any other thread might hold a lock, which nobody would ever open in the fork."""
    if sys.platform != "linux":
        return False
    try:
        names = [file.read_text().strip() for file in Path("/proc/self/task").glob("*/comm")]
    except OSError:  # A thread has just ended.
        return False
    # pandas starts the thread of Arrow's allocator, which prepares for a fork itself.
    return len(names) - names.count("jemalloc_bg_thd") == 1


def forked(run: Run, count: int, pipe: Connection) -> list[Any]:
    """The executor of each worker. They share this process's imports and data."""
    from joblib.externals.loky import ProcessPoolExecutor  # type: ignore[import-untyped]

    context = get_context("fork")
    executor = ProcessPoolExecutor(
        count, context=context, initializer=_start, initargs=(run, os.getpid(), pipe, context.Lock())
    )
    executor.submit(int).result()  # It forks them all now, before it starts any thread.
    return [executor] * count


def spawned(packed: bytes, gpus: Sequence[str], count: int, pipe: Connection) -> list[Any]:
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


class Pool:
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
