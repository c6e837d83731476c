"""Where to start a search, from the central-limit estimate mu^2 = q^2 steps (exp(1/sigma^2) - 1).

A guess only saves evaluations; it never decides an answer.
"""

import math

from dpcalc.runs.describe import Description


def sigma(described: Description, mu: float) -> float:
    """The noise at which the run is about `mu`-GDP."""
    if described.sampling == "shuffle":
        return _sensitivity(described) * math.sqrt(described.passes) / mu
    per_step = (mu / float(described.rate)) ** 2 / described.steps
    return _sensitivity(described) / math.sqrt(math.log1p(per_step))


def length(described: Description, mu: float) -> float:
    """The steps at which the run is about `mu`-GDP or, if it shuffles, the epochs."""
    if described.sampling == "shuffle":
        return (mu * described.sigma / _sensitivity(described)) ** 2
    return (mu / float(described.rate)) ** 2 / _variance(described)


def rate(described: Description, mu: float) -> float:
    """The sampling rate at which the run is about `mu`-GDP."""
    ratio = mu**2 / _variance(described) / float(described.length)
    return ratio if described.in_epochs else math.sqrt(ratio)


def _sensitivity(described: Description) -> int:
    doubled = described.adjacency == "replace" or described.sampling == "fixed"
    return described.group_size * (2 if doubled else 1)


def _variance(described: Description) -> float:
    # Below a sigma of about 0.3 the estimate is of no use, and overflows.
    return math.expm1(1 / max(described.sigma / _sensitivity(described), 0.3) ** 2)
