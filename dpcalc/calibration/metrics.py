"""The measures of a sweep, on plain arrays."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpcalc.calibration.scores import share_below


def snr_db(signal: ArrayLike, observed: ArrayLike) -> float | None:
    """10 log10(Var(signal) / Var(observed - signal)), or None where the signal does not vary.

    >>> round(snr_db([0, 1, 0, 1], [0.1, 0.9, 0.1, 0.9]), 3)
    13.979
    """
    clean = np.asarray(signal, dtype=float)
    if np.ptp(clean) == 0:
        return None
    noise = np.var(np.asarray(observed, dtype=float) - clean)
    # Rounding leaves about 1e-33 of variance in a constant offset.
    return 10 * math.log10(np.var(clean) / noise) if noise > 1e-30 else math.inf


def attack_auc(member_losses: NDArray[np.float64], held_out_losses: NDArray[np.float64]) -> float:
    """The chance that a training example has a lower loss than a held-out one; a tie counts half.

    >>> attack_auc(np.array([0.1, 0.5]), np.array([0.5, 0.9]))
    0.875
    """
    return float(share_below(member_losses, held_out_losses).mean())


def ratio(value: float | None, baseline: float | None) -> float | None:
    """PoS of two scores, or PoA of two losses. Against a baseline of 0 or less it would mean nothing."""
    return value / baseline if value is not None and baseline is not None and baseline > 0 else None


def correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Pearson's correlation, or None for curves that are flat or have different checkpoints."""
    if len(first) != len(second) or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(np.corrcoef(first, second)[0, 1])
