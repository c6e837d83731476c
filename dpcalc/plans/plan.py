"""A valid plan, and the runs that it is accounted as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from dpcalc.plans.references import Reference
from dpcalc.plans.requirements import Requirement
from dpcalc.runs.composition import Composition
from dpcalc.runs.describe import Description
from dpcalc.runs.federation import Federation, Level
from dpcalc.runs.stage_options import DescribedStage
from dpcalc.runs.stages import Adjacency, Run


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A setting of the job's config that could override or disable what the plan says."""

    file: str
    key: str
    message: str
    require: str | None
    """The [[require]] table that accepts the setting as it is, if a plan can state its value."""


@dataclass(frozen=True, kw_only=True)
class PlanStage:
    """One [[stage]] table."""

    name: str
    kind: str
    """A mechanism, "federated", or the kind of saved state that it came from."""
    parts: tuple[DescribedStage, ...] = ()
    """What it costs everyone. A saved history has many parts, and a federation none."""
    federation: Federation | None = None
    repeat: int = 1
    sources: Mapping[str, str] = field(default_factory=dict)
    """For each key that was read from another file, where."""
    references: Mapping[str, Sequence[Reference]] = field(default_factory=dict)
    """The config keys behind `sources`."""
    faint_noise: float | None = None
    """Its least noise, if that is below the accountants' limits and so counts as none."""
    assumes: Mapping[str, object] = field(default_factory=dict)
    """The adjacency and the group size that a saved state was recorded under, where they matter."""

    @property
    def level(self) -> Level | None:
        """Whom it protects. None for a release, whose sensitivity refers to the plan's own unit."""
        if self.federation is not None:
            return self.federation.level
        if self.kind == "flower":
            return "client"
        return "record" if self.kind == "accountant" or any(part.training for part in self.parts) else None

    def parts_for(self, client: int) -> tuple[DescribedStage, ...]:
        """What it costs the client at that place in the federation, with repeats."""
        parts = self.parts
        if self.federation is not None:
            parts = (_as_training(self.federation, client),)
        if self.repeat == 1:
            return parts
        return tuple(
            replace(part, stage=replace(part.stage, repeat=part.stage.repeat * self.repeat)) for part in parts
        )


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Stages that all compose. With a federation they compose for each client, and the worst decides."""

    path: Path | None
    stages: tuple[PlanStage, ...]
    budget: Mapping[str, object]
    """The target and `method`, as the plan gives them. The accountants validate these."""
    delta: float
    tolerance: float
    adjacency: Adjacency
    group_size: int
    level: Level
    clients: tuple[str, ...]
    """The clients that all federated stages share, or nothing."""
    protected: int
    """The least number of records or clients that the stages read."""
    statement: Mapping[str, str]
    requirements: tuple[Requirement, ...]
    alarms: tuple[Alarm, ...]

    def composition(self, client: int = 0) -> Composition:
        """The parts of all stages, as they cost one client."""
        parts = tuple(part for stage in self.stages for part in stage.parts_for(client))
        return Composition(stages=parts, adjacency=self.adjacency, group_size=self.group_size)

    def runs(self) -> list[Run]:
        """The run of each client, or the only one."""
        return [self.composition(client).run for client in range(len(self.clients) or 1)]

    def alone(self, index: int) -> "Plan":
        """One stage as a plan of its own, under the same adjacency and group size."""
        stage = self.stages[index]
        return replace(self, stages=(stage,), clients=self.clients if stage.federation else ())

    def with_stage(self, index: int, stage: PlanStage) -> "Plan":
        """A variant with other noise or another length in one stage."""
        return replace(self, stages=(*self.stages[:index], stage, *self.stages[index + 1 :]))


def _as_training(federation: Federation, client: int) -> DescribedStage:
    """A client's rounds as a DP-SGD stage, so that the rules of composition see its sampler."""
    stage = federation.stage(federation.clients[client])
    training = Description(
        rate=Fraction(stage.q),
        sigma=stage.sigma,
        length=stage.steps,
        in_epochs=False,
        sampling=stage.sampling,
        adjacency=federation.adjacency,
        group_size=federation.group_size,
        dataset_size=stage.dataset_size,
        max_batch_size=stage.max_batch_size,
        delta=federation.delta,
        tolerance=federation.tolerance,
    )
    return DescribedStage(stage=stage, training=training)
