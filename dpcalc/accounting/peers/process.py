"""The process in which peers answer.

A peer can take hours or all the memory on a run inside dpcalc's limits, and nothing in the run tells
that reliably. So it works in a child that is stopped at a limit, and whose warnings go nowhere. The
child stays for the next question, since a peer takes over a second to import.
"""

import atexit
import contextlib
import faulthandler
import json
import math
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from dpcalc.accounting.interval import Interval
from dpcalc.errors import MethodError, MissingExtraError, NoAnalysisError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import Gaussian
from dpcalc.runs.run import Run

SECONDS = 20.0
GIGABYTES = 3

_one_question = threading.Lock()


def ask(
    peer: str, question: Callable[[Run, float], float], run: Run, given: float, *, worst: float
) -> Interval:
    """Have the child evaluate `question`, a module-level function, or raise MethodError.

    A run without noise, on which a peer can hang, gets the `worst` answer at once.
    """
    if find_spec(peer.replace("-", "_")) is None:
        raise MissingExtraError(f"The cross-check {peer}", "peers")
    if any(isinstance(stage, DpSgd | Gaussian) and stage.sigma == 0 for stage in run.parts):
        return Interval(upper=worst)
    with _one_question:
        try:
            reply = _exchange(pickle.dumps((question, run, given, SECONDS)))
        except BaseException:
            # After an interrupt, the late answer must not pass for the next question's.
            _stop()
            raise
        if not reply:
            _stop()
    match json.loads(reply or "null"):
        case {"refused": [str(cause), str(fix)]}:
            raise NoAnalysisError(cause, fix)
        case {"value": float(value)} if math.isfinite(value):
            return Interval(upper=max(value, 0.0))
        case {"value": value}:
            reason = f"it returned {value}"
        case {"failed": str(message)}:
            reason = message
        case _:
            reason = f"it did not finish within {SECONDS:g} seconds and {GIGABYTES} GB"
    raise MethodError(f"{peer} could not answer: {reason}.", "Use `method` pld for this run.")


def _exchange(request: bytes) -> bytes:
    if _child().poll() is not None:
        _stop()
    child = _child()
    assert child.stdin is not None
    assert child.stdout is not None
    with contextlib.suppress(BrokenPipeError):
        child.stdin.write(request)
        child.stdin.flush()
    return child.stdout.readline()


@cache
def _child() -> "subprocess.Popen[bytes]":
    # Each BLAS thread would reserve address space, which is what the memory limit counts.
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    settings["PYTHONWARNINGS"] = "ignore"  # The caller's may turn a peer's warnings into errors.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | settings,
    )


@atexit.register
def _stop() -> None:
    if _child.cache_info().currsize:
        with contextlib.suppress(BrokenPipeError), _child() as child:
            child.kill()
        _child.cache_clear()


def _serve() -> None:
    """Answer the parent's questions, one line each, until it closes the pipe."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (GIGABYTES << 30, GIGABYTES << 30))
    replies, sys.stdout = sys.stdout, sys.stderr
    while True:
        question, run, given, seconds = pickle.load(sys.stdin.buffer)
        # This watchdog needs no interpreter lock, so it also ends a call that is stuck in C.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply: dict[str, object]
        try:
            reply = {"value": float(question(run, given))}
        except NoAnalysisError as error:
            reply = {"refused": error.args}
        except MemoryError:
            reply = {"failed": f"it needs more than {GIGABYTES} GB of memory"}
        except Exception as error:
            message = " ".join(str(error).replace("`", "").split()).partition(". ")[0].rstrip(".")
            reply = {"failed": f"{type(error).__name__} ({message})" if message else type(error).__name__}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
