"""The stages that only an event of dp-accounting makes, and that compose only in Renyi DP.

Like any stage they are plain, valid numbers. They hold nothing of the event that they were read from.
"""

from dataclasses import dataclass

from dpcalc.runs.stages import Gaussian, Stage


@dataclass(frozen=True, kw_only=True)
class Foreign(Gaussian):
    """To a method that does not know it, it is a release without noise."""

    sigma: float = 0.0
    least_records: int = 1
    """The least that the data set's size can be, as far as the event tells."""


@dataclass(frozen=True, kw_only=True)
class LinearRenyi(Foreign):
    """A release whose Renyi divergence of order a is at most xi + rho a."""

    rho: float
    xi: float = 0.0


@dataclass(frozen=True, kw_only=True)
class RandomisedResponse(Foreign):
    """The record's own bucket or, with the chance `noise`, a uniform draw from two or more `buckets`."""

    noise: float
    buckets: int


@dataclass(frozen=True, kw_only=True)
class BestOfRuns(Foreign):
    """The best of a random number of runs of `stages`, `mean` on average.

    The number is truncated negative binomial with this `shape`, or Poisson where that is infinite.
    """

    stages: tuple[Stage, ...]
    mean: float
    shape: float
