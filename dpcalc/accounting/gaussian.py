"""The Gaussian mechanism in closed form: conversions between mu-GDP and (epsilon, delta).

delta(epsilon) = Phi(mu/2 - epsilon/mu) - exp(epsilon) Phi(-mu/2 - epsilon/mu) (Balle and Wang 2018).
Each function returns an interval that holds the exact value, with rounding counted.
"""

import math
from collections.abc import Callable

from dpcalc.accounting.interval import Interval

_UNIT = 2.0**-53
_UNDERFLOW = 1e-300


def delta(mu: float, epsilon: float) -> Interval:
    """The delta of mu-GDP at `epsilon`.

    >>> round(delta(1.0, epsilon=1.0).upper, 6)
    0.126937
    """
    lower, upper = _delta(mu, epsilon)
    return Interval(lower=lower, upper=upper)


def epsilon(mu: float, delta: float) -> Interval:
    """The least epsilon at which mu-GDP has `delta`.

    >>> round(epsilon(0.5, delta=1e-5).upper, 4)
    1.9931
    """
    if math.isinf(mu):
        return Interval(lower=math.inf, upper=math.inf)
    if _delta(mu, 0.0)[1] <= delta:
        return Interval(lower=0.0, upper=0.0)
    # The Chernoff bound, with room for the rounding of the curve.
    most = mu * (mu / 2 + math.sqrt(-2 * math.log(delta)) + 1) * (1 + 1e-12)
    near = _newton(mu, delta, most)
    if _delta(mu, near * (1 + 1e-11))[1] <= delta < _delta(mu, near * (1 - 1e-11))[0]:
        return Interval(lower=near * (1 - 1e-11), upper=near * (1 + 1e-11))
    lower, upper = _bisect(lambda value: _delta(mu, value), delta, above=0.0, below=most)
    return Interval(lower=lower, upper=upper)


def mu(epsilon: float, delta: float) -> Interval:
    """The mu whose curve passes through (`epsilon`, `delta`); any smaller mu meets that guarantee.

    >>> round(mu(1.9931, delta=1e-5).lower, 4)
    0.5
    """
    if math.isinf(epsilon):
        return Interval(lower=math.inf, upper=math.inf)
    most = 20 + 2 * math.sqrt(epsilon)
    upper, lower = _bisect(lambda value: _delta(value, epsilon), delta, above=most, below=0.0)
    return Interval(lower=lower, upper=upper)


def _newton(mu: float, delta: float, epsilon: float) -> float:
    """A guess at the root, from an `epsilon` above it. ln(delta) is concave, so no step overshoots."""
    for _ in range(8):
        z = epsilon / mu - mu / 2
        value = _delta(mu, epsilon)[1]
        slope = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) * _mills(z + mu)
        if not slope or abs(value / delta - 1) < 1e-13:
            break
        epsilon = max(epsilon + math.log(value / delta) * value / slope, 0.0)
    return epsilon


def _delta(mu: float, epsilon: float) -> tuple[float, float]:
    if mu == 0 or (math.isinf(epsilon) and not math.isinf(mu)):
        return 0.0, 0.0
    if math.isinf(mu):
        return 1.0, 1.0
    z = epsilon / mu - mu / 2
    if z > 37:
        return 0.0, _UNDERFLOW
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    # The rounding of z, as it shows in the density and the tail.
    slack = 64 * _UNIT * (1 + abs(z)) * (1 + epsilon / mu + mu)
    if mu < 1e-5:
        # The two terms cancel. Their difference is the integral over [z, z + mu] of a falling
        # convex function, so it lies between the midpoint rule and the trapezoid rule.
        slopes = [1 - x * _mills(x) for x in (z, z + mu / 2, z + mu)]
        slack *= 4 * (1 + z * z)
        lower = density * mu * slopes[1] * (1 - slack)
        return lower, density * mu * (slopes[0] + slopes[2]) / 2 * (1 + slack)
    tail = math.erfc(z / math.sqrt(2)) / 2
    value = tail - density * _mills(z + mu)
    error = slack * min(tail, 2 * density) + 4 * _UNIT * tail
    return max(value - error, 0.0), min(value + error, 1.0)


def _mills(x: float) -> float:
    """The normal tail beyond x divided by the density at x."""
    if x < 8:
        return math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) * math.sqrt(math.pi / 2)
    # Laplace's continued fraction; from 8 up, 20 terms reach double precision.
    fraction = x
    for term in range(20, 0, -1):
        fraction = x + term / fraction
    return 1 / fraction


def _bisect(
    curve: Callable[[float], tuple[float, float]], delta: float, *, above: float, below: float
) -> tuple[float, float]:
    """Narrow the points at which a monotone curve is proven to be above and below `delta`."""

    def narrow(proven: float, other: float, holds: Callable[[float], bool]) -> float:
        while abs(proven - other) > 1e-13 * max(proven, other, _UNDERFLOW):
            middle = (proven + other) / 2
            proven, other = (middle, other) if holds(middle) else (proven, middle)
        return proven

    below = narrow(below, above, lambda value: curve(value)[1] <= delta)
    nearby = below + math.copysign(1e-9 * below, above - below)
    if curve(nearby)[0] > delta:
        return nearby, below
    return narrow(above, below, lambda value: curve(value)[0] > delta), below
