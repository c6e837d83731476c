"""Reduce a run to the pairs that dominate its steps. Samplers, adjacency and groups are decided here."""

import math
import operator
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from dpcalc.accounting.pairs import guarantees, sgd
from dpcalc.accounting.pairs.laplace import LaplacePair
from dpcalc.accounting.pld.losses import UNIT, Pair, Steps
from dpcalc.errors import InputError
from dpcalc.runs.stages import DpSgd, EpsilonDelta, Gaussian, Laplace, Mixture, Run, Stage, Zcdp


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """A run as one Gaussian mechanism and some other steps."""

    mu: float
    """Of all the stages that are exactly Gaussian, rounded up; infinite if a stage has no noise."""
    others: Steps
    attained: bool
    """Whether some data and gradients attain the pairs, so that an attack on them is one on the run."""

    @property
    def steps(self) -> Steps:
        return [*self.others, (sgd.sampled(1, self.mu), 1)] if self.mu else self.others


def reduce(run: Run) -> Reduction:
    """Merge the Gaussian stages, the zCDP stages, and the steps that are alike."""
    gaussians: list[tuple[int, float]] = []
    rhos = []
    alike: Counter[Stage] = Counter()
    for stage in run.stages:
        match stage:
            case Mixture() if not any(map(operator.mul, stage.sensitivities, stage.weights)):
                pass
            case Gaussian(sigma=0) | DpSgd(sigma=0) | Mixture(sigma=0) | Laplace(scale=0):
                gaussians.append((1, 0.0))
            case Gaussian():
                gaussians.append((stage.repeat, stage.sigma))
            case DpSgd() if stage.sampling == "shuffle" or (stage.q == 1 and stage.sampling != "truncated"):
                uses = stage.passes if stage.sampling == "shuffle" else stage.steps
                doubled = run.adjacency == "replace" or stage.sampling == "fixed"
                gaussians.append((stage.repeat * uses * (run.group_size * (1 + doubled)) ** 2, stage.sigma))
            case DpSgd():
                alike[replace(stage, steps=1, passes=1, repeat=1)] += stage.steps * stage.repeat
            case Zcdp():
                rhos.append(stage.rho * stage.repeat)
            case EpsilonDelta(epsilon=0, delta=0):
                pass
            case _:
                alike[replace(stage, repeat=1)] += stage.repeat
    others = [(_pair(stage, run), count) for stage, count in alike.items() if count]
    if rho := math.fsum(rhos):
        others.append((guarantees.zcdp(rho * (1 + 4 * UNIT)), 1))
    return Reduction(
        mu=_mu(gaussians),
        others=others,
        attained=all(_attained(stage, run) for stage in run.stages),
    )


def _mu(gaussians: list[tuple[int, float]]) -> float:
    """The root of the sum of count / sigma^2, rounded up unless it is plainly exact."""
    if not all(sigma for _, sigma in gaussians):
        return math.inf
    mu = math.sqrt(math.fsum(count / sigma**2 for count, sigma in gaussians))
    exact = len(gaussians) == 1 and (Fraction(mu) * Fraction(gaussians[0][1])) ** 2 >= gaussians[0][0]
    return mu if exact else mu * (1 + 8 * UNIT)


def _pair(stage: Stage, run: Run) -> Pair:
    if isinstance(stage, Laplace):
        return LaplacePair(epsilon=1 / stage.scale, q=stage.q)
    if isinstance(stage, EpsilonDelta):
        return guarantees.stated(stage.epsilon, stage.delta)
    if isinstance(stage, Mixture):
        return sgd.mixed([sensitivity / stage.sigma for sensitivity in stage.sensitivities], stage.weights)
    assert isinstance(stage, DpSgd)
    q, shift = stage.q, 1 / stage.sigma
    if run.group_size > 1 and (stage.sampling != "poisson" or run.adjacency == "replace"):
        raise InputError(
            f"`group_size` has no valid analysis for {stage.sampling} sampling with {run.adjacency} "
            "adjacency. Use Poisson sampling with add-remove adjacency, or shuffling."
        )
    if stage.sampling == "fixed":
        # A record that joins a batch of fixed size pushes another one out.
        return sgd.sampled(q, 2 * shift) if run.adjacency == "add-remove" else sgd.either_order(q, 2 * shift)
    poisson = sgd.replaced(q, shift) if run.adjacency == "replace" else sgd.sampled(q, shift, run.group_size)
    if stage.sampling == "poisson":
        return poisson
    assert stage.dataset_size is not None
    assert stage.max_batch_size is not None
    sizes = (
        [stage.dataset_size, stage.dataset_size + 1]
        if run.adjacency == "add-remove"
        else [stage.dataset_size]
    )
    return sgd.truncated(poisson, q, shift, sizes, stage.max_batch_size)


def _attained(stage: Stage, run: Run) -> bool:
    if not isinstance(stage, DpSgd):
        return not isinstance(stage, Zcdp)
    if stage.sampling == "shuffle":
        return stage.q == 1
    if stage.sampling == "fixed":
        return run.adjacency == ("replace" if stage.q == 1 else "add-remove")
    return stage.sampling == "poisson"
