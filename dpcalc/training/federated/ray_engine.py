"""Running trials on Ray, through a driver in a process of its own.

The driver has the guards in its environment and leads its own process group. So the user's process never
imports ray or changes its home folder, and one signal ends everything that Ray started.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import cloudpickle  # type: ignore[import-untyped]

from dpcalc.calibration.progress import News, receiver
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import DpcalcError, InputError, TrainingError
from dpcalc.training.federated import guards
from dpcalc.training.pool import ONE_THREAD
from dpcalc.training.task import Task

_SECONDS_TO_CONNECT = 5


class RayEngine:
    """Ray starts with the first trial that is asked for, so a finished study resumes without it."""

    def __init__(self, task: Task, address: str | None, jobs: int | None) -> None:
        if os.name != "posix":
            raise InputError("`engine` ray needs Linux or macOS. Use local, which gives the same table.")
        self._task, self._address, self._jobs = task, address, jobs
        self._cleanup = ExitStack()
        self._driver: Connection | None = None

    def run(self, trials: Sequence[Trial]) -> Generator[TrialRecord, None, None]:
        """A `Runner`."""
        if not trials:
            return
        try:
            self._driver = self._driver or self._start()
            self._driver.send(list(trials))
            receive, left = receiver(), len(trials)
            while left:
                answer: list[TrialRecord] | News | DpcalcError = self._driver.recv()
                if isinstance(answer, DpcalcError):
                    raise answer
                if isinstance(answer, list):
                    left -= len(answer)
                    yield from answer
                else:
                    receive(answer)
        except (EOFError, ConnectionError):
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
            raise TrainingError(
                f"Ray stopped ({last or 'its driver was killed'}). With `out`, the trials that finished are "
                "kept. `engine` local gives the same table."
            ) from None

    def close(self) -> None:
        self._cleanup.close()

    def _start(self) -> Connection:
        if self._address:
            _require_listener(self._address)
        packed = _packed(self._task)
        scratch = self._cleanup.enter_context(guards.scratch_folder())
        self._log = Path(scratch, "driver.log")
        ours, theirs = Pipe()
        self._cleanup.enter_context(ours)
        with theirs, self._log.open("wb") as log:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"from {__package__}.ray_driver import serve; serve({theirs.fileno()})",
                ],
                env=self._environment(scratch),
                stdin=subprocess.PIPE,  # It closes when this process dies, however that happens.
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            self._cleanup.enter_context(process)
            self._cleanup.callback(_kill_group, process.pid)
        ours.send((self._address, self._jobs))
        ours.send_bytes(packed)
        return ours

    def _environment(self, scratch: str) -> dict[str, str]:
        own = ONE_THREAD | {
            "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        }
        own |= guards.environment(scratch, self._address) | guards.authentication(scratch, self._address)
        inherited = dict(os.environ)
        if not self._address:  # A cluster's token, which others know, would take the place of the new one.
            inherited.pop("RAY_AUTH_TOKEN", None)
        return inherited | own


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _require_listener(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        raise TrainingError(
            f"Nothing answers at `ray_address` {address} ({error}). Start the cluster, or check the address."
        ) from error


def _packed(task: Task) -> bytes:
    """The data and the models. The user's own layers travel with their code, which other nodes lack."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    names = {type(layer).__module__ for model in task.models.values() for layer in model.modules()}
    with ExitStack() as registered:
        for name in names & sys.modules.keys() - cloudpickle.list_registry_pickle_by_value():
            source = getattr(sys.modules[name], "__file__", None)
            if source and not source.startswith(installed) and not name.startswith(("dpcalc.", "torch.")):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            packed: bytes = cloudpickle.dumps(task, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            raise InputError(
                f"`model` cannot be sent to other processes ({error}). Use `engine` local."
            ) from error
    return packed
