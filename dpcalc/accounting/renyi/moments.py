"""The moments accountant of Abadi et al. (2016): Markov's inequality at the best whole moment."""

from dpcalc.accounting.interval import Interval
from dpcalc.accounting.renyi import queries
from dpcalc.accounting.renyi.curve import curve
from dpcalc.runs.run import Run


def epsilon(run: Run, delta: float, tolerance: float) -> Interval:
    """An upper bound on epsilon. The paper stops at the 32nd moment; here any moment may be the best."""
    return queries.epsilon(curve(run, "moments"), delta, lambda _: 0.0, whole=True)


def delta(run: Run, epsilon: float, tolerance: float) -> Interval:
    """An upper bound on delta."""
    return queries.delta(curve(run, "moments"), epsilon, lambda _: 0.0, whole=True)
