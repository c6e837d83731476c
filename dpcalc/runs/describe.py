"""From a user's options to a validated description of one DP-SGD run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.options import DEFAULT_TOLERANCE, given
from dpcalc.runs.parsing import choice
from dpcalc.runs.sampling import ADJACENCIES, SAMPLINGS, USUAL_ADJACENCY, require_analysis
from dpcalc.runs.stages import Adjacency, DpSgd, Run, Sampling

_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True)
class Description:
    """A run as its user described it, with the defaults filled in.

    Everything else follows from the fields, so `dataclasses.replace` gives a consistent variant.
    """

    rate: Fraction
    sigma: float
    length: Fraction | int
    in_epochs: bool
    """Whether `length` counts epochs or steps."""
    sampling: Sampling
    adjacency: Adjacency
    group_size: int
    dataset_size: int | None
    max_batch_size: int | None
    delta: float
    tolerance: float

    @property
    def steps(self) -> int:
        return steps_in(self.length, self.rate) if self.in_epochs else int(self.length)

    @property
    def epochs(self) -> float:
        return float(self.length if self.in_epochs else self.length * self.rate)

    @property
    def passes(self) -> int:
        """The most steps that one record can join if the loader shuffles."""
        if self.in_epochs:
            return math.ceil(self.length)
        # A loader that drops its last, short batch starts each epoch the soonest.
        return -(-self.steps // (self.rate.denominator // self.rate.numerator))

    @property
    def batch_size(self) -> int | None:
        """The expected batch, where the data set's size makes it a whole number."""
        if self.dataset_size is None or self.dataset_size % self.rate.denominator:
            return None
        return self.dataset_size // self.rate.denominator * self.rate.numerator

    @property
    def least_records(self) -> int:
        """The data set's size or, where only q is known, the least that it can be."""
        return self.dataset_size or self.rate.denominator // self.rate.numerator

    @property
    def stage(self) -> DpSgd:
        return DpSgd(
            q=float(self.rate),
            sigma=self.sigma,
            steps=self.steps,
            sampling=self.sampling,
            passes=self.passes,
            dataset_size=self.dataset_size,
            max_batch_size=self.max_batch_size,
        )

    @property
    def run(self) -> Run:
        return Run(stages=(self.stage,), adjacency=self.adjacency, group_size=self.group_size)


def describe(options: Mapping[str, object]) -> Description:
    """Validate `RunOptions`. The accountants read `method`; it is not checked here.

    >>> described = describe({"q": 0.7, "sigma": "4", "epochs": 21})
    >>> described.steps, described.delta, described.run.adjacency
    (30, 1e-05, 'add-remove')
    """
    values = given(options)

    def read(name: str, parse: Callable[[str, object], _Value]) -> _Value | None:
        return parse(name, values[name]) if name in values else None

    dataset_size = read("dataset_size", limits.RECORDS.count)
    max_batch_size = read("max_batch_size", limits.RECORDS.count)
    rate = _rate(read("q", limits.Q.fraction), read("batch_size", limits.RECORDS.count), dataset_size)
    sigma = read("sigma", limits.SIGMA.number)
    if sigma is None:
        raise InputError("Give `sigma`: the noise's standard deviation divided by the clip norm.")
    epochs = read("epochs", limits.EPOCHS.fraction)
    length = _length(epochs, read("steps", limits.STEPS.count), rate)
    sampling = choice("sampling", values.get("sampling", "poisson"), SAMPLINGS)
    adjacency = choice("adjacency", values.get("adjacency", USUAL_ADJACENCY[sampling]), ADJACENCIES)
    group_size = read("group_size", limits.GROUP_SIZE.count) or 1
    require_analysis(sampling, adjacency, group_size)
    _check_cap(sampling, rate, dataset_size, max_batch_size)
    if dataset_size is not None and group_size > dataset_size:
        raise InputError(f"`group_size` {group_size} is above `dataset_size` {dataset_size}. Lower it.")
    return Description(
        rate=rate,
        sigma=sigma,
        length=length,
        in_epochs=epochs is not None,
        sampling=sampling,
        adjacency=adjacency,
        group_size=group_size,
        dataset_size=dataset_size,
        max_batch_size=max_batch_size,
        delta=read("delta", limits.DELTA.number)
        or default_delta(dataset_size or rate.denominator // rate.numerator),
        tolerance=read("tolerance", limits.TOLERANCE.number) or DEFAULT_TOLERANCE,
    )


def steps_in(epochs: Fraction | int, rate: Fraction) -> int:
    """ceil(epochs / rate), in exact arithmetic."""
    return -(-epochs.numerator * rate.denominator // (epochs.denominator * rate.numerator))


def default_delta(records: int) -> float:
    """1e-5, or the largest power of ten below 1/`records` where that is smaller.

    >>> default_delta(60_000), default_delta(1_000_000)
    (1e-05, 1e-07)
    """
    return float(f"1e-{max(5, len(str(records)))}")


def _rate(q: Fraction | None, batch_size: int | None, dataset_size: int | None) -> Fraction:
    if batch_size is None:
        if q is None:
            raise InputError("Give the sampling rate: `q`, or `dataset_size` with `batch_size`.")
        return q
    if dataset_size is None:
        raise InputError("`batch_size` needs `dataset_size`. Give both, or give `q` in their place.")
    if batch_size > dataset_size:
        raise InputError(
            f"`batch_size` {batch_size} is above `dataset_size` {dataset_size}. "
            "A batch cannot hold more than the data set; check that the two are not swapped."
        )
    rate = Fraction(batch_size, dataset_size)
    if q is not None and float(q) != float(rate):
        problem = f"but `q` is {rounding.exact(float(q))}. Give `q` or `batch_size`, not both."
    elif float(rate) not in limits.Q:
        problem = f"and the rate must be {limits.Q}. Use a larger batch."
    else:
        return rate
    raise InputError(
        f"`batch_size` {batch_size} over `dataset_size` {dataset_size} "
        f"is a rate of {rounding.exact(float(rate))}, {problem}"
    )


def _length(epochs: Fraction | None, steps: int | None, rate: Fraction) -> Fraction | int:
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
        return epochs
    raise InputError(
        f"`epochs` {rounding.exact(float(epochs))} makes {rounding.counted(implied, 'step')}, {problem}"
    )


def _check_cap(sampling: Sampling, rate: Fraction, dataset_size: int | None, cap: int | None) -> None:
    if sampling != "truncated":
        if cap is not None:
            raise InputError("`max_batch_size` needs `sampling` truncated. Add that, or leave the cap out.")
    elif cap is None or dataset_size is None:
        raise InputError(
            "`sampling` truncated needs `max_batch_size` and `dataset_size`, "
            "which together decide how often a batch is cut."
        )
    elif cap < math.floor(rate * dataset_size):
        raise InputError(
            f"`max_batch_size` {cap} is below the expected batch of {math.floor(rate * dataset_size)}. "
            "Raise the cap, or lower the batch."
        )
