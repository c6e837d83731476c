"""Deciding whether a run is inside a budget. A gate passes only what is proven, and guesses nothing."""

from collections.abc import Callable, Mapping

from dpcalc.accounting.interval import Interval
from dpcalc.errors import InputError

_TIGHTEST = 1e-6


def settle(account: Callable[[float], Interval], budget: float, tolerance: float) -> tuple[Interval, float]:
    """Account at `tolerance`, and more finely while `budget` lies inside the interval.

    Returns the interval and the tolerance that gave it.
    """
    interval = account(tolerance)
    while tolerance > _TIGHTEST and interval.converged and _is_undecided(interval, budget, tolerance):
        finer = max(float(f"{tolerance / 25:.3g}"), _TIGHTEST)
        attempt = account(finer)
        if not attempt.upper < interval.upper:
            break
        interval, tolerance = attempt, finer
    return interval, tolerance


def require_stated_sampling(options: Mapping[str, object]) -> None:
    """Refuse to assume Poisson sampling of someone who gave a batch size, as most such loaders shuffle."""
    if options.get("sampling") is None and options.get("batch_size") is not None:
        raise InputError(
            "`max_epsilon` needs `sampling`, as a gate never guesses how batches are drawn. Give poisson "
            "if each record joins each batch independently, or shuffle if the loader shuffles."
        )


def _is_undecided(interval: Interval, budget: float, tolerance: float) -> bool:
    # Where no attack comes close, as under shuffling, only the numerical error can still shrink.
    return max(interval.lower or 0.0, interval.upper * (1 - tolerance)) <= budget < interval.upper
