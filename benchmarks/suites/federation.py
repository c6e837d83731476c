"""1,000 clients of 200 to 50,000 records, no two alike, train for 10 to 50 rounds."""

import random
from collections.abc import Iterator
from functools import partial

import dpcalc
from benchmarks.timing import Row, log_uniform, timed

_SECONDS = 10


def run(rng: random.Random) -> Iterator[Row]:
    sizes: set[int] = set()
    while len(sizes) < 1000:
        sizes.add(round(log_uniform(rng, 200, 50_000)))
    rounds, sigma = rng.randint(10, 50), log_uniform(rng, 0.8, 2)
    dpcalc.federated(client_sizes=100, batch_size=10, sigma=1, rounds=1)  # Imports are not the question.
    jobs = {
        "Epsilons": {"batch_size": 64, "sigma": sigma},
        "Sigmas": {"batch_size": 64, "epsilon": log_uniform(rng, 1, 8)},
        "Client level": {"level": "client", "sigma": sigma, "fraction": 0.1},
    }
    shared = {"client_sizes": sorted(sizes), "rounds": rounds}
    calls = {job: partial(dpcalc.federated, **shared, **options) for job, options in jobs.items()}
    stage = {"mechanism": "federated", "sampling": "poisson", "local_epochs": 1, "batch_size": 64}
    plan = {"budget": {"epsilon": 1000, "delta": 1e-8}, "stage": [stage | shared | {"sigma": sigma}]}
    calls |= {"`check`": partial(dpcalc.check, plan), "`statement`": partial(dpcalc.statement, plan)}
    for job, call in calls.items():
        outcome = timed(call)
        yield Row(
            job=job,
            ours=outcome.seconds,
            target=f"{_SECONDS} s",
            met=outcome.seconds <= _SECONDS and not outcome.error,
            note=outcome.error,
        )
