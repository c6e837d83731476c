"""A valid plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dpcalc.budget.targets import Target
from dpcalc.plans.references import Reference
from dpcalc.plans.requirements import Requirement
from dpcalc.runs.history import History
from dpcalc.runs.releases import Release
from dpcalc.runs.run import Run
from dpcalc.runs.stages import Stage


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A setting of the job's config that could override or disable what the plan says."""

    file: str
    key: str
    message: str
    require: str | None
    """The [[require]] table that accepts the setting as it is, if a plan can state its value."""


@dataclass(frozen=True, kw_only=True)
class StageTable:
    """One [[stage]] table: its stage, and where that came from."""

    stage: Stage
    kind: str
    """A mechanism, or the kind of saved state."""
    references: Mapping[str, list[Reference]]
    """The config keys behind each of its keys."""
    sources: Mapping[str, str]
    """The same in words, and the file of a saved state."""
    target: Mapping[str, float] = field(default_factory=dict)
    """Its `target_epsilon` and the keys that go with that, if the job chooses the noise."""
    devices: int | None = None
    """Of a Hugging Face Trainer."""
    notes: tuple[str, ...] = ()

    @property
    def is_training(self) -> bool:
        """Whether it plans a training, and is no release or saved history."""
        return not isinstance(self.stage, Release | History)


@dataclass(frozen=True, kw_only=True)
class Plan:
    path: Path | None
    run: Run
    """It has a stage for each of `tables`."""
    tables: tuple[StageTable, ...]
    budget: Target
    statement: Mapping[str, str | bool]
    requirements: tuple[Requirement, ...]
    alarms: tuple[Alarm, ...]
