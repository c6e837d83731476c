"""Each command runs as a whole process, and as a Python call after the imports. A run has 30,000 to 100,000
records and 20 to 60 epochs; there are 2 lengths, 10 clients or 3 stages. `calibrate` trains 3 levels on 2,000
examples. "Tenfold" has ten times the records, lengths, clients or stages.
"""

import json
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import dpcalc
from benchmarks.timing import Row, log_uniform, run_script, seconds_of

Options = dict[str, Any]
Draw = Callable[[random.Random, int, Path], Options]
"""A command's options at a scale of 1 or 10. Any files go in the folder."""


def run(rng: random.Random) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for job, draw in _JOBS.items():
            yield _row(job, partial(draw, rng, folder=Path(name)), inputs=3)
        if find_spec("torch"):
            yield _row("calibrate", partial(_examples, rng, folder=Path(name)), inputs=1)
        else:
            yield Row(job="`calibrate`", note="skipped: torch is not installed")


def _row(job: str, draw: Callable[[int], Options], inputs: int) -> Row:
    command = job.split()[0]

    def mean(ask: Callable[[str, Options], object], scale: int) -> float:
        return statistics.geometric_mean(
            seconds_of(partial(ask, command, draw(scale))) for _ in range(inputs)
        )

    _call(command, draw(1))  # Pays for the imports.
    usual, large, usual_call, large_call = (mean(ask, n) for ask in (_process, _call) for n in (1, 10))
    return Row(
        job=f"`{job}`",
        ours=usual,
        other_times={"Tenfold": large, "Python": usual_call, "Python, tenfold": large_call},
    )


def _call(command: str, options: Options) -> object:
    return getattr(dpcalc, command.replace("-", "_"))(**options)


def _process(command: str, options: Options) -> None:
    flags = (
        value if name == "plan" else f"--{name.replace('_', '-')}" + f"={value}" * (value is not True)
        for name, value in options.items()
    )
    run_script("dpcalc", command, *flags)


def _run(rng: random.Random, scale: int, folder: Path, *, without: str = "epsilon") -> Options:
    options = {
        "dataset_size": scale * rng.randint(30_000, 100_000),
        "batch_size": rng.randint(128, 512),
        "sampling": "poisson",
        "sigma": log_uniform(rng, 0.9, 2),
        "epochs": rng.randint(20, 60),
        "epsilon": log_uniform(rng, 1, 6),
    }
    del options[without]
    return options


def _truncated(rng: random.Random, scale: int, folder: Path) -> Options:
    options = _run(rng, scale, folder)
    return options | {"sampling": "truncated", "max_batch_size": round(options["batch_size"] * 1.4)}


def _at_epsilon(rng: random.Random, scale: int, folder: Path) -> Options:
    options = _run(rng, scale, folder)
    return options | {"epsilon": dpcalc.epsilon(**options).epsilon}


def _lengths(rng: random.Random, scale: int, folder: Path) -> Options:
    return _run(rng, 1, folder) | {"epochs": ",".join(map(str, rng.sample(range(10, 200), 2 * scale)))}


def _clients(rng: random.Random, scale: int, folder: Path, *, given: str) -> Options:
    sizes = ",".join(str(round(log_uniform(rng, 500, 50_000))) for _ in range(10 * scale))
    options = {"client_sizes": sizes, "batch_size": 64, "rounds": rng.randint(10, 50)}
    return options | {given: _run(rng, 1, folder, without="epochs")[given]}


def _new_plan(rng: random.Random, scale: int, folder: Path) -> Options:
    return _run(rng, scale, folder, without="sigma") | {"plan": str(folder / "new.toml"), "force": True}


def _plan(rng: random.Random, scale: int, folder: Path) -> Options:
    lines = ["[budget]", "epsilon = 1000", "delta = 1e-6"]
    for _ in range(3 * scale):
        lines += ["[[stage]]", *(f"{key} = {json.dumps(it)}" for key, it in _run(rng, 1, folder).items())]
    (folder / "privacy.toml").write_text("\n".join(lines))
    return {"plan": str(folder / "privacy.toml")}


def _examples(rng: random.Random, scale: int, folder: Path) -> Options:
    x = np.random.default_rng(rng.getrandbits(32)).normal(size=(2000 * scale, 64)).astype(np.float32)
    np.savez(folder / "examples.npz", x=x, y=x[:, :10].argmax(axis=1))
    return {"data": str(folder / "examples.npz"), "sigmas": "1,2,4", "lr": 0.4, "epochs": 2, "jobs": 1}


_JOBS: dict[str, Draw] = {
    "epsilon": _run,
    "epsilon --sampling truncated": _truncated,
    "delta": _at_epsilon,
    "sigma": partial(_run, without="sigma"),
    "epochs": partial(_run, without="epochs"),
    "batch-size": partial(_run, without="batch_size"),
    "compare": _lengths,
    "compare --epsilon": partial(_run, without="epochs"),
    "gdp": _run,
    "federated": partial(_clients, given="sigma"),
    "federated --epsilon": partial(_clients, given="epsilon"),
    "init": _new_plan,
    "check": _plan,
    "statement": _plan,
}
