"""Training with noise that is correlated over its steps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits, toeplitz
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.samplers import Adjacency, Poisson, Shuffle
from dpcalc.runs.stages import Level, Stage
from dpcalc.runs.toeplitz import Blt, Column

FIXED_ORDER, CYCLIC = "fixed-order", "cyclic"
CONVENTION = (
    "Step i adds clip * sigma * y[i] to the clipped sum, where C y = z, z is standard normal, and C is "
    "lower-triangular Toeplitz. Its first column is `coefficients`, never normalised, and then 0. For a BLT "
    "it is c[0] = 1 and c[j] = sum(output_scales * buffer_decays ** (j - 1))."
)
_ORDERS = {
    FIXED_ORDER: "A record's steps i < j have j - i of at least min_separation, and there are at most "
    "`participations` of them, whatever the records hold. No amplification by sampling is claimed.",
    CYCLIC: "The data is split once into as many equal parts as there are coefficients, whatever the records "
    "hold. The steps take the parts in turn, and each draws a Poisson sample of its part. Batches are kept "
    "secret.",
}


@dataclass(frozen=True, kw_only=True)
class DpFtrl(Stage):
    mechanism = "dp-ftrl"

    column: Column
    sigma: float
    steps: int
    min_separation: int = 1
    """Under cyclic sampling, the number of parts."""
    participations: int | None = None
    """None for as many as the separation allows."""
    dataset_size: int | None = None
    batch_size: int | None = None
    """The expected batch under cyclic sampling, and None in a fixed order."""

    @property
    def level(self) -> Level:
        return "record"

    @property
    def sampling(self) -> str:
        return CYCLIC if self.batch_size else FIXED_ORDER

    @property
    def q(self) -> float | None:
        """The share of the whole data set in a batch, under cyclic sampling."""
        return self.batch_size / self.dataset_size if self.batch_size and self.dataset_size else None

    @property
    def turns(self) -> int:
        """The most steps that can read one record."""
        return min(-(-self.steps // self.min_separation), self.participations or self.steps)

    @property
    def epochs(self) -> float:
        return self.steps * self.q if self.q else float(self.turns)

    @property
    def total_steps(self) -> int:
        return self.steps * self.repeat

    @property
    def least_records(self) -> int:
        return self.dataset_size or 1

    @property
    def faint_noise(self) -> float:
        return self.sigma if self.sigma < limits.SIGMA.least or self.as_dp_sgd().faint_noise else 0

    @property
    def usual_adjacencies(self) -> tuple[Adjacency, ...]:
        return ("zero-out",)

    def require_analysis(self, adjacency: Adjacency, group_size: int) -> None:
        if adjacency == "add-remove":
            raise InputError(
                "`mechanism` dp-ftrl has no valid analysis under `adjacency` add-remove: adding a record "
                "moves the others between steps. Use zero-out or replace."
            )
        if group_size > 1 and self.sampling == CYCLIC:
            raise InputError(
                f"`group_size` {group_size} has no proven bound with `sampling` cyclic, as a group's records "
                "can be in different parts. Groups are analysed in a fixed order."
            )

    def parts(self, records: int) -> tuple[Stage, ...]:
        return (replace(self, sigma=0, stand_in=True) if self.faint_noise else self,)

    def as_dp_sgd(self) -> DpSgd:
        """The DP-SGD with the same guarantee: one step on all the data, or Poisson samples of one part."""
        parts = self.min_separation
        if self.batch_size and self.dataset_size:
            rate, steps = Fraction(self.batch_size, self.dataset_size // parts), self.turns
            norm, _ = toeplitz.sensitivity(self.column, self.steps, parts, 1)
            # The end of the run can cut a column short, and a larger part can have a lower rate.
            attained = self.steps % parts == 0 and self.dataset_size % parts == 0
        else:
            rate, steps = Fraction(1), 1
            norm, attained = toeplitz.sensitivity(self.column, self.steps, parts, self.turns)
        sigma = rounding.float_below(Fraction(self.sigma) / norm)
        return DpSgd(
            name=self.name,
            repeat=self.repeat,
            stand_in=self.stand_in or not attained or sigma > limits.SIGMA.most,
            rate=rate,
            sigma=min(sigma, limits.SIGMA.most),
            steps=steps,
            sampler=Poisson() if self.batch_size else Shuffle(),
        )

    def keys(self) -> dict[str, Any]:
        if isinstance(self.column, Blt):
            column = {"buffer_decays": list(self.column.decays), "output_scales": list(self.column.scales)}
        else:
            column = {"coefficients": list(self.column)}
        return {
            "sampling": self.sampling,
            "sigma": self.sigma,
            "steps": self.steps,
            "dataset_size": self.dataset_size,
            "batch_size": self.batch_size,
            "min_separation": None if self.batch_size else self.min_separation,
            "participations": self.participations,
            **column,
        }

    def summary(self) -> dict[str, Any]:
        """With the number of coefficients in place of their values."""
        numbers = {key: value for key, value in self.keys().items() if not isinstance(value, list)}
        turns = None if self.batch_size else self.turns
        return numbers | {"q": self.q, "participations": turns} | column_size(self.column)

    def assumptions(self) -> dict[str, str]:
        return {f"Sampling: {self.sampling}": _ORDERS[self.sampling], "Correlated noise": CONVENTION}

    def with_sigma(self, sigma: float) -> Self:
        return replace(self, sigma=sigma)

    def with_length(self, length: int) -> Self:
        return replace(self, steps=length)

    def steps_and_epochs(self) -> tuple[int, float]:
        return self.steps, self.epochs


def describe_dp_ftrl(values: Mapping[str, Any]) -> DpFtrl:
    """The stage that these options describe. Each is valid by itself; here they are checked together."""
    stage = DpFtrl(
        column=describe_column(values),
        sigma=values["sigma"],
        steps=values["steps"],
        dataset_size=values.get("dataset_size"),
    )
    if values.get("sampling") == CYCLIC:
        return _cyclic(stage, values)
    if "batch_size" in values:
        raise InputError(
            "`batch_size` needs `sampling` cyclic. For a fixed order, give `min_separation` in its place: "
            "the whole batches in an epoch, if every epoch has the same order."
        )
    if not values.keys() & {"min_separation", "participations"}:
        raise InputError(
            "Say how often a record is read: give `min_separation` and `participations`, or `sampling` "
            "cyclic with `dataset_size` and `batch_size`."
        )
    return replace(
        stage, min_separation=values.get("min_separation", 1), participations=values.get("participations")
    )


def describe_column(values: Mapping[str, Any]) -> Column:
    """C's first column, from `coefficients` or from `buffer_decays` with `output_scales`."""
    decays, scales = values.get("buffer_decays", ()), values.get("output_scales", ())
    if ("coefficients" in values) == bool(decays or scales):
        raise InputError("Give either `coefficients`, or `buffer_decays` with `output_scales` for a BLT.")
    if "coefficients" not in values:
        if len(decays) != len(scales):
            raise InputError(
                f"`buffer_decays` has {len(decays)} and `output_scales` {len(scales)}. "
                "Give one of each for every buffer."
            )
        return Blt(decays=tuple(decays), scales=tuple(scales))
    coefficients: tuple[float, ...] = tuple(values["coefficients"])
    if abs(coefficients[0]) < limits.LEAST_FIRST_COEFFICIENT:
        raise InputError(
            f"The first of the `coefficients` is {rounding.exact(coefficients[0])}, and the noise is divided "
            f"by it. Give C's first column from the diagonal down, with at least "
            f"{rounding.exact(limits.LEAST_FIRST_COEFFICIENT)} on the diagonal."
        )
    return coefficients


def column_size(column: Column) -> dict[str, int]:
    """What a report says in place of its numbers."""
    return {"buffers": len(column.decays)} if isinstance(column, Blt) else {"bands": len(column)}


def _cyclic(stage: DpFtrl, values: Mapping[str, Any]) -> DpFtrl:
    if isinstance(stage.column, Blt):
        raise InputError(
            "`sampling` cyclic needs banded `coefficients`, and a BLT has no last band. Give it "
            "`min_separation` and `participations` in place of the sampling."
        )
    if misplaced := sorted(values.keys() & {"min_separation", "participations"}):
        raise InputError(f"`{misplaced[0]}` is for a fixed order, and `sampling` is cyclic. Leave one out.")
    if stage.dataset_size is None or "batch_size" not in values:
        raise InputError("`sampling` cyclic needs `dataset_size` and `batch_size`.")
    parts, batch = len(stage.column), values["batch_size"]
    if (part := stage.dataset_size // parts) < batch:
        raise InputError(
            f"{parts:,} `coefficients` split `dataset_size` {stage.dataset_size} into parts of {part}, which "
            f"cannot fill a `batch_size` of {batch}. Use fewer coefficients or a smaller batch."
        )
    limits.Q.number("batch_size", batch / part)
    return replace(stage, min_separation=parts, batch_size=batch)
