"""Each grid has 1,000 cells: ten values each of epsilon and of two of sigma, the epochs and the batch size.
The data set has 50,000 to 100,000 records.
"""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import dpcalc
from benchmarks.timing import Row, seconds_of

_SECONDS = 5
_AXES = {"sigma": "1:2.8:0.2", "epochs": "5:50:5", "batch_size": "256:2560:256"}


def run(rng: random.Random) -> Iterator[Row]:
    dpcalc.explore(q=0.01, steps=100, epsilon="1:2")  # Imports are not the question.
    for unknown in _AXES:
        given: dict[str, Any] = _AXES | {unknown: None, "dataset_size": rng.randint(50_000, 100_000)}
        seconds = seconds_of(partial(dpcalc.explore, **given, epsilon="1:10"))
        yield Row(job=f"Solve `{unknown}`", ours=seconds, target=f"{_SECONDS} s", met=seconds <= _SECONDS)
