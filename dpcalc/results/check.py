"""What `check`, `draft` and `statement` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dpcalc import rounding
from dpcalc.base_result import Result
from dpcalc.budget.measures import Measure
from dpcalc.plans.plan import Alarm
from dpcalc.plans.requirements import Requirement
from dpcalc.plans.saved.audit import SavedAudit
from dpcalc.results.gdp import AttackRow
from dpcalc.runs.samplers import Adjacency
from dpcalc.runs.stages import Level


@dataclass(frozen=True, kw_only=True)
class StageRow:
    """One stage. A history shows its least sigma and its largest q, and a federation its worst client's."""

    name: str
    mechanism: str
    """A mechanism, "federated", or the kind of saved state: "opacus", "flower" or "accountant"."""
    epsilon: float
    """What the stage would spend alone, with its repeats."""
    sigma: float | None
    q: float | None
    steps: int | None
    """Of one repeat."""
    sampling: str | None
    repeat: int
    settings: Mapping[str, float | str | bool]
    """Its other numbers, by their keys."""
    sources: Mapping[str, str]
    """For each key that was read from another file, where."""


@dataclass(frozen=True, kw_only=True)
class Fix:
    """One change that is proven to bring the whole plan inside its budget."""

    stage: str
    key: str
    value: float
    source: str | None
    """The config key that holds the value now, if the plan points at one."""

    def __str__(self) -> str:
        where = f" ({self.source})" if self.source else ""
        return f"{self.key} = {rounding.exact(self.value)} in {self.stage}{where}"


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """What all of a plan's stages spend together, against its budget."""

    passed: bool
    """Whether the stages are inside the budget, each requirement holds, and there is no alarm."""
    epsilon: float
    """Never below the true epsilon at `delta`. In a federation it is the worst client's."""
    epsilon_lower: float | None
    delta: float
    measure: Measure
    """What the budget limits. `budget`, `spent` and `room` are in this measure."""
    budget: float
    spent: float
    room: float
    """The budget less what is spent, so negative when over."""
    delta_floor: float | None
    """With a budget on mu, the least delta at which it is certified."""
    adjacency: Adjacency
    group_size: int
    level: Level
    unit: str | None
    """The plan's own word for whoever is protected, such as "person"."""
    worst_client: str | None
    method: str
    tolerance: float
    plan: str | None
    rows: tuple[StageRow, ...]
    fixes: tuple[Fix, ...]
    """Alternatives: any one is enough."""
    requirements: tuple[Requirement, ...]
    alarms: tuple[Alarm, ...]
    notes: tuple[str, ...]

    def objections(self) -> list[str]:
        """Why the job may not be the one that the plan describes, so that its figures may not hold."""
        unmet = [str(requirement) for requirement in self.requirements if not requirement.holds]
        return [*unmet, *(alarm.message for alarm in self.alarms)]

    def is_over_budget(self) -> bool:
        """Whether the stages, as the plan describes them, are not proven to be inside the budget."""
        return not self.spent <= self.budget

    def figure(self, value: float) -> str:
        """A bound in the budget's measure, rounded up, with the digits to show that it is inside."""
        return rounding.up(value, rounding.digits_for(self.tolerance), within=self.budget)

    def verdict(self) -> str:
        """The outcome in one sentence."""
        at = f" at delta = {rounding.exact(self.delta)}" if self.measure == "epsilon" else ""
        spent = f"{self.measure} = {self.figure(self.spent)}{at}"
        if self.objections() and not self.is_over_budget():
            return "Not passed: the job's config may not do what the plan says"
        side = "Inside the budget" if self.passed else "Over budget"
        return f"{side}: {spent}, and the budget is {rounding.exact(self.budget)}"

    def failure(self) -> str:
        """Why the gate failed, and what would fix it."""
        said = [f"{self.verdict()}."]
        if self.is_over_budget():
            said.append(
                f"Any one of these fits: {'; '.join(map(str, self.fixes))}." if self.fixes else NO_FIX
            )
        said += self.objections()[:MOST_OBJECTIONS_SHOWN]
        tables = [alarm.require for alarm in self.alarms[:MOST_OBJECTIONS_SHOWN] if alarm.require]
        if tables:
            on_one_line = (table.replace("\n", " ", 1).replace("\n", ", ") for table in tables)
            said.append(f"{SETTLING}: {'; '.join(on_one_line)}")
        return " ".join(said)


MOST_OBJECTIONS_SHOWN = 20
SETTLING = (
    "Correct the config or the plan. Only if a setting cannot raise the cost, add its table to the plan"
)
NO_FIX = "Raise the sigma or cut the epochs of the costliest stages, and run them again, or raise the budget."


@dataclass(frozen=True, kw_only=True)
class DraftResult(Result):
    """A plan that was drafted from a job's config, and is not yet checked."""

    plan: str
    config: str
    unstated: tuple[str, ...]
    """The keys that the plan marks with "???"."""


@dataclass(frozen=True, kw_only=True)
class StatementResult(CheckResult):
    """A checked plan, with its attack risk and what its [statement] table says. What it omits is None."""

    mu: float
    """It holds for deltas from `delta_floor` up."""
    advantage: float
    attacks: tuple[AttackRow, ...]
    """From the whole certified curve. In a federation, each is the worst over all clients."""
    epsilon_if_shuffled: float | None
    assumptions: Mapping[str, str] = field(repr=False)
    """What the stages assume, by topic."""
    best_trial_only: bool = field(repr=False)
    """Whether some of it is tuned by a random number of trials."""
    version: str
    """Of dpcalc."""
    title: str | None
    data: str | None
    record: str | None
    output: str | None
    tuning: str | None
    secure_aggregation: bool | None
    code: str | None
    audit: SavedAudit | None

    def objections(self) -> list[str]:
        refuted = [f"{self.audit}"] if self.audit and self.audit.passed is False else []
        return [*super().objections(), *refuted]
