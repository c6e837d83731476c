"""Steps of DP-SGD at one noise level."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.samplers import SAMPLERS, Adjacency, BallsInBins, Poisson, PublicDraw, Sampler, Shuffle
from dpcalc.runs.stages import Level, Stage


@dataclass(frozen=True, kw_only=True)
class DpSgd(Stage):
    mechanism = "dp-sgd"

    rate: Fraction
    """q, in exact arithmetic."""
    sigma: float
    steps: int
    stated_epochs: Fraction | int | None = None
    """The passes over the data, where those are known and not only the steps."""
    sampler: Sampler | PublicDraw = field(default_factory=Poisson)
    dataset_size: int | None = None
    max_batch_size: int | None = None
    denominator: int = field(default=1, compare=False)
    """The N of a q that was typed as B/N."""
    stated_batch: int | None = None
    """The batch size as it was given, for the samplers whose rate does not tell it. See `exact_batch`."""
    covered: tuple["DpSgd", ...] = ()
    """The truncated trainings that it stands in for. Their rates and sizes say how often a batch is cut."""

    def __hash__(self) -> int:
        return hash((self.sigma, self.steps, self.q))  # A Fraction is slow to hash.

    @property
    def level(self) -> Level:
        return "record"

    @property
    def q(self) -> float:
        return self.rate.numerator / self.rate.denominator

    @property
    def epochs(self) -> float:
        return float(self.stated_epochs or self.steps * self.rate)

    @property
    def passes(self) -> int:
        """The most steps that one record can join if an epoch reads it once."""
        if self.stated_epochs:
            return math.ceil(self.stated_epochs)
        return -(-self.steps // self.whole_batches)

    @property
    def whole_batches(self) -> int:
        """The steps of the shortest epoch: that of a loader that drops its last, short batch."""
        return self.rate.denominator // self.rate.numerator

    @property
    def batch_size(self) -> int | None:
        """The expected batch, where the data set's size makes it a whole number."""
        if self.stated_batch or self.dataset_size is None or self.dataset_size % self.rate.denominator:
            return self.stated_batch
        return self.dataset_size // self.rate.denominator * self.rate.numerator

    @property
    def total_steps(self) -> int:
        return self.steps * self.repeat

    @property
    def least_records(self) -> int:
        return self.dataset_size or max(self.whole_batches, self.denominator)

    @property
    def faint_noise(self) -> float:
        if self.sigma >= limits.SIGMA.least:
            return 0
        is_gaussian = self.rate == 1 and not self.sampler.capped
        return 0 if is_gaussian and self.sigma >= limits.LEAST_GAUSSIAN_SIGMA else self.sigma

    @property
    def usual_adjacencies(self) -> tuple[Adjacency, ...]:
        return self.sampler.usual_adjacencies if self.adjacencies is None else self.adjacencies

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        super().require_analysis(adjacency, group_size)
        self.sampler.require_analysis(adjacency, group_size)
        if self.dataset_size is not None and group_size > self.dataset_size:
            raise InputError(
                f"`group_size` {group_size} is above `dataset_size` {self.dataset_size}. Lower it."
            )

    def parts(self, records: int) -> tuple[Stage, ...]:
        # What a group or a replacement costs depends on the sampler, so the analysis decides that.
        return (replace(self, sigma=0, stand_in=True) if self.faint_noise else self,)

    def keys(self) -> dict[str, Any]:
        batch_size = self.stated_batch if self.sampler.charged_by_epoch else self.batch_size
        return {
            "sampling": self.sampler.name,
            "sigma": self.sigma,
            "q": None if batch_size else self.q,
            "dataset_size": self.dataset_size,
            "batch_size": batch_size,
            "max_batch_size": self.max_batch_size,
            "epochs": self.epochs if self.stated_epochs else None,
            "steps": None if self.stated_epochs else self.steps,
        }

    def summary(self) -> dict[str, Any]:
        return self.keys() | {"q": self.q, "steps": self.steps}

    def assumptions(self) -> dict[str, str]:
        return {f"Sampling: {self.sampler.name}": self.sampler.sentence}

    def split(self) -> tuple[Self, int]:
        if self.sampler.charged_by_epoch or self.tuning:
            return super().split()
        if self.total_steps == 1 and self.stated_epochs is None:
            return self, 1
        return replace(self, steps=1, stated_epochs=None, repeat=1), self.total_steps

    def times(self, count: int) -> Self:
        if self.sampler.charged_by_epoch or self.tuning:
            return super().times(count)
        return self if count == self.steps else replace(self, steps=count)

    def under_opacus(self) -> Self:
        """The stage as Opacus runs its batch size and epochs, where that may cost more.

        Opacus takes more steps at a lower rate. That is the cheaper, unless the noise is so slight that what
        counts is how often a record can be drawn.
        """
        if not (self.stated_epochs and self.batch_size and self.sampler == Poisson()):
            return self
        rate = Fraction(1, math.ceil(1 / self.rate))
        steps = steps_in(self.stated_epochs, rate)
        return replace(self, rate=rate, steps=steps) if steps > self.steps else self

    def with_sigma(self, sigma: float) -> Self:
        return replace(self, sigma=sigma)

    def with_batch(self, batch_size: int) -> Self:
        """The stage at another batch size, for the same epochs or, if it has only steps, the same steps."""
        assert self.dataset_size is not None
        rate = batch_rate(batch_size, self.dataset_size, self.sampler, drop_last=False)
        steps = steps_in(self.stated_epochs, rate) if self.stated_epochs else self.steps
        return replace(self, rate=rate, steps=steps, stated_batch=exact_batch(batch_size, self.sampler))

    def with_length(self, length: int) -> Self:
        """The stage at so many of what it is charged by: steps, or epochs."""
        if self.sampler.charged_by_epoch:
            return replace(self, steps=steps_in(length, self.rate), stated_epochs=length)
        return replace(self, steps=length, stated_epochs=None)

    def longest_length(self, steps: int) -> int:
        """The largest `length` that takes at most so many steps, or else one epoch."""
        return max(math.floor(steps * self.rate), 1) if self.sampler.charged_by_epoch else steps

    def steps_and_epochs(self) -> tuple[int, float]:
        """Both ways to state a length from `with_length`. Each costs the same when it is fed back."""
        if self.sampler.charged_by_epoch:
            return self.passes * self.whole_batches, self.epochs
        # The nearest float can be a short decimal just above the exact number, which adds a step.
        shortened = (
            Fraction(rounding.down(epochs, digits))
            for epochs in (self.epochs, math.nextafter(self.epochs, 0))
            for digits in range(rounding.DIGITS, 18)
        )
        return self.steps, float(next(each for each in shortened if steps_in(each, self.rate) == self.steps))


def describe_dp_sgd(values: Mapping[str, Any]) -> DpSgd:
    """The stage that these options describe. Each is valid by itself; here they are checked together."""
    sampler = SAMPLERS[values.get("sampling", Poisson.name)]
    rate = _rate(values, sampler)
    if "sigma" not in values:
        raise InputError("Give `sigma`: the noise's standard deviation divided by the clip norm.")
    stage = DpSgd(
        rate=rate,
        sigma=values["sigma"],
        steps=_steps(values.get("epochs"), values.get("steps"), rate),
        stated_epochs=values.get("epochs"),
        sampler=sampler,
        dataset_size=values.get("dataset_size"),
        max_batch_size=values.get("max_batch_size"),
        denominator=values["q"].denominator if "q" in values else 1,
        stated_batch=exact_batch(values.get("batch_size"), sampler, drop_last=values.get("drop_last", False)),
    )
    if sampler.capped and stage.dataset_size is None:
        raise InputError(
            f"`sampling` {sampler.name} needs `max_batch_size` and `dataset_size`, "
            "which together decide how often a batch is cut."
        )
    require_cap(sampler, stage.max_batch_size, rate.numerator * (stage.dataset_size or 0) // rate.denominator)
    return stage


def steps_in(epochs: Fraction | int, rate: Fraction) -> int:
    """ceil(epochs / rate), in exact arithmetic."""
    return -(-epochs.numerator * rate.denominator // (epochs.denominator * rate.numerator))


def batch_rate(
    batch_size: int, dataset_size: int, sampler: Sampler | PublicDraw, *, drop_last: bool
) -> Fraction:
    """The chance that a record is in a batch.

    Opacus samples at 1/len(loader), and a loader that drops its last batch is the shorter for it.
    """
    if drop_last and isinstance(sampler, Poisson | BallsInBins):
        return Fraction(1, dataset_size // batch_size)
    if isinstance(sampler, BallsInBins):
        return Fraction(1, -(-dataset_size // batch_size))
    return Fraction(batch_size, dataset_size)


def exact_batch(
    batch_size: int | None, sampler: Sampler | PublicDraw, *, drop_last: bool = False
) -> int | None:
    """The batch size to keep beside the rate.

    Balls-in-bins rounds its rate. No shuffled batch is larger than this, while a q can be an average.
    """
    return batch_size if sampler == Shuffle() or (sampler == BallsInBins() and not drop_last) else None


def require_cap(sampler: Sampler, cap: int | str | None, batch_size: int) -> None:
    """Refuse a `max_batch_size` that is missing, has no effect, or is below the expected batch."""
    if cap is None:
        if sampler.capped:
            raise InputError(f"`sampling` {sampler.name} needs `max_batch_size`, at which it cuts a batch.")
    elif not sampler.capped:
        raise InputError("`max_batch_size` needs `sampling` truncated. Add that, or leave the cap out.")
    elif isinstance(cap, str):
        raise InputError(
            "`max_batch_size` must be the number at which the job cuts its batches. To choose one, ask "
            "'dpcalc epsilon' or 'dpcalc sigma' about the one training, with `max_batch_size` auto."
        )
    elif cap < batch_size:
        raise InputError(
            f"`max_batch_size` {cap} is below the expected batch of {batch_size}. "
            "Raise the cap, or lower the batch."
        )


def _rate(values: Mapping[str, Any], sampler: Sampler) -> Fraction:
    q: Fraction | None = values["q"].value if "q" in values else None
    batch_size, dataset_size = values.get("batch_size"), values.get("dataset_size")
    if batch_size is None:
        if q is None:
            raise InputError("Give the sampling rate: `q`, or `dataset_size` with `batch_size`.")
        if isinstance(sampler, BallsInBins) and values["q"].denominator == 1 and 10**30 % q.denominator == 0:
            # A decimal may be rounded, as 0.33 is for three batches, and fewer batches cost more.
            return Fraction(1, math.floor(1 / q))
        return batch_rate(q.numerator, q.denominator, sampler, drop_last=values.get("drop_last", False))
    if dataset_size is None:
        raise InputError("`batch_size` needs `dataset_size`. Give both, or give `q` in their place.")
    if batch_size > dataset_size:
        raise InputError(
            f"`batch_size` {batch_size} is above `dataset_size` {dataset_size}. "
            "A batch cannot hold more than the data set; check that the two are not swapped."
        )
    rate = batch_size / dataset_size
    if (
        q is not None
        and float(q) != rate
        and q != batch_rate(batch_size, dataset_size, sampler, drop_last=False)
    ):
        problem = f"but `q` is {rounding.exact(float(q))}. Give `q` or `batch_size`, not both."
    elif rate not in limits.Q:
        problem = f"and the rate must be {limits.Q}. Use a larger batch."
    else:
        return batch_rate(batch_size, dataset_size, sampler, drop_last=values.get("drop_last", False))
    raise InputError(
        f"`batch_size` {batch_size} over `dataset_size` {dataset_size} "
        f"is a rate of {rounding.exact(rate)}, {problem}"
    )


def _steps(epochs: Fraction | None, steps: int | None, rate: Fraction) -> int:
    if epochs is None:
        if steps is None:
            raise InputError("Give the length of the run: `epochs` or `steps`.")
        return steps
    implied = steps_in(epochs, rate)
    if steps is not None and steps != implied:
        problem = f"but `steps` is {steps}. Give one of them."
    elif implied not in limits.STEPS:
        problem = f"and steps must be {limits.STEPS}. Use fewer epochs or a larger batch."
    else:
        return implied
    raise InputError(
        f"`epochs` {rounding.exact(float(epochs))} makes {rounding.counted(implied, 'step')}, {problem}"
    )
