"""Choose the grids, the tilt and the engines for one pass. A poor blueprint costs width, never soundness."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpcalc.accounting.pld import cost
from dpcalc.accounting.pld.sketch import Sketch
from dpcalc.accounting.pld.tilting import Moments

_CHEAP_SECONDS = 2e-3
_MOST_SECONDS = 1.0
_SECONDS_A_PAIR = 3e-3


@dataclass(frozen=True, kw_only=True, slots=True)
class Aim:
    """The point of the delta(epsilon) curve that a pass should resolve, and how well."""

    epsilon: float
    delta: float
    tilt: float
    """Of the best Chernoff bound there: about the slope of -ln(delta)."""
    error: float
    """The width in epsilon that the grids may cause."""
    from_zero: bool = False
    """Whether the curve is wanted from 0 up to that point."""
    attack: bool = True
    """Whether a bound from below is wanted."""
    allow_fft: bool = True


@dataclass(frozen=True, kw_only=True, slots=True)
class Blueprint:
    attack: bool
    schedule: cost.Schedule
    shares: list[float]
    """For each pair, the part of a level's error that one of its steps may cause."""
    spans: list[tuple[float, float, float]]
    """For each pair: its least, its central and its largest loss that matter."""
    cap: float
    """A loss so large that the other steps cannot bring the sum back under epsilon."""
    level_error: float
    """The width in epsilon that one level of grids may cause."""
    slope: float
    """Twice the shift in epsilon for each unit of variance that a grid adds."""
    reach: int
    """How many cells from the centre a grid starts to widen."""
    low_tail: float
    high_tail: float
    """The masses that may be cut off at each level, from the least and from the largest losses."""
    tilt: float
    overflow: float
    """The tilted mass that may wrap around at each level of FFTs."""
    attack_stretch: int
    """How many times wider the grids from below are than those from above."""
    limited: bool = False
    """Whether the aim had to be relaxed for the pass to be affordable."""

    def width(self, share: float, *, fft: bool) -> float:
        """The grid for a block with this share of a level's error."""
        # The banded engine moves losses from grid to grid many times, which is free if the grids nest.
        return _shortened(_widest(self.level_error * share, self.slope), bits=4 if fft else 1)


def design(sketch: Sketch, aim: Aim) -> Blueprint:
    """The cheapest blueprint that should meet `aim`, or the finest affordable one."""
    allowed = _MOST_SECONDS + _SECONDS_A_PAIR * len(sketch.steps)
    best = _design(sketch, aim)
    while best.schedule.seconds > allowed and aim.error < 0.1 * (aim.epsilon + sketch.spread):
        aim = replace(aim, error=aim.error * max(1.5, best.schedule.seconds / allowed / 4))
        best = replace(_design(sketch, aim), limited=True)
    return best


def _design(sketch: Sketch, aim: Aim) -> Blueprint:
    scale, log_odds = sketch.scale(aim.epsilon), 3 - math.log(aim.delta)
    slope = 1 + min(aim.tilt, 2 * log_odds / scale) + 1 / scale
    slack = _slack(aim, scale)
    low_tail, high_tail = slack * (1e-3 if aim.from_zero else 1), slack * aim.delta

    cap = 1.05 * aim.epsilon + sketch.drop + 3 * aim.error
    cap = cap if cap < 600 else math.inf  # Beyond that, exp(-loss) underflows.
    spans = sketch.spans(low_tail / 4, high_tail / 4, cap)
    at = _tilted(sketch, aim, [high for _, _, high in spans], most=3 * log_odds / aim.error)
    shares = _shares(sketch, at)
    fft_slack = slack * math.exp(-_log_chernoff_excess(sketch, aim, at))

    cell = _widest(aim.error / sketch.size, slope)
    deviation = math.sqrt(at.variance / sketch.size) / cell
    # The finest grid holds the bulk, and the coarser ones still resolve a loss as large as epsilon.
    resolution = math.sqrt(max(scale / aim.error, 10))
    work = cost.Workload(
        steps=sketch.size,
        pairs=len(spans),
        products=1.5 * float(np.log2(sketch.pooled.counts).sum()) + len(spans) - 1,
        span=max(
            (high - low) / _widest(aim.error * share, slope)
            for share, (low, _, high) in zip(shares, spans, strict=True)
        ),
        deviation=deviation,
        core=sketch.core / cell,
        reach=min(max(3 * deviation, 2.5 * resolution), 12 * resolution) + 12,
        fft_error=20 * fft_slack if aim.allow_fft else 0,
    )
    schedule = cost.cheapest(work)
    # A step with a long tail has its bulk in a few cells, where a grid errs by more than its average.
    level_error = aim.error / schedule.levels / (1.4 if work.span > 150 * deviation else 1)
    level_error *= 0.3 if sketch.is_costly else 1
    # The upper bound is the answer, so where that is cheap it takes little of the error and the attack more.
    sharpened = aim.attack and schedule.seconds < _CHEAP_SECONDS and schedule.fft_steps >= sketch.size
    return Blueprint(
        attack=aim.attack,
        schedule=schedule,
        shares=shares,
        spans=spans,
        cap=cap,
        level_error=level_error / (2.1 if sharpened else 1),
        attack_stretch=2 if sharpened else 1,
        slope=slope,
        reach=math.ceil(work.reach * math.sqrt(schedule.levels + 2)),
        low_tail=low_tail / schedule.levels / 2,
        high_tail=high_tail / schedule.levels / 2,
        tilt=_shortened(at.tilt, bits=6),
        overflow=max(1e-2 * fft_slack, 1e-100),
    )


def _slack(aim: Aim, scale: float) -> float:
    """A relative error in delta that moves epsilon by a small part of what is allowed."""
    steepness = aim.tilt * scale
    # Where one large loss decides, the tilt overstates the slope, so a steep one is only partly trusted.
    trusted = min(max(steepness / 2, 1), max(steepness / 20, 5))
    return min(0.02 * trusted * aim.error / scale, 2e-3) * min(10 * (1 - aim.delta), 1)


def _shares(sketch: Sketch, at: Moments) -> list[float]:
    """Mostly by variance, so that each step's grid suits its spread; partly even, so that none is 0."""
    even = np.full(len(sketch.steps), 1 / sketch.size)
    shares = (even + 3 * at.step_variances / at.variance) / 4 if at.variance > 0 else even
    return [float(share) for share in shares]


def _log_chernoff_excess(sketch: Sketch, aim: Aim, at: Moments) -> float:
    """How far the Chernoff bound lies above delta. An FFT's errors are relative to that bound."""
    excess = max(at.log_chernoff(aim.epsilon) - math.log(aim.delta), 0)
    if aim.from_zero:  # There 1 - delta matters too.
        excess = max(excess, at.cumulant + sketch.variance / 8)
    return excess + 3  # The aim's epsilon came from such a bound, and so is high.


def _tilted(sketch: Sketch, aim: Aim, tops: list[float], most: float) -> Moments:
    """The run under the FFT's tilt.

    Its errors matter least at the best Chernoff tilt, but a somewhat lower one gives rare large losses
    less weight, and so needs a much shorter window.
    """
    capped = sketch.pooled.capped(np.array(tops))
    part = 0.5 if aim.from_zero else max(1 - math.sqrt(3 / (3 - math.log(aim.delta))), 0.55)
    at = capped.moments(part * min(aim.tilt, most))
    if at.log_chernoff(aim.epsilon) > math.log(aim.delta) * (0.7 if aim.from_zero else 1) + 7:
        best = capped.saddle(at.tilt, at.tilt / part, epsilon=aim.epsilon)
        at = capped.moments(0.5 * best.tilt if aim.from_zero else max(part, 0.85) * best.tilt)
    return at


def _widest(error: float, slope: float) -> float:
    """The widest grid that moves epsilon by `error`.

    It sets the bounds' variances about width^2 / 4 apart, which moves epsilon by half the slope times
    that; and it never moves epsilon by more than the width itself.
    """
    return max(math.sqrt(9 * error / slope), error)


def _shortened(number: float, bits: int) -> float:
    """`number` rounded down to a mantissa so short that its products with whole numbers are exact."""
    mantissa, exponent = math.frexp(number)
    return math.ldexp(math.floor(math.ldexp(mantissa, bits)), exponent - bits)
