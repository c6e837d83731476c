"""From a run to the pairs that dominate its steps. Samplers, adjacency and groups are decided here."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import assert_never

from dpcalc.accounting.pairs import guarantees, sgd
from dpcalc.accounting.pairs.laplace import LaplacePair
from dpcalc.accounting.pld.losses import UNIT, Pair, Steps
from dpcalc.errors import NoAnalysisError
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.releases import BestOfTrials, EpsilonDelta, Gaussian, Laplace, Mixture, Parallel, Zcdp
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import Adjacency, BallsInBins, Fixed, Poisson, PublicDraw, Shuffle, Truncated
from dpcalc.runs.stages import Stage


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """A run as one Gaussian mechanism and some other steps."""

    mu: float
    """Of all the stages that are exactly Gaussian, rounded up; infinite if a stage has no noise."""
    others: Steps
    attained: bool
    """Whether some data and gradients attain the pairs, so that an attack on them is one on the run."""

    @property
    def steps(self) -> Steps:
        return [*self.others, (sgd.sampled(1, self.mu), 1)] if self.mu else self.others


@dataclass(frozen=True, kw_only=True)
class _Charge:
    """What one piece of a stage costs: a pair, a Gaussian mechanism, a rho of zCDP, or nothing."""

    attained: bool
    pair: Pair | None = None
    copies: int = 1
    """How many times the pair is composed."""
    gaussian: tuple[int, float] | None = None
    """The square of its sensitivity, and its sigma."""
    rho: float = 0.0


_NO_NOISE = _Charge(gaussian=(1, 0.0), attained=False)


@lru_cache(maxsize=4)  # One answer asks for epsilon, mu and the advantage of the same run.
def analyse(run: Run) -> Analysis:
    """Merge the Gaussian stages, the zCDP stages, and the steps that are alike."""
    alike: Counter[Stage] = Counter()
    usual: Counter[tuple[float, float]] = Counter()
    for part in run.parts:
        # A schedule has thousands of these, and they need no stage and no charge for each piece.
        if isinstance(part, DpSgd) and is_usual(part, run):
            usual[part.q, part.sigma] += part.total_steps
        else:
            piece, count = part.split()
            alike[piece] += count
    charges = [(_charge(piece, run), count) for piece, count in alike.items() if count]
    copies: Counter[Pair] = Counter()
    for charge, count in charges:
        if charge.pair:
            copies[charge.pair] += count * charge.copies
    others: list[tuple[Pair, int]] = [
        (sgd.Sampled(q=q, shift=1 / sigma), count) for (q, sigma), count in usual.items() if count
    ]
    others += copies.items()
    if rho := math.fsum(charge.rho * count for charge, count in charges):
        others.append((guarantees.zcdp(rho * (1 + 4 * UNIT)), 1))
    return Analysis(
        mu=_mu(
            [(count * charge.gaussian[0], charge.gaussian[1]) for charge, count in charges if charge.gaussian]
        ),
        others=others,
        attained=all(charge.attained for charge, _ in charges)
        and not any(part.stand_in for part in run.parts),
    )


def is_usual(part: DpSgd, run: Run) -> bool:
    """Whether each of its steps is a `Sampled` pair at its own rate and noise."""
    for_one_record = run.group_size == 1 and run.adjacency != "replace"
    return for_one_record and isinstance(part.sampler, Poisson) and part.q < 1 and part.sigma > 0


def _charge(piece: Stage, run: Run) -> _Charge:
    match piece:
        case Gaussian(sigma=0) | DpSgd(sigma=0) | Mixture(sigma=0) | Laplace(scale=0):
            return _NO_NOISE
        case DpSgd(dataset_size=int(size)) if size < run.group_size:  # A client can be smaller than a group.
            return replace(_of_dp_sgd(piece, run), attained=False)
        case DpSgd():
            return _of_dp_sgd(piece, run)
        case Gaussian():
            return _Charge(gaussian=(1, piece.sigma), attained=True)
        case Laplace():
            return _Charge(pair=LaplacePair(epsilon=1 / piece.scale, q=piece.q), attained=True)
        case Mixture():
            shifts = [sensitivity / piece.sigma for sensitivity in piece.sensitivities]
            return _Charge(pair=sgd.mixed(shifts, piece.weights), attained=True)
        case EpsilonDelta(epsilon=0, delta=0):
            return _Charge(attained=True)
        case EpsilonDelta():
            return _Charge(pair=guarantees.stated(piece.epsilon, piece.delta), attained=True)
        case Zcdp():
            return _Charge(rho=piece.rho, attained=False)
        case Parallel():
            return _of_parallel(piece, run.adjacency)
        case BestOfTrials():
            return _of_tuning(
                piece, Run(stages=piece.stages, adjacency=run.adjacency, group_size=run.group_size)
            )
    raise NoAnalysisError(f"The method pld has no analysis of {piece.name or piece.mechanism}.")


@lru_cache(maxsize=64)  # A search for another stage's noise asks for the same one at each try.
def _of_tuning(piece: BestOfTrials, trial: Run) -> _Charge:
    from dpcalc.accounting import tuning  # Only a tuned run pays for importing RDP.

    analysis = analyse(trial)
    if math.isinf(analysis.mu):
        return _NO_NOISE
    if not analysis.steps:
        return _Charge(attained=True)
    mu = None if analysis.others else analysis.mu
    pair = tuning.pair(piece, trial, analysis.steps, mu)
    return _Charge(pair=pair, attained=False) if pair else _NO_NOISE


@lru_cache(maxsize=64)
def _of_parallel(piece: Parallel, adjacency: Adjacency) -> _Charge:
    """The record is in one branch, so at each epsilon the worst of them decides."""
    from dpcalc.accounting import curves

    branches = [analyse(Run(stages=stages, adjacency=adjacency)) for stages in piece.branches]
    mu = max(branch.mu for branch in branches)
    if math.isinf(mu):
        return _NO_NOISE
    if not any(branch.others for branch in branches):
        return _Charge(gaussian=(1, math.nextafter(1 / mu, 0)) if mu else None, attained=False)
    epsilons, deltas = curves.highest([branch.steps for branch in branches if branch.steps])
    if deltas.min() > 1 - 1e-9:
        return _NO_NOISE
    return _Charge(pair=guarantees.under(epsilons, deltas), attained=False)


def _of_dp_sgd(piece: DpSgd, run: Run) -> _Charge:
    """One step or, where the sampler is charged by the epoch, all the epochs of one repeat."""
    sampler, q, shift = piece.sampler, piece.q, 1 / piece.sigma
    sampler.require_analysis(run.adjacency, run.group_size)
    squared = (run.group_size * sampler.sensitivity(run.adjacency, q)) ** 2
    match sampler:
        case Shuffle():
            # The sum of the squares of the group's shares is largest if it fills whole batches.
            batch = piece.stated_batch or run.group_size
            full, rest = divmod(run.group_size, batch)
            squared = (full * batch**2 + rest**2) * sampler.sensitivity(run.adjacency, q) ** 2
            return _Charge(gaussian=(piece.passes * squared, piece.sigma), attained=q == 1)
        case BallsInBins() if q == 1 or not sampler.amplifies(run.adjacency, run.group_size):
            return _Charge(gaussian=(piece.passes * squared, piece.sigma), attained=q == 1)
        case BallsInBins():
            from dpcalc.accounting.pairs.bins import BinsPair

            whole = piece.steps == piece.passes * piece.whole_batches
            pair: Pair = BinsPair(batches=piece.whole_batches, shift=shift)
            return _Charge(pair=pair, copies=piece.passes, attained=whole)
        case Poisson() if q == 1:
            return _Charge(gaussian=(squared, piece.sigma), attained=True)
        case Poisson():
            return _Charge(pair=_poisson(q, shift, run), attained=True)
        case Fixed() if q == 1:
            return _Charge(gaussian=(squared, piece.sigma), attained=run.adjacency != "add-remove")
        case Fixed():
            return _Charge(pair=_displacing(q, shift, run), attained=run.adjacency == "add-remove")
        case PublicDraw():
            return _Charge(pair=sgd.occasional(q, math.sqrt(squared) * shift), attained=False)
        case Truncated():
            loaders = [loader for each in piece.covered or [piece] for loader in _loaders(each, run)]
            pair = sgd.truncated(_poisson(q, shift, run), partial(_displacing, shift=shift, run=run), loaders)
            return _Charge(pair=pair, attained=False)
    assert_never(sampler)


def _loaders(piece: DpSgd, run: Run) -> list[tuple[float, int, int]]:
    """The rate and the cap, with each size that the data set can have with the record in it."""
    assert piece.dataset_size is not None
    assert piece.max_batch_size is not None
    # A neighbour can be the data set with one record more, whose batches are cut more often.
    more = (0, 1) if run.adjacency == "add-remove" else (0,)
    return [(piece.q, piece.dataset_size + extra, piece.max_batch_size) for extra in more]


def _displacing(q: float, shift: float, run: Run) -> Pair:
    """A step in which the record, with chance q, takes the place of another."""
    return _poisson(q, 2 * shift, run) if run.adjacency == "add-remove" else sgd.either_order(q, 2 * shift)


def _poisson(q: float, shift: float, run: Run) -> Pair:
    if run.adjacency == "replace":
        return sgd.replaced(q, shift)
    if run.group_size > 1 or q == 1:
        return sgd.sampled(q, shift, run.group_size)
    return sgd.Sampled(q=q, shift=shift)


def _mu(gaussians: list[tuple[int, float]]) -> float:
    """The root of the sum of count / sigma^2, rounded up unless it is plainly exact."""
    if not all(sigma for _, sigma in gaussians):
        return math.inf
    mu = math.sqrt(math.fsum(count / sigma**2 for count, sigma in gaussians))
    exact = len(gaussians) == 1 and (Fraction(mu) * Fraction(gaussians[0][1])) ** 2 >= gaussians[0][0]
    return mu if exact else mu * (1 + 8 * UNIT)
