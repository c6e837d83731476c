"""A schedule's sigma falls by a third, at a q from 0.003 to 0.02. Groups train for 5 to 30 epochs."""

import math
import random
import statistics
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import dpcalc
from benchmarks.questions import everyday
from benchmarks.timing import Peer, Row, log_uniform, race, seconds_of
from dpcalc.accounting import bounds
from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run

_DELTA = 1e-5
_GROUP = 8
_google = partial(Peer, package="dp-accounting", module="dp_accounting")


def run(rng: random.Random) -> Iterator[Row]:
    # The first question of a race only warms up, so it is a small one.
    yield from race(
        "100 levels of 100 steps",
        [_schedule(*_start(rng), levels=levels, steps=100) for levels in (2, 100, 100)],
        _epsilon,
        [_google(setting="PLD", answer=_google_schedule, target=30)],
    )
    yield _growth(*_start(rng))
    yield _asked_at_each_step(*_start(rng), rng)
    yield from race(
        f"Groups of {_GROUP}",
        [{"q": 1e-4, "sigma": 8, "steps": 2}, *(_group(rng) for _ in range(3))],
        lambda run: dpcalc.epsilon(**run, group_size=_GROUP, delta=_DELTA).epsilon,
        [_google(setting="mixture", answer=_google_group, target=20, limit=8)],
    )


def _start(rng: random.Random) -> tuple[float, float]:
    return log_uniform(rng, 0.003, 0.02), log_uniform(rng, 1.2, 3)


def _schedule(q: float, sigma: float, *, levels: int, steps: int) -> list[DpSgd]:
    sigmas = (sigma * (2 / 3) ** (level / levels) for level in range(levels))
    return [DpSgd(rate=Fraction(q), sigma=each, steps=steps) for each in sigmas]


def _group(rng: random.Random) -> dict[str, Any]:
    q = log_uniform(rng, 0.001, 0.01)
    return {"q": q, "sigma": log_uniform(rng, 1, 3), "steps": math.ceil(log_uniform(rng, 5, 30) / q)}


def _epsilon(stages: list[DpSgd]) -> float:
    return float(bounds.epsilon(Run(stages=tuple(stages)), _DELTA, DEFAULT_TOLERANCE).upper)


def _asked_at_each_step(q: float, sigma: float, rng: random.Random) -> Row:
    accountant, schedule = dpcalc.Accountant(), _schedule(q, sigma, levels=400, steps=1)

    def train() -> None:
        for stage in schedule:
            accountant.step(sigma=stage.sigma, q=q)
            accountant.epsilon(_DELTA)

    ours = seconds_of(train) / len(schedule)
    one = statistics.geometric_mean(seconds_of(partial(dpcalc.epsilon, **everyday(rng))) for _ in range(100))
    return Row(
        job="`Accountant.epsilon`, asked every step",
        ours=ours,
        note=f"{ours / one:.2f} times as long as an everyday `epsilon`",
        target="at most 3",
        met=ours <= 3 * one,
    )


def _growth(q: float, sigma: float) -> Row:
    few, many = (
        seconds_of(partial(_epsilon, _schedule(q, sigma, levels=n, steps=1))) for n in (1000, 10_000)
    )
    growth = many / few
    return Row(
        job="10,000 levels of one step",
        ours=many,
        target="linear",
        met=growth <= 10,
        note=f"{growth:.1f} times as long as 1,000",
    )


def _google_schedule(stages: list[DpSgd]) -> float:
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld

    accountant = pld.PLDAccountant()
    for stage in stages:
        accountant.compose(PoissonSampledDpEvent(stage.q, GaussianDpEvent(stage.sigma)), stage.steps)
    return float(accountant.get_epsilon(_DELTA))


def _google_group(run: dict[str, Any]) -> float:
    from dp_accounting import dp_event, pld

    q, sizes = run["q"], list(range(_GROUP + 1))
    chances = [math.comb(_GROUP, size) * q**size * (1 - q) ** (_GROUP - size) for size in sizes]
    event = dp_event.MixtureOfGaussiansDpEvent(run["sigma"], sizes, chances)
    return float(pld.PLDAccountant().compose(event, run["steps"]).get_epsilon(_DELTA))
