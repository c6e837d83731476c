"""A run's delta(epsilon) as a short Fourier series, with bounds on all that the series leaves out."""

import math

import numpy as np

from dpcalc.accounting.contour.transform import Transform
from dpcalc.accounting.pld.losses import TINY, UNIT
from dpcalc.accounting.pld.query import UNDERFLOW, log_chernoff_factor


class Series:
    """A bound that cannot be computed comes out as NaN, and so passes no comparison."""

    def __init__(self, transform: Transform) -> None:
        self._layout = layout = transform.layout
        self._cut_off, last, half_variance = transform.cut_off, transform.last, transform.variance / 2
        tilt, steeper = layout.tilt, layout.steeper_tilt
        self._turns = np.arange(layout.frequencies) * (1j * layout.spacing)
        self._modulus = steeper + 1 + last
        """At least that of any exponent."""

        s = tilt + self._turns
        kernel = (layout.spacing / math.pi) / (s * (s + 1))
        kernel[0] /= 2
        self._kernel_sum = float(np.abs(kernel).sum())
        # The reversed order's losses have the other sign.
        logs = np.array([transform.logs[0], transform.logs[1].conj()])
        if half_variance:
            logs += half_variance * self._turns * (s + tilt + 1)
        self._terms = np.exp(logs) * kernel

        log_scales, errors, falls = transform.bounds()
        rounding = 48 * UNIT * (layout.frequencies + half_variance * self._modulus**2)
        errors = [each + rounding for each in errors]
        self._log_scales = [each + half_variance * tilt * (tilt + 1) for each in log_scales[:2]]
        self._log_steeper = log_scales[2] + half_variance * steeper * (steeper + 1) + errors[2]
        # Of the terms that are kept, and of all those past the last frequency.
        self._errors = [
            self._kernel_sum * error * _exp(error)
            + _exp(error - fall - half_variance * last**2) / (math.pi * last)
            for error, fall in zip(errors[:2], falls, strict=True)
        ]

    def above(self, epsilon: float) -> float:
        """At least the true delta, in both orders. What wraps around the period only adds to the series."""
        first, second = (value + error for value, error in self._sums(epsilon))
        larger = math.nan if math.isnan(first + second) else max(first, second)
        return (larger + self._cut_off) * (1 + 4 * UNIT)

    def below(self, epsilon: float) -> float:
        """At most the true delta."""
        value, error = self._sums(epsilon)[0]
        tilt, steeper, period = self._layout.tilt, self._layout.steeper_tilt, math.tau / self._layout.spacing
        chernoff = _exp(self._log_steeper + log_chernoff_factor(steeper) - steeper * epsilon)
        wrapped = _geometric_sum(tilt * period) + chernoff * _geometric_sum((steeper - tilt) * period)
        return value - error - 1.01 * wrapped

    def root(self, delta: float, epsilon: float, accuracy: float) -> float:
        """About where the first order's series is `delta`, by Newton's method on its logarithm; or else 0."""
        tilt = self._layout.tilt
        both = np.array([self._terms[0], self._terms[0] * (tilt + self._turns)])
        for _ in range(10):
            value, slope = (both @ np.exp(self._turns * -epsilon)).real.tolist()
            if not (value > 0 and slope > 0):
                break
            step: float = (math.log(value / delta) + self._log_scales[0] - tilt * epsilon) * value / slope
            epsilon += max(step, -epsilon / 2)  # A heavy tail makes it overshoot.
            if abs(step) < math.sqrt(accuracy) * epsilon:  # What is left is about the last step squared.
                return epsilon
        return 0.0

    def _sums(self, epsilon: float) -> list[tuple[float, float]]:
        """For each order, the series and a bound on its error."""
        values = (self._terms @ np.exp(self._turns * -epsilon)).real.tolist()
        sums = []
        for value, log_scale, error in zip(values, self._log_scales, self._errors, strict=True):
            scale = _exp(log_scale - self._layout.tilt * epsilon)
            rounding = 8 * UNIT * self._kernel_sum * (abs(log_scale) + self._modulus * abs(epsilon))
            # TINY keeps a huge error from vanishing with a scale that has underflowed.
            sums.append((scale * value, (scale + TINY) * 1.01 * (error + rounding) + UNDERFLOW))
        return sums


def _exp(exponent: float) -> float:
    return math.inf if exponent > 700 else math.exp(exponent)


def _geometric_sum(rate: float) -> float:
    """At least the sum of exp(-rate j) over j = 1, 2 and so on."""
    return 1 / math.expm1(min(rate, 700))
