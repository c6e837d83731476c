"""How stages combine into one run, with one adjacency and one group size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.runs import limits
from dpcalc.runs.describe import Description, default_delta
from dpcalc.runs.events import least_records, shared_adjacencies
from dpcalc.runs.foreign import Foreign
from dpcalc.runs.parsing import choice, either
from dpcalc.runs.sampling import ADJACENCIES, USUAL_ADJACENCY, require_analysis
from dpcalc.runs.stage_options import DescribedStage, stage_label
from dpcalc.runs.stages import Adjacency, DpSgd, Run, Sampling


@dataclass(frozen=True, kw_only=True)
class Composition:
    """Stages that read the same data, and whom their joint guarantee protects."""

    stages: tuple[DescribedStage, ...]
    adjacency: Adjacency
    group_size: int

    @cached_property
    def run(self) -> Run:
        stages = tuple(described.stage for described in self.stages)
        return Run(stages=stages, adjacency=self.adjacency, group_size=self.group_size)

    @cached_property
    def samplers(self) -> set[Sampling]:
        return {stage.sampling for stage in self.run.stages if isinstance(stage, DpSgd)}

    @property
    def foreign(self) -> list[str]:
        """The kinds of event among the stages that compose only in Renyi DP."""
        return sorted({str(each.name) for each in self.stages if isinstance(each.stage, Foreign)})

    @property
    def attained(self) -> bool:
        """Whether an attack on `run` is one on what was really run."""
        return all(described.attained for described in self.stages)

    @property
    def total_steps(self) -> int:
        return sum(described.total_steps for described in self.stages)

    @property
    def least_records(self) -> int:
        """The least that the data set's size can be, as far as the stages tell."""
        return least_records(self.stages)

    @property
    def default_delta(self) -> float:
        return default_delta(self.least_records)

    def label(self, index: int) -> str:
        """What a message calls one stage."""
        return stage_label(index, self.stages[index].name)

    def without(self, index: int) -> Run:
        """All other stages, of which there may be none."""
        return replace(self.run, stages=self.run.stages[:index] + self.run.stages[index + 1 :])

    def with_stage(self, index: int, stage: DescribedStage) -> "Composition":
        """A variant with other noise or another length in one stage."""
        return replace(self, stages=(*self.stages[:index], stage, *self.stages[index + 1 :]))


def single(described: Description) -> Composition:
    """One DP-SGD run as a composition."""
    return Composition(
        stages=(DescribedStage(stage=described.stage, training=described),),
        adjacency=described.adjacency,
        group_size=described.group_size,
    )


def compose(
    stages: Sequence[DescribedStage], *, adjacency: object = None, group_size: object = None
) -> Composition:
    """Combine `stages`. The two keywords are values as a user gave them, or None for the default.

    >>> from dpcalc.runs.stage_options import describe_stage
    >>> poisson = {"q": 0.01, "sigma": 4, "epochs": 1}
    >>> compose([describe_stage(poisson), describe_stage(poisson | {"sampling": "shuffle"})]).adjacency
    'zero-out'
    """
    require_stage_count(len(stages))
    composed = Composition(
        stages=tuple(stages),
        adjacency=_usual(stages) if adjacency is None else choice("adjacency", adjacency, ADJACENCIES),
        group_size=1 if group_size is None else limits.GROUP_SIZE.count("group_size", group_size),
    )
    for index, described in enumerate(stages):
        with within(composed.label(index)):
            _require_fit(described, composed.adjacency, composed.group_size)
    require_total_steps(composed.total_steps)
    return composed


def require_stage_count(count: int) -> None:
    """Refuse too many stages, and none: an empty list is more often a fault than a run that spent 0."""
    if count == 0:
        raise InputError("There are no stages, so there is nothing to account for. Give at least one.")
    if count > limits.MOST_STAGES:
        raise InputError(
            f"There are more than {limits.MOST_STAGES:,} stages. Join neighbours into one stage, "
            "at the least `sigma` and the largest `q` among them."
        )


def require_total_steps(steps: int) -> None:
    """Refuse stages that are too long together."""
    if steps > limits.MOST_TOTAL_STEPS:
        raise InputError(
            f"The stages make {steps:,} steps with their repeats, and the limit is "
            f"{limits.MOST_TOTAL_STEPS:,}. Use fewer steps or repeats."
        )


def _require_fit(described: DescribedStage, adjacency: Adjacency, group_size: int) -> None:
    stage = described.stage
    if described.adjacencies is not None:
        if adjacency not in described.adjacencies:
            allowed = either(described.adjacencies or ["one that all its parts share"])
            raise InputError(
                f"This event has no analysis under `adjacency` {adjacency}, only under {allowed}. "
                "All stages need the same one."
            )
        if group_size > 1 and described.training is None:
            raise InputError("This event is stated for one record, so it has no analysis with `group_size`.")
    if isinstance(stage, DpSgd):
        require_analysis(stage.sampling, adjacency, group_size)
        if stage.dataset_size is not None and group_size > stage.dataset_size:
            raise InputError(
                f"`group_size` {group_size} is above `dataset_size` {stage.dataset_size}. Lower it."
            )


def _usual(stages: Sequence[DescribedStage]) -> Adjacency:
    samplers = sorted({each.training.sampling for each in stages if each.training and not each.adjacencies})
    for_events = shared_adjacencies(stages)
    if not samplers:
        return next(iter(for_events), "add-remove")
    if samplers == ["poisson", "shuffle"] or (samplers == ["poisson"] and "add-remove" not in for_events):
        # Under Poisson sampling, zeroing a record out costs exactly what removing it does.
        return "zero-out"
    usual = {USUAL_ADJACENCY[sampler] for sampler in samplers}
    if len(usual) == 1:
        return usual.pop()
    each = ", ".join(f"{USUAL_ADJACENCY[sampler]} for {sampler}" for sampler in samplers)
    shared = [name for name in ADJACENCIES if name != "add-remove" or "shuffle" not in samplers]
    raise InputError(
        f"The stages' samplers have no usual adjacency in common: {each}. "
        f"Give one `adjacency` for all stages: {either(shared)}."
    )
