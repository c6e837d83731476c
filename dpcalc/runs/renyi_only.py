"""The stages that only an event of dp-accounting makes, and that compose only in Renyi DP.

Like any stage they are plain, valid numbers. They hold nothing of the event that they were read from.
"""

import math
from dataclasses import dataclass
from typing import Any

from dpcalc.runs.releases import BestOfTrials, Release
from dpcalc.runs.samplers import Adjacency


@dataclass(frozen=True, kw_only=True)
class RenyiOnly(Release):
    mechanism = "renyi"

    def scaled(self, records: int) -> Release:
        return self  # It is refused for groups, and its analysis is for the run's own adjacency.

    def keys(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class LinearRenyi(RenyiOnly):
    """A release whose Renyi divergence of order a is at most xi + rho a."""

    rho: float
    xi: float = 0.0


@dataclass(frozen=True, kw_only=True)
class RandomisedResponse(RenyiOnly):
    """The record's own bucket or, with the chance `noise`, a uniform draw from two or more `buckets`."""

    noise: float
    buckets: int

    def largest_loss(self, adjacency: Adjacency) -> float:
        """Its pure epsilon, rounded up."""
        # Against a uniform draw: of the record's own bucket, and of any other.
        losses = math.log1p((self.buckets - 1) * (1 - self.noise)), -math.log(self.noise)
        return (sum(losses) if adjacency == "replace" else max(losses)) * (1 + 2.0**-49)


@dataclass(frozen=True, kw_only=True)
class BestOfRuns(RenyiOnly, BestOfTrials):
    """A RepeatAndSelect event, whose trial can hold other such stages."""
