"""Each row is the slowest question found inside the limits, at their corners and at random points."""

import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import dpcalc
from benchmarks.questions import anywhere, everyday
from benchmarks.timing import Row, isolated, log_uniform

_SECONDS = 5
_BYTES = 10**9
_CORNERS = {"q": (1e-9, 1e-5, 0.999), "sigma": (0.05, 0.5, 1e6), "steps": (2, 10**9), "delta": (1e-30, 1e-5)}


def run(rng: random.Random) -> Iterator[Row]:
    for unknown, seconds in {"epsilon": 20, "delta": 10, "sigma": 15}.items():
        function = getattr(dpcalc, unknown)
        function(**_without(unknown, {**everyday(rng), "epsilon": 1}))  # Imports are not the question.
        corners = (
            dict(zip(_CORNERS, values, strict=True)) for values in itertools.product(*_CORNERS.values())
        )
        points = itertools.chain(corners, _draws(rng, seconds))
        questions = (_without(unknown, {**point, "epsilon": log_uniform(rng, 0.01, 100)}) for point in points)
        yield _worst(f"`{unknown}`", function, questions)


def _without(unknown: str, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != unknown}


def _draws(rng: random.Random, seconds: float) -> Iterator[dict[str, Any]]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield dict(anywhere(rng))


def _answer(function: Callable[..., object], question: dict[str, Any]) -> None:
    try:
        function(**question)
    except dpcalc.UnreachableError:
        return


def _worst(job: str, function: Callable[..., object], questions: Iterable[dict[str, Any]]) -> Row:
    outcomes = [(isolated(partial(_answer, function, each), 4 * _SECONDS), each) for each in questions]
    slowest, question = max(outcomes, key=lambda pair: pair[0].seconds)
    peak = max(outcome.peak_bytes for outcome, _ in outcomes)
    print(f"The slowest {job} is at {_words(question)}.")
    notes = [f"{len(outcomes)} inputs", f"peak {peak / 1e6:.0f} MB"]
    if failed := [(outcome, each) for outcome, each in outcomes if outcome.error or outcome.stopped]:
        outcome, question = failed[0]
        notes.append(f"{len(failed)} unanswered, such as {_words(question)} ({outcome.error or 'stopped'})")
    return Row(
        job=job,
        ours=slowest.seconds,
        target=f"{_SECONDS} s, 1 GB",
        met=slowest.seconds <= _SECONDS and peak <= _BYTES and not failed,
        note="; ".join(notes),
    )


def _words(question: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in question.items())
