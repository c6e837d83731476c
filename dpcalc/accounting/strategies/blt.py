"""The BLT with the least error for its sensitivity.

C is the power series of the product of (1 - zero x)/(1 - decay x), where decays and zeros alternate below 1.
It and the running sums of its inverse are then sums of a few positive geometric series, so nothing here takes
longer for more steps. A decay or a zero r is held as its rate, -ln(r).
"""

import math

import numpy as np
from scipy.optimize import minimize

from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pld.losses import Array
from dpcalc.runs.toeplitz import Blt

_MOST_TURNS = 200
"""Past so many of a record's turns, the sensitivity that steers the search is interpolated."""
_AT_ONCE = 700.0
"""The rate of a series that has only its first term."""


@quietly()
def design(steps: int, separation: int, participations: int, most_buffers: int) -> Blt:
    """A BLT for a record that is read at most so many times, so many steps apart. It has no idle buffer."""
    least, rates = _search(steps, separation, participations, most_buffers)
    for buffers in range(most_buffers - 1, 0, -1):
        log_error, fewer = _search(steps, separation, participations, buffers)
        if log_error > least + 1e-6:
            break
        rates = fewer
    scales = _residues(rates[::2], rates[1::2])
    return Blt(decays=tuple(np.exp(-rates[::2]).tolist()), scales=tuple(scales.tolist()))


def coefficients(blt: Blt, steps: int) -> tuple[float, ...]:
    """The first column of its matrix."""
    column = np.zeros(steps)
    column[0] = 1
    for decay, scale in zip(blt.decays, blt.scales, strict=True):
        column[1:] += scale * decay ** np.arange(steps - 1)
    return tuple(column.tolist())


def _search(steps: int, separation: int, participations: int, buffers: int) -> tuple[float, Array]:
    """The least ln of the squared error times the squared sensitivity, and its rates."""

    def objective(logs: Array) -> float:
        rates = _rates(logs)
        norm = _squared_norm(rates, steps, separation, participations)
        return float(np.log(_squared_error(rates, steps) * norm))

    gaps, turn = 2 * buffers - 1, min(steps, separation)
    limits = [(math.log(1e-9 / steps), 2.0), *[(1e-3, 25.0)] * gaps]
    # A buffer whose decay meets its zero is wasted, and one search often ends like that.
    starts = (
        np.append(slowest, np.full(gaps, (fastest - slowest) / gaps))
        for slowest, fastest in np.log(
            [(0.1 / steps, 0.4), (0.1 / steps, 4), (0.1 / turn, 4), (1.5 / turn, 4)]
        )
    )
    options = {"ftol": 1e-11, "gtol": 1e-7, "maxiter": 100}
    found = (
        minimize(objective, start, method="L-BFGS-B", bounds=limits, options=options) for start in starts
    )
    best = min(found, key=lambda result: result.fun)
    return best.fun, _rates(best.x)


def _rates(logs: Array) -> Array:
    """Of the first decay, the first zero, the second decay and so on, which rise as `logs` add up."""
    return np.asarray(np.logaddexp(0, logs.cumsum()))


def _residues(poles: Array, zeros: Array) -> Array:
    """For each pole, the product of its distances to the zeros over that of those to the other poles."""

    def distances(others: Array) -> Array:
        return np.asarray(-np.exp(-poles[:, None]) * np.expm1(poles[:, None] - others))

    return np.asarray(distances(zeros).prod(axis=1) / (distances(poles) + np.eye(len(poles))).prod(axis=1))


def _geometric(rates: Array, terms: int | Array) -> Array:
    return np.asarray(np.expm1(-rates * terms) / np.expm1(-rates))


def _squared_error(rates: Array, steps: int) -> float:
    poles = np.append(0, rates[1::2])
    weights, both = _residues(poles, rates[::2]), poles[:, None] + poles
    # The sum of (steps - t) exp(-both t), which cancels where it is all but flat.
    exact = (steps - np.exp(-both) * _geometric(both, steps)) / -np.expm1(-both)
    flat = steps * (steps + 1) / 2 * (1 - both * (steps - 1) / 3)
    return float(weights @ np.where(both * steps < 1e-4, flat, exact) @ weights)


def _squared_norm(rates: Array, steps: int, separation: int, participations: int) -> float:
    weights = _residues(rates[::2], rates[1::2]) * np.exp(rates[::2])
    weights, poles = np.append(weights, 1 - weights.sum()), np.append(rates[::2], _AT_ONCE)
    last, rest = divmod(steps, separation)
    turns = np.arange(last + 1.0) if last <= _MOST_TURNS else np.linspace(0, 1, _MOST_TURNS) ** 2 * last
    turns = turns.round()
    # Each series' share of the sum of the record's columns, at the first row of each turn.
    joined, apart = np.minimum(turns + 1, participations), poles[:, None] * separation
    heads = weights[:, None] * _geometric(apart, joined) * np.exp(-apart * (turns + 1 - joined))
    both = poles[:, None] + poles
    whole = ((heads[:, :-1] * np.diff(turns)) @ heads[:, :-1].T * _geometric(both, separation)).sum()
    return float(whole + heads[:, -1] @ _geometric(both, rest) @ heads[:, -1])
