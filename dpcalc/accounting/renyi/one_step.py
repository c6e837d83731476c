"""Log moments of one release or step, rounded up. Arguments are arrays of one length.

A moment A can exceed 1 by as little as 1e-30 and still matter after 1e9 steps, so each formula is
a sum of positive terms for A - 1, in logarithms.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

_ROUNDING = 2.0**-48
"""Relative error allowed for a chain of a few floating-point operations: 32 units."""
_SLACK = 1e-9
"""Relative error allowed for A - 1: covers `_log_excess` and sums of a million terms."""
_LARGE = 600.0
"""Past this, exp comes close to overflow."""
_FARTHEST = 1e9
"""The largest z at which z^2 is precise enough for the quadrature."""
_CHUNK = 128
_BLOCK = 128


def laplace(epsilon: Array, lam: float) -> Array:
    """The Laplace mechanism of scale 1/epsilon (Mironov 2017)."""
    rising = np.log1p(lam) + _log_excess(lam * epsilon * (1 + _ROUNDING))
    falling = np.log(lam) + _log_excess(-(1 + lam) * epsilon)
    return _log_moment(np.logaddexp(rising, falling) - np.log1p(2 * lam))


def randomised_response(epsilon: Array, lam: float) -> Array:
    """Binary randomised response, which dominates every epsilon-DP mechanism."""
    log_truthful = -np.logaddexp(0, -epsilon)
    curvature = np.logaddexp(
        _log_excess(lam * epsilon * (1 + _ROUNDING)), _log_excess(-lam * epsilon) - epsilon
    )
    with np.errstate(divide="ignore"):
        mean = np.log(lam * epsilon * np.tanh(epsilon / 2))
    return _log_moment(np.logaddexp(log_truthful + curvature, mean))


def discrete(log_chances: Array, losses: Array, lams: Array) -> Array:
    """At each of `lams`, a pair whose outcomes have these losses and, under Q, these chances.

    Outcomes without loss may be left out. The losses may be off by 1e-13, relative.
    """
    lam, loss = np.meshgrid(lams, losses * (1 + 1e-12))
    terms = log_chances[:, None] + _height(loss.ravel(), lam.ravel()).reshape(loss.shape)
    return _log_moment(np.logaddexp.reduce(terms, axis=0))


def _height(loss: Array, lam: Array) -> Array:
    """With w = exp(loss) - 1, the logarithm of (1 + w)^order - 1 - order w, whose mean under Q is A - 1."""
    height: Array = loss + np.logaddexp(_log_excess(lam * loss), np.log(lam) + _log_excess(-loss))
    return height


def sampled_gaussian(q: Array, mu: Array, lam: Array) -> Array:
    """P = (1 - q) N(0, 1) + q N(mu, 1) against Q = N(0, 1), for q below 1.

    The other order of the pair is never larger (Mironov, Talwar and Zhang 2019).
    """
    # By convexity A - 1 <= q exp(lam (lam + 1) mu^2 / 2), which serves where the quadrature cannot.
    log_excess = np.log(q) + lam * (lam + 1) * mu**2 / 2 * (1 + _ROUNDING)
    near = np.flatnonzero((lam + 1) * mu <= _FARTHEST)
    for start in range(0, len(near), _CHUNK):
        some = near[start : start + _CHUNK]
        log_excess[some] = _quadrature(q[some], mu[some], lam[some])
    return _log_moment(log_excess)


def _quadrature(q: Array, mu: Array, lam: Array) -> Array:
    """Bound ln(A - 1) by the trapezoid rule over z ~ Q; docs/proofs.md has the argument."""
    order = 1 + lam
    log_scale = np.log(2 + 2 * order * q)
    # Each of the four errors is at most 2 exp(-depth) (A + 1 + 2 order q): far below A - 1.
    depth = 25 + log_scale - np.minimum(np.log(order * lam * (q * np.minimum(mu, 1)) ** 2), 0)
    reach = np.sqrt(2 * depth)
    strip = np.minimum(3 / mu, reach)
    # A spacing of few bits makes every node exact.
    spacing = np.floor(2 * np.pi * strip / (depth + strip**2 / 2 + 1) * 2**14) / 2**14

    owner, node = _nodes(q, mu, order, spacing, reach, depth)
    z = node * spacing[owner]
    loss = _loss(q[owner], mu[owner], z)
    height = _height(loss, lam[owner])
    terms = height - z * z / 2 + _ROUNDING * (np.abs(height) + z * z)
    starts = np.searchsorted(owner, np.arange(len(q)))
    top = np.maximum.reduceat(terms, starts)
    total = np.add.reduceat(np.exp(terms - top[owner]), starts) * spacing / np.sqrt(2 * np.pi)
    bound: Array = np.logaddexp(top + np.log(total), np.log(8) + log_scale - depth) + 16 * np.exp(-depth)
    return bound


def _nodes(
    q: Array, mu: Array, order: Array, spacing: Array, reach: Array, depth: Array
) -> tuple[Indices, Indices]:
    """The nodes that matter, out of up to 1e12: whose they are, and their multiple of the spacing."""
    owner = np.arange(len(q))
    first = np.floor(-reach / spacing).astype(np.int64) - 1
    count = np.ceil((order * mu + reach) / spacing).astype(np.int64) + 2 - first
    negligible = depth + np.log(count * spacing)
    log_moment = np.zeros(len(q))  # A lower bound: the log integrand never exceeds ln A.
    while count.max() > _BLOCK:
        size = np.maximum(-(-count // 32), _BLOCK // 2)
        block, index = _spread(-(-count // size))
        offset = index * size[block]
        owner, first = owner[block], first[block] + offset
        count = np.minimum(size[block], count[block] - offset)

        ends = np.stack([first, first + count - 1]) * spacing[owner]
        height = order[owner] * _loss(q[owner], mu[owner], ends) - ends**2 / 2
        error = 8 * _ROUNDING * ((order * mu)[owner] * (np.abs(ends) + mu[owner]) + ends**2)
        np.maximum.at(log_moment, owner, (height - error).max(axis=0))
        # The log integrand is a convex function less z^2 / 2, so it bulges by at most width^2 / 8.
        most = (height + error).max(axis=0) + (ends[1] - ends[0]) ** 2 / 8
        keep = (ends[0] <= reach[owner]) | (most > (log_moment - negligible)[owner])
        owner, first, count = owner[keep], first[keep], count[keep]
    block, index = _spread(count)
    return owner[block], first[block] + index


def _spread(counts: Indices) -> tuple[Indices, Indices]:
    """For blocks of these sizes: each member's block, and its place in that block."""
    block = np.repeat(np.arange(len(counts)), counts)
    return block, np.arange(len(block)) - (np.cumsum(counts) - counts)[block]


def _loss(q: Array, mu: Array, z: Array) -> Array:
    """ln(P/Q) at z, rounded away from 0, since the integrand grows on both sides of 0."""
    shift = mu * z - mu**2 / 2
    shift += np.copysign(_ROUNDING * (np.abs(mu * z) + mu**2), shift)
    change = np.maximum(q * np.expm1(np.minimum(shift, _LARGE)) * (1 + _ROUNDING), -q)
    loss: Array = (np.log1p(change) + np.maximum(shift - _LARGE, 0)) * (1 + _ROUNDING)
    return loss


def _log_excess(x: Array) -> Array:
    """ln(exp(x) - 1 - x), to within 1e-12."""
    capped = np.minimum(x, _LARGE)
    small = np.maximum(capped, -1)
    series = small**2 / 2 * (1 + small / 3 * (1 + small / 4 * (1 + small / 5)))
    excess = np.where(np.abs(x) < 1e-3, series, np.expm1(capped) - capped)
    log_excess: Array = np.log(np.maximum(excess, 1e-300)) + (x - capped)
    return log_excess


def _log_moment(log_excess: Array) -> Array:
    """ln A, rounded up, from ln(A - 1)."""
    return np.logaddexp(0, log_excess + _SLACK) * (1 + _ROUNDING)
