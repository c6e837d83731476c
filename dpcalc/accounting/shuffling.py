"""A proven attack on one shuffled epoch: compare the largest batch sum with a threshold.

Chua et al. (2024), "How Private are DP-SGD Implementations?". All other records pull one way, so the
record's batch is shifted by 2 when it is present, by 1 when it is zeroed, and by 0 when it is replaced.
"""

import math
from collections.abc import Callable

from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Shuffle

_ERROR = 1e-10
"""Far above the relative rounding error of an attack's two rates."""


def epsilon(run: Run, delta: float) -> float | None:
    """At most the true epsilon of `run`, or None if it has no whole shuffled epoch."""
    best = _best(run, lambda hits, false_alarms: (hits - delta) / false_alarms)
    return None if best is None else math.log(max(best, 1))


def delta(run: Run, epsilon: float) -> float | None:
    """At most the true delta of `run`, or None if it has no whole shuffled epoch."""
    if epsilon > 700:
        return None
    best = _best(run, lambda hits, false_alarms: hits - math.exp(epsilon) * false_alarms)
    return None if best is None else max(best, 0.0)


def _best(run: Run, score: Callable[[float, float], float]) -> float | None:
    """The best score on the least noisy stage; the other stages only add to it.

    The loader may keep its last, short batch or drop it, so the attack is the weaker of those two.
    """
    stages = [
        stage
        for stage in run.parts
        if isinstance(stage, DpSgd)
        and stage.sampler == Shuffle()
        and stage.steps * stage.rate >= 1
        and not stage.stand_in
    ]
    if not stages:
        return None
    stage = min(stages, key=lambda stage: stage.sigma)
    absent = 0 if run.adjacency == "replace" else 1
    whole = stage.whole_batches
    return min(
        _on_loader(score, stage.sigma, absent, batches=math.ceil(1 / stage.rate), read=1.0),
        _on_loader(score, stage.sigma, absent, batches=whole, read=float(whole * stage.rate)),
    )


def _on_loader(
    score: Callable[[float, float], float], sigma: float, absent: int, *, batches: int, read: float
) -> float:
    """The best score over thresholds, where an epoch reads the record with the chance `read`."""

    def rate(threshold: float, shift: int) -> float:
        others = (batches - 1) * _log_normal_cdf(threshold / sigma)
        if_read = -math.expm1(_log_normal_cdf((threshold - shift) / sigma) + others)
        if_dropped = -math.expm1(_log_normal_cdf(threshold / sigma) + others)
        return read * if_read + (1 - read) * if_dropped

    def at(threshold: float) -> float:
        return score(rate(threshold, 2) * (1 - _ERROR), rate(threshold, absent) * (1 + _ERROR) + 1e-300)

    low, high = 0.0, 2 + 13 * sigma
    for _ in range(5):
        step = (high - low) / 24
        best, threshold = max((at(low + i * step), low + i * step) for i in range(25))
        low, high = max(threshold - step, 0), threshold + step
    return best


def _log_normal_cdf(z: float) -> float:
    tail = math.erfc(abs(z) / math.sqrt(2)) / 2
    return math.log1p(-tail) if z > 0 else math.log(max(tail, 1e-300))
