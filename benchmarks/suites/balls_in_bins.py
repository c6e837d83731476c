"""These are everyday runs with whole epochs. dp-accounting answers for Poisson sampling, an easier question.
pld-accounting has its `performance` extra, and compiles before it is timed.
"""

import importlib.util
import random
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import dpcalc
from benchmarks.questions import questions_to_race
from benchmarks.timing import Peer, Row, log_uniform, race, seconds_of

_JOB = "`epsilon`"
_Run = dict[str, Any]


def run(rng: random.Random) -> Iterator[Row]:
    google = Peer(package="dp-accounting", module="dp_accounting", setting="PLD", answer=_google, target=1)
    yield from race(_JOB, _runs(rng, 100), _epsilon, [google])

    if importlib.util.find_spec("PLD_accounting"):
        _pld_accounting({"sigma": 8, "q": 0.5, "epochs": 2, "delta": 1e-3})
    peers = [
        Peer(package="pld-accounting", module="PLD_accounting", answer=_pld_accounting, target=100, limit=20),
        Peer(
            package="opake-accounting",
            module="opake.api.accounting.dpsgd",
            answer=_opake,
            target=100,
            limit=20,
        ),
    ]
    yield from race(_JOB, _runs(rng, 8), _epsilon, peers)

    solves = [each | {"epsilon": _epsilon(each) * 1.1} for each in _runs(rng, 30)]
    for each in solves:
        del each["sigma"]
    seconds = [seconds_of(partial(dpcalc.sigma, **each)) for each in solves]
    yield _timed("`sigma`", seconds, limit=1)

    long = [each | {"q": 1 / round(log_uniform(rng, 5e5, 1e6))} for each in _runs(rng, 20)]
    seconds = [seconds_of(partial(_epsilon, each)) for each in long]
    yield _timed("Up to a million batches", seconds, limit=5)


def _timed(job: str, seconds: list[float], limit: float) -> Row:
    return Row(
        job=job,
        ours=statistics.geometric_mean(seconds),
        target=f"{limit} s each",
        met=max(seconds) < limit,
        note=f"{len(seconds)} inputs; slowest {max(seconds):.2f} s",
    )


def _runs(rng: random.Random, count: int) -> list[_Run]:
    return [
        {
            "sampling": "balls-in-bins",
            "q": 1 / round(1 / each["q"]),
            "epochs": round(each["steps"] * each["q"]),
            "sigma": each["sigma"],
            "delta": each["delta"],
        }
        for each in questions_to_race(rng, count)
    ]


def _epsilon(run: _Run) -> float:
    return dpcalc.epsilon(**run).epsilon


def _google(run: _Run) -> float:
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld

    step = PoissonSampledDpEvent(run["q"], GaussianDpEvent(run["sigma"]))
    steps = run["epochs"] * round(1 / run["q"])
    return float(pld.PLDAccountant().compose(step, steps).get_epsilon(run["delta"]))


def _pld_accounting(run: _Run) -> float:
    from PLD_accounting import gaussian_allocation_epsilon_range

    bounds = gaussian_allocation_epsilon_range(
        delta=run["delta"], sigma=run["sigma"], num_steps=round(1 / run["q"]), num_epochs=run["epochs"]
    )
    return float(max(bounds))


def _opake(run: _Run) -> float:
    from opake.api.accounting.dpsgd import gaussian, k_out_of_t

    steps = run["epochs"] * round(1 / run["q"])
    process = k_out_of_t(gaussian(run["sigma"]), k=run["epochs"], t=steps, allocation="block")
    return float(process.epsilon_at(run["delta"]))
