"""The banded Toeplitz matrix with the least error for its column norm, and the error of any banded one."""

import math

import numpy as np
from scipy import fft
from scipy.optimize import minimize

from dpcalc.accounting.floats import quietly
from dpcalc.accounting.pld.losses import Array

_SETTLED = 1e-6
"""How far ln(error) may be from what a short horizon predicts."""
_UNSTABLE = 1e3
"""The objective where C's inverse overflows. It is finite, so that the line search backs away."""


@quietly()
def design(steps: int, bands: int, separation: int = 1, participations: int = 1) -> tuple[float, ...]:
    """So many coefficients, of which the first is 1, for a record that is read at most so many times.

    If that is more than once, its steps are `separation` apart, which is at least `bands`.

    >>> [round(coefficient, 2) for coefficient in design(steps=100, bands=3)]
    [1.0, 0.74, 0.62]
    """
    # How many of a record's columns have each coefficient before the run ends.
    uses = np.minimum(-((np.arange(bands) - steps) // separation), participations)
    column = np.cumprod(np.append(1, 1 - 0.5 / np.arange(1, bands)))  # The square root of the prefix sums.
    horizon = min(steps, max(16 * bands, 256))
    while True:
        found = _optimised(column, uses, steps, horizon)
        if horizon == steps:
            break
        short, whole = (_log_error(found, steps, rows)[0] for rows in (horizon, min(4 * horizon, steps)))
        if abs(short - whole) < _SETTLED:
            break
        column, horizon = found if abs(short - whole) < 0.01 else column, min(3 * horizon, steps)
    return tuple((found / found[0]).tolist())


def error(coefficients: tuple[float, ...], steps: int) -> float:
    """The root mean square, over the steps, of the noise in the running sum, at a sigma of 1."""
    sums = _inverse(np.array(coefficients), steps).cumsum()
    return math.sqrt(np.arange(steps, 0, -1) @ sums**2 / steps)


def _optimised(start: Array, uses: Array, steps: int, horizon: int) -> Array:
    # L-BFGS makes its first step of length 1, and a long one would make the inverse unstable.
    unit = 0.01

    def objective(change: Array) -> tuple[float, Array]:
        column = start + unit * change
        log_error, slope = _log_error(column, steps, horizon)
        squared = uses @ column**2
        if not np.isfinite(slope).all():
            return _UNSTABLE, np.zeros_like(change)
        return log_error + math.log(squared), unit * (slope + 2 * uses * column / squared)

    options = {"ftol": 1e-11, "gtol": 1e-9, "maxiter": 300}
    change: Array = minimize(objective, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options).x
    return start + unit * change


def _log_error(column: Array, steps: int, horizon: int) -> tuple[float, Array]:
    """ln of the summed squared error, and its gradient, if the inverse has died out by the `horizon`."""
    inverse = _inverse(column, horizon)
    sums, weights = inverse.cumsum(), steps - np.arange(horizon)
    later = (steps - horizon) * (steps - horizon + 1) / 2 / column.sum() ** 2
    total = weights @ sums**2 + later
    # A change d of the column changes the sums by minus the convolution of d, the sums and the inverse.
    response = _product(sums, inverse, horizon)
    pull = _product((weights * sums)[::-1], response, horizon)[::-1][: len(column)]
    return float(np.log(total)), -2 * (pull + later / column.sum()) / total


def _inverse(column: Array, length: int) -> Array:
    """The first column of C's inverse, by Newton's iteration, which doubles the known terms each time."""
    inverse = 1 / column[:1]
    while (known := len(inverse)) < length:
        more = min(known, length - known)
        residual = _product(column[: known + more], inverse, known + more)[known:]
        inverse = np.append(inverse, -_product(inverse[:more], residual, more))
    return inverse


def _product(left: Array, right: Array, length: int) -> Array:
    """The first terms of the product of two power series."""
    size = max(len(left) + len(right) - 1, length)
    if len(left) * len(right) < 200 * size:
        return np.append(np.convolve(left, right), np.zeros(length))[:length]
    size = fft.next_fast_len(size, real=True)
    return np.asarray(fft.irfft(fft.rfft(left, size) * fft.rfft(right, size), size)[:length])
