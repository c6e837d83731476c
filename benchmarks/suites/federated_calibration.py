"""Three clients train an MLP on 6,000 random examples for 20 rounds, at 6 noise levels and without noise.
Each side is a whole process on all cores, timed by the clock. The peer shares one Flower simulation among the
levels and clips in `ghost` mode. dpcalc also trains a centralized baseline. The second row is CPU time, and
includes the search for learning rates.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

import dpcalc
from benchmarks.namespace import NO_NAMESPACE, loopback_only
from benchmarks.timing import Row, timed
from dpcalc.training.federated import guards

_FEATURES = 784
_STUDY = {"clients": 3, "rounds": 20, "batch_size": 64, "lr": 0.1, "sigmas": [0.6, 0.8, 1.0, 2.0, 5.0, 10.0]}
_TARGET = 10


def run(rng: random.Random) -> Iterator[Row]:
    draws = np.random.default_rng(rng.randrange(10**6))
    yield _race(draws)
    yield _scaling(draws)


def _examples(count: int, draws: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return draws.random((count, _FEATURES), dtype=np.float32), draws.integers(10, size=count)


def _race(draws: np.random.Generator) -> Row:
    job = "Sweep"
    if loopback_only() is None:
        return Row(job=job, target=f"{_TARGET}x", note=f"skipped: {NO_NAMESPACE}")
    with guards.scratch_folder() as scratch:
        data, arrays = Path(scratch, "data.npz"), {}
        for name, count in (("train", 6000), ("val", 1000), ("test", 1000)):
            arrays[f"x_{name}"], arrays[f"y_{name}"] = _examples(count, draws)
        np.savez(data, **arrays)
        flags = [f"--{name.replace('_', '-')}={str(value).strip('[]')}" for name, value in _STUDY.items()]
        ours = _seconds(
            ["-m", "dpcalc", "calibrate", "--federated", "--unscaled", f"--data={data}", *flags], {}
        )
        study = json.dumps(_STUDY | {"data": str(data), "features": _FEATURES})
        script = Path(__file__).parents[1] / "flower_with_opacus.py"
        theirs = _seconds(["-P", str(script), study], guards.environment(scratch) | {"RAY_ADDRESS": "local"})
    return Row(
        job=job,
        peer=f"flwr {metadata.version('flwr')} with opacus {metadata.version('opacus')}",
        ours=ours,
        theirs=theirs,
        target=f"{_TARGET}x",
        met=theirs >= _TARGET * ours,
    )


def _seconds(words: Sequence[str], variables: Mapping[str, str]) -> float:
    start = time.perf_counter()
    command = [*(loopback_only() or ()), sys.executable, *words]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return time.perf_counter() - start


def _scaling(draws: np.random.Generator) -> Row:
    def seconds(clients: int, rounds: int) -> float:
        sweep = partial(dpcalc.calibrate, _examples(clients * 200 * 10 // 7, draws), federated=True, jobs=1)
        outcome = timed(
            partial(sweep, clients=clients, rounds=rounds, sigmas=1, batch_size=32, unscaled=True)
        )
        if outcome.error:
            raise RuntimeError(outcome.error)
        return outcome.seconds

    seconds(2, 1)  # Imports are not the question.
    few, many = seconds(10, 10), seconds(100, 10)
    return Row(
        job="One level, 100 clients",
        ours=many,
        target="linear",
        met=many <= 11 * few,
        note=f"{many / few:.1f} times as long as 10",
    )
