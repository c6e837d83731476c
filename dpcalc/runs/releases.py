"""Stages that release something once: a statistic with noise, or a mechanism with a known guarantee."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from dpcalc import rounding
from dpcalc.errors import InputError, NoAnalysisError
from dpcalc.runs import limits
from dpcalc.runs.samplers import Adjacency
from dpcalc.runs.stages import Stage
from dpcalc.runs.tuning import Tuning


@dataclass(frozen=True, kw_only=True)
class Release(Stage):
    """Its numbers are for one added or removed record, unless it `covers_unit`."""

    covers_unit: bool = False
    """Whether they already refer to the run's group size and adjacency."""

    @abstractmethod
    def scaled(self, records: int) -> "Release":
        """What it guarantees to data sets that are `records` additions and removals apart."""

    @property
    def level(self) -> None:
        return None

    def parts(self, records: int) -> tuple[Stage, ...]:
        if self.faint_noise:
            return (Gaussian(sigma=0, name=self.name, repeat=self.repeat, stand_in=True),)
        if self.covers_unit or records == 1:
            return (self,)
        return (replace(self.scaled(records), covers_unit=True),)

    def assumptions(self) -> dict[str, str]:
        if self.covers_unit:
            return {
                "Releases that cover the unit": "Their numbers refer to the unit and the adjacency above."
            }
        return {
            "Releases": "Their numbers are for one added or removed {level}, "
            "and are scaled to the unit and the adjacency above."
        }

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        super().require_analysis(adjacency, group_size)
        if self.adjacencies is not None and group_size > 1:
            raise InputError("This event is stated for one record, so it has no analysis with `group_size`.")

    def _keys(self, **numbers: object) -> dict[str, Any]:
        return {**numbers, "covers_unit": self.covers_unit or None}


@dataclass(frozen=True, kw_only=True)
class Gaussian(Release):
    """Gaussian noise of `sigma` times the L2 sensitivity."""

    mechanism = "gaussian"

    sigma: float

    @property
    def faint_noise(self) -> float:
        return self.sigma if self.sigma < limits.LEAST_GAUSSIAN_SIGMA else 0

    def scaled(self, records: int) -> Release:
        return replace(self, sigma=rounding.float_below(Fraction(self.sigma) / records))

    def keys(self) -> dict[str, Any]:
        return self._keys(sigma=self.sigma)

    def with_sigma(self, sigma: float) -> "Gaussian":
        return replace(self, sigma=sigma)


@dataclass(frozen=True, kw_only=True)
class Laplace(Release):
    """Laplace noise of `scale` times the L1 sensitivity, on a Poisson sample of rate q."""

    mechanism = "laplace"

    scale: float
    q: float = 1.0

    @property
    def faint_noise(self) -> float:
        return self.scale if self.scale < limits.SCALE.least else 0

    def scaled(self, records: int) -> Release:
        # Accountants read a scale as a float, and sums of pure guarantees read it as a decimal.
        as_float = rounding.float_below(Fraction(self.scale) / records)
        as_decimal = -rounding.decimal_above(-Fraction(repr(self.scale)) / records)
        # Several records can be in a sample together, so sampling earns nothing.
        return replace(self, scale=min(as_float, as_decimal), q=1.0, stand_in=self.stand_in or self.q < 1)

    def keys(self) -> dict[str, Any]:
        return self._keys(scale=self.scale)

    def with_sigma(self, scale: float) -> "Laplace":
        return replace(self, scale=scale)

    def largest_loss(self) -> float:
        """Its pure epsilon, rounded up. Sampling scales exp(epsilon) - 1 by q."""
        epsilon = 1 / self.scale
        if epsilon < 700:
            return math.log1p(self.q * math.expm1(epsilon)) * (1 + 1e-13)
        return (epsilon + math.log(self.q)) * (1 + 1e-13)


@dataclass(frozen=True, kw_only=True)
class Mixture(Release):
    """Gaussian noise of deviation `sigma`, where the sensitivity is drawn by `weights`."""

    mechanism = "mixture"

    sigma: float
    sensitivities: tuple[float, ...]
    weights: tuple[float, ...]

    def scaled(self, records: int) -> Release:
        raise NoAnalysisError("A mixture of Gaussians has an analysis only for one added or removed record.")

    def keys(self) -> dict[str, Any]:
        return self._keys(sigma=self.sigma, sensitivities=self.sensitivities, weights=self.weights)


@dataclass(frozen=True, kw_only=True)
class EpsilonDelta(Release):
    """A mechanism of which only an (epsilon, delta) guarantee is known."""

    mechanism = "epsilon-delta"

    epsilon: float
    delta: float

    def scaled(self, records: int) -> Release:
        """Group privacy: epsilon grows k-fold, and delta by 1 + exp(epsilon) + ... + exp((k - 1) epsilon)."""
        epsilon = rounding.decimal_above(Fraction(repr(self.epsilon)) * records)
        delta = 0.0
        if self.delta:
            # Past exp(100), even the least delta is above 1.
            growth = math.fsum(math.exp(min(link * self.epsilon, 100)) for link in range(records))
            delta = self.delta * growth * (1 + 1e-13)
        if delta >= 1:
            return Gaussian(sigma=0, name=self.name, repeat=self.repeat, stand_in=True)
        return replace(self, epsilon=epsilon, delta=delta, stand_in=True)

    def keys(self) -> dict[str, Any]:
        return self._keys(epsilon=self.epsilon, delta=self.delta)


@dataclass(frozen=True, kw_only=True)
class Zcdp(Release):
    """A mechanism of which only a rho-zCDP guarantee is known."""

    mechanism = "zcdp"

    rho: float

    def scaled(self, records: int) -> Release:
        """Bun and Steinke (2016): rho grows with the square of the group."""
        return replace(self, rho=-rounding.float_below(-Fraction(self.rho) * records**2))

    def keys(self) -> dict[str, Any]:
        return self._keys(rho=self.rho)


@dataclass(frozen=True, kw_only=True)
class Parallel(Release):
    """Distinct runs on separate parts of the data, so that a record is in only one of the `branches`."""

    mechanism = "parallel"

    branches: tuple[tuple[Stage, ...], ...]

    @property
    def total_steps(self) -> int:
        return self.repeat * max(sum(stage.total_steps for stage in branch) for branch in self.branches)

    @property
    def least_records(self) -> int:
        return max(stage.least_records for branch in self.branches for stage in branch)

    def scaled(self, records: int) -> Release:
        raise NoAnalysisError("Parallel runs have an analysis only for one added or removed record.")

    def parts(self, records: int) -> tuple[Stage, ...]:
        if len(self.branches) > 1:
            return super().parts(records)
        parts = (part for stage in self.branches[0] for part in stage.parts(records))
        return tuple(replace(part, repeat=part.repeat * self.repeat) for part in parts)

    def keys(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class BestOfTrials(Release):
    """The best of a random number of runs of `stages`. A run makes it of whatever is tuned."""

    mechanism = "tuned"

    stages: tuple[Stage, ...]
    trials: Tuning

    @property
    def least_records(self) -> int:
        return max(stage.least_records for stage in self.stages)

    def scaled(self, records: int) -> Release:
        return self  # Its stages are analysed for the run's own unit.

    def keys(self) -> dict[str, Any]:
        return {}
