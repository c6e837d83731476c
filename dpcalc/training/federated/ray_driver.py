"""The program that `RayEngine` starts: trials in, and records or one error out.

ray is imported inside functions, so that importing this module, as a test runner does, never loads it.
"""

import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from dpcalc.calibration.progress import SECONDS_BETWEEN_NEWS, News, forwarding
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import DpcalcError, TrainingError
from dpcalc.training.federated.client import Clients, client_app
from dpcalc.training.federated.server import run_rounds
from dpcalc.training.task import Task
from dpcalc.training.trial import run_stack, together_or_alone

Send = Callable[[list[TrialRecord] | News | DpcalcError], None]


def serve(descriptor: int) -> None:
    import ray

    threading.Thread(target=_die_with_parent, args=(os.environ["RAY_TMPDIR"],), daemon=True).start()
    os.set_inheritable(descriptor, False)
    parent = Connection(descriptor)
    address, jobs = parent.recv()
    packed = parent.recv_bytes()
    with _reported(parent.send):
        task: Task = pickle.loads(packed)
        # On a machine with TPUs, Ray would ask a metadata service about them.
        own = {"num_cpus": jobs, "include_dashboard": False, "resources": {"TPU": 0}}
        ray.init(
            address=address or "local",
            log_to_driver=False,
            logging_level=logging.ERROR,
            **({} if address else own),
        )
        # Each node fetches the data once, and each worker unpacks it once.
        stored = ray.put(packed)
        del packed
        resources = {"num_cpus": 1, "num_gpus": int(task.device.type == "cuda")}
        needed = "GPU" if resources["num_gpus"] else "CPU"
        if not ray.cluster_resources().get(needed):  # type: ignore[no-untyped-call]
            raise TrainingError(f"Ray has no node with a {needed} to train on. Add one, or set `device`.")
        while True:
            trials: list[Trial] = parent.recv()
            workers = max(int(ray.cluster_resources().get(needed, 0)), 1)  # type: ignore[no-untyped-call]
            stacks = task.stacks([trial for trial in trials if not trial.rounds], workers)
            if stacks:
                _as_tasks(stacks, stored, resources, parent.send)
            if federated := [trial for trial in trials if trial.rounds]:
                _simulate(task, federated, stored, resources, parent)


def _as_tasks(stacks: Sequence[Sequence[Trial]], stored: Any, resources: dict[str, Any], send: Send) -> None:
    import ray

    # A trial is a function of its settings, so one whose worker is killed can run again. Only if Ray learns
    # of a GPU here, and not from `options`, does it start a new worker, which is not bound to another GPU.
    remote = ray.remote(max_retries=1, scheduling_strategy="SPREAD", **resources)(_run_stored)
    news = _news_queue()
    waiting = {remote.remote([stored], stack, news): stack[0] for stack in stacks}
    while waiting:
        done, _ = ray.wait(list(waiting), timeout=SECONDS_BETWEEN_NEWS)
        for each in news.get_nowait_batch(news.qsize()):
            send(each)
        if not done:
            continue
        trial = waiting.pop(done[0])
        try:
            send(ray.get(done[0]))
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
            raise TrainingError(
                f"{trial.name}, failed: its worker died, most often for lack of memory. Lower `jobs`; with "
                "`out`, the trials that finished are kept."
            ) from error


@cache
def _news_queue() -> Any:
    """On this node, so that the loss of another does not end the sweep."""
    import ray
    from ray.util.queue import Queue
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})


def _simulate(
    task: Task, trials: Sequence[Trial], stored: Any, resources: dict[str, Any], parent: Connection
) -> None:
    """These trials and all later ones, in one run of Flower's simulation runtime, whose end ends Ray."""
    from flwr.simulation import run_simulation

    server = ServerApp()

    @server.main()
    def _main(grid: Grid, _: Context) -> None:
        with _reported(parent.send), forwarding(parent.send):
            while len(list(grid.get_node_ids())) < len(task.shares):
                time.sleep(0.05)
            waiting = trials
            while True:
                for trial in waiting:
                    # The clients hold every CPU, so a centralized baseline trains here.
                    parent.send(run_rounds(task, [trial], grid) if trial.rounds else run_stack(task, [trial]))
                waiting = parent.recv()

    app = client_app(partial(_stored_clients, stored))
    run_simulation(server, app, len(task.shares), backend_config={"client_resources": resources})


@contextmanager
def _reported(send: Send) -> Iterator[None]:
    try:
        yield
    except DpcalcError as error:
        send(error)
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2][:500]
        send(TrainingError(f"Ray failed: {type(error).__name__}: {cause}"))


@lru_cache(maxsize=1)
def _stored_task(stored: Any) -> Task:
    import ray

    task: Task = pickle.loads(ray.get(stored))
    # Ray shows a worker only the GPU that it was given.
    return replace(task, device=torch.device("cuda", 0)) if task.device.type == "cuda" else task


@lru_cache(maxsize=1)
def _stored_clients(stored: Any, identity: str) -> Clients:
    """New ones for each trial, so that those of the last are freed."""
    return Clients(_stored_task(stored))


def _run_stored(stored: list[Any], stack: Sequence[Trial], news: Any) -> list[TrialRecord] | DpcalcError:
    """The reference is in a list, or Ray would fetch and unpack it for every stack."""
    try:
        with forwarding(news.put):
            return list(together_or_alone(partial(run_stack, _stored_task(stored[0])), stack))
    except DpcalcError as error:
        return error


def _die_with_parent(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
