"""Where to cut Poisson batches so that the cut costs next to nothing."""

import math
from bisect import bisect_left
from dataclasses import replace

from dpcalc.accounting import bounds
from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Poisson

_ALLOWED = 1.01


def least_cap(run: Run, delta: float) -> int:
    """The least cap at which a run of one truncated training costs under 1% more than it would uncut."""
    [stage] = run.trainings
    assert stage.dataset_size is not None

    def spent(cap: int | None) -> float:
        variant = replace(stage, max_batch_size=cap, sampler=stage.sampler if cap else Poisson())
        return bounds.epsilon(run.with_stage(0, variant), delta, DEFAULT_TOLERANCE, attack=False).upper

    allowed, mean = _ALLOWED * spent(None), math.ceil(stage.rate * stage.dataset_size)
    # By Bernstein's inequality a batch passes the last of these with a chance under 1e-48.
    caps = range(mean, min(mean + math.ceil(15 * math.sqrt(mean)) + 75, stage.dataset_size + 1) + 1)
    return caps[bisect_left(caps, True, hi=len(caps) - 1, key=lambda cap: spent(cap) <= allowed)]
