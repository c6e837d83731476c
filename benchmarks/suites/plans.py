"""`dpcalc check` runs as a whole process. In the long plans, every noise level differs."""

import json
import random
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.questions import everyday
from benchmarks.timing import Row, run_script, seconds_of

_BUDGET = "[budget]\nepsilon = 1e6\ndelta = {delta}\n"
_FEW_STAGES = """
[[stage]]
mechanism = "gaussian"
sigma = 7
[[stage]]
mechanism = "laplace"
scale = 10
[[stage]]
sampling = "poisson"
q = { file = "train.yaml", key = "q" }
sigma = { file = "train.yaml", key = "sigma" }
steps = { file = "train.yaml", key = "steps" }
"""
_MOST_RATIO = 1.5


def run(rng: random.Random) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _few_stages(rng, folder)
        for job, write in {"10,000 stages": _stages, "10,000 Opacus entries": _history}.items():
            least = rng.uniform(1, 3)
            seconds = []
            for count in (1000, 10_000):
                history = [(least * (2 - index / count), 0.01, 10) for index in range(count)]
                (folder / "privacy.toml").write_text(_BUDGET.format(delta=1e-5) + write(folder, history))
                seconds.append(_seconds(folder, "check"))
            growth = seconds[1] / seconds[0]
            note = f"{growth:.1f} times as long as 1,000"
            yield Row(job=job, ours=seconds[1], target="linear", met=growth < 13, note=note)


def _few_stages(rng: random.Random, folder: Path) -> Row:
    pairs = []
    for _ in range(9):
        question = everyday(rng)
        (folder / "train.yaml").write_text("".join(f"{key}: {value}\n" for key, value in question.items()))
        (folder / "privacy.toml").write_text(_BUDGET.format(**question) + _FEW_STAGES)
        flags = [f"--{key}={value}" for key, value in question.items()]
        pairs.append((_seconds(folder, "check"), _seconds(folder, "epsilon", *flags)))
    ours, theirs = (statistics.geometric_mean(side) for side in zip(*pairs[1:], strict=True))
    return Row(
        job="Three stages",
        ours=ours,
        target=f"at most {_MOST_RATIO}",
        met=ours <= _MOST_RATIO * theirs,
        note=f"{ours / theirs:.2f} times as long as `dpcalc epsilon`",
    )


def _stages(folder: Path, history: list[tuple[float, float, int]]) -> str:
    return "".join(
        f'[[stage]]\nsampling = "poisson"\nsigma = {sigma}\nq = {q}\nsteps = {steps}\n'
        for sigma, q, steps in history
    )


def _history(folder: Path, history: list[tuple[float, float, int]]) -> str:
    (folder / "state.json").write_text(json.dumps({"history": history, "mechanism": "prv"}))
    return '[[stage]]\nsampling = "poisson"\nopacus = "state.json"\n'


def _seconds(folder: Path, *words: str) -> float:
    return seconds_of(partial(run_script, "dpcalc", *words, folder=folder))
