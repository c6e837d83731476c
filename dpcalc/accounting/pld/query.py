"""Read delta and epsilon from a loss distribution: delta(epsilon) = E[max(0, 1 - exp(epsilon - loss))]."""

import math

import numpy as np

from dpcalc.accounting.pld.losses import UNIT, Array, Losses

UNDERFLOW = 1e-240
"""More than all the mass that underflow can lose in a run."""


def delta_above(losses: Losses, epsilon: float) -> float:
    """At least the true delta, from losses that bound the truth from above."""
    value, error = _hockey_stick(losses, epsilon)
    total = value + losses.exposed + float(stray_delta(losses, epsilon)) + UNDERFLOW
    return min(total * (1 + error), 1.0)


def delta_below(losses: Losses, epsilon: float) -> float:
    """At most the true delta, from losses that bound the truth from below."""
    value, error = _hockey_stick(losses, epsilon)
    false_alarms = losses.exposed_under_q * float(np.exp(epsilon)) if losses.exposed_under_q else 0.0
    total = value + max(losses.exposed - false_alarms * (1 + 8 * UNIT), 0.0)
    return max(total * (1 - error) - UNDERFLOW, 0.0)


def epsilon_above(losses: Losses, delta: float) -> float:
    """At least the true epsilon: a point at which `delta_above` was seen to be at most `delta`."""
    left = delta - losses.exposed
    epsilon = estimate_epsilon(losses.loss, losses.mass, left * (1 - 1e-10))
    stray = float(stray_delta(losses, epsilon))
    nudge = 1e-9 * epsilon
    if stray > 1e-4 * left > 0:
        share = min(stray, left / 2)
        epsilon = estimate_epsilon(losses.loss, losses.mass, (left - share) * (1 - 1e-10))
        if share < stray:
            epsilon = max(epsilon, (_log_stray_delta(losses) - math.log(share)) / losses.tilt)
    elif stray > 0 and left > 0:  # The tilt is about the slope of -ln(delta).
        nudge += 2 * stray / left / losses.tilt
        if epsilon:
            epsilon += nudge
    for _ in range(15):
        if delta_above(losses, epsilon) <= delta:
            return epsilon
        nudge = nudge or 1e-9 * float(np.abs(losses.loss).max(initial=0))
        epsilon, nudge = epsilon + nudge, nudge * 5
    return math.inf


def epsilon_below(losses: Losses, delta: float) -> float:
    """At most the true epsilon: a point at which `delta_below` was seen to be above `delta`."""
    loss, mass = losses.loss, losses.mass
    if losses.exposed:
        if not losses.exposed_under_q and losses.exposed > delta:
            return math.inf
        ratio = np.log(losses.exposed) - np.log(losses.exposed_under_q)
        place = loss.searchsorted(ratio)
        loss, mass = np.insert(loss, place, ratio), np.insert(mass, place, losses.exposed)
    epsilon = estimate_epsilon(loss, mass, delta * (1 + 1e-10))
    for retreat in (1e-12, 1e-9, 1e-6, 1e-4, 1e-2):
        if delta_below(losses, epsilon * (1 - retreat)) > delta:
            return epsilon * (1 - retreat)
    return 0.0


def estimate_epsilon(loss: Array, mass: Array, delta: float) -> float:
    """The best threshold attack's ln((P - delta) / Q), or 0. Rounding is not counted."""
    if delta <= 0:
        return math.inf
    positive = int(loss.searchsorted(0.0, side="right"))
    loss, mass = loss[positive:][::-1], mass[positive:][::-1]
    under_p = mass.cumsum()
    first = int(under_p.searchsorted(delta, side="right"))
    if first == len(loss):
        return 0.0
    # Q is taken relative to a nearby loss, as P plus a difference, to keep tiny and huge epsilons exact.
    near = float(loss[first])
    surplus = (mass * np.expm1(np.minimum(near - loss, 600))).cumsum()[first:]
    under_q = under_p[first:] + surplus
    shortfall = (delta + surplus) / under_q
    best = int(shortfall.argmin())
    if shortfall[best] < 0.5:
        return max(near + float(np.log1p(-shortfall[best])), 0.0)
    return max(near + float(np.log(((under_p[first:] - delta) / under_q).max())), 0.0)


def stray_delta(losses: Losses, epsilon: float | Array) -> Array:
    """The most that the stray mass adds to delta, by a Chernoff bound."""
    return np.asarray(np.exp(_log_stray_delta(losses) - losses.tilt * (1 - 4 * UNIT) * epsilon))


def log_chernoff_factor(tilt: float) -> float:
    """ln of the largest (1 - exp(-x)) exp(-tilt x): Canonne, Kamath and Steinke (2020)."""
    return -math.log1p(tilt) - tilt * math.log1p(1 / tilt) if tilt else 0.0


def _log_stray_delta(losses: Losses) -> float:
    return losses.log_stray + log_chernoff_factor(losses.tilt)


def _hockey_stick(losses: Losses, epsilon: float) -> tuple[float, float]:
    """The finite losses' part of delta, and its relative error."""
    first = losses.loss.searchsorted(epsilon, side="right")
    mass = losses.mass[first:]
    return -float(mass @ np.expm1(epsilon - losses.loss[first:])), (len(mass) + 16) * UNIT
