"""A run: stages that read the same data, and whom their joint guarantee protects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Client, Federation
from dpcalc.runs.parsing import either, shown
from dpcalc.runs.releases import BestOfTrials
from dpcalc.runs.samplers import ADJACENCIES, Adjacency, Poisson, Shuffle
from dpcalc.runs.stages import Level, Stage, stage_label
from dpcalc.runs.tuning import Tuning


@dataclass(frozen=True, kw_only=True)
class Run:
    """With a federation among its stages, it is one run for each client. Otherwise it has one client."""

    stages: tuple[Stage, ...]
    adjacency: Adjacency = "add-remove"
    group_size: int = 1
    level: Level = "record"
    """Whether a record is protected, or a whole client."""
    tuning: Tuning | None = None
    """If all the stages together are one trial of a random number."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.stages)  # Several caches look a run up, and it can have thousands.

    @cached_property
    def parts(self) -> tuple[Stage, ...]:
        """What accountants compose: histories are opened, and releases scaled to the unit of privacy."""
        parts = tuple(part for stage in self.stages for part in _parts(stage, self._records))
        return (BestOfTrials(stages=parts, trials=self.tuning),) if self.tuning and parts else parts

    @cached_property
    def stated_parts(self) -> tuple[Stage, ...]:
        """The parts as a result describes them: correlated noise is itself, and tuning is one trial."""
        return tuple(part for stage in self.stages for part in stage.parts(self._records))

    @property
    def _records(self) -> int:
        # A replacement is a removal and an addition.
        return self.group_size * (2 if self.adjacency == "replace" else 1)

    @cached_property
    def tunings(self) -> list[Tuning]:
        """Each distinct one: the run's own, and then those of its stages and of their entries."""
        entries = (
            part for stage in self.stages if not isinstance(stage, Federation) for part in stage.parts(1)
        )
        found = (self.tuning, *(stage.tuning for stage in (*self.stages, *entries)))
        return [tuning for tuning in dict.fromkeys(found) if tuning]

    @cached_property
    def clients(self) -> tuple[Client, ...]:
        """Those that its federations share, or nothing."""
        return next((stage.clients for stage in self.stages if isinstance(stage, Federation)), ())

    @property
    def trainings(self) -> list[DpSgd]:
        return [part for part in self.stated_parts if isinstance(part, DpSgd)]

    @property
    def total_steps(self) -> int:
        return sum(stage.total_steps for stage in self.stages)

    @cached_property
    def least_records(self) -> int:
        return max((stage.least_records for stage in self.stages), default=1)

    def of_client(self, client: int) -> "Run":
        """What the run costs the client at that place in `clients`."""
        if not self.clients:
            return self
        stages = (
            replace(stage.training(stage.clients[client]), tuning=stage.tuning)
            if isinstance(stage, Federation)
            else stage
            for stage in self.stages
        )
        return replace(self, stages=tuple(stage for stage in stages if stage.total_steps))

    def per_client(self) -> list["Run"]:
        """The run of each client. Clients that are alike have equal runs."""
        return [self.of_client(client) for client in range(len(self.clients) or 1)]

    def with_stage(self, index: int, stage: Stage) -> "Run":
        return replace(self, stages=(*self.stages[:index], stage, *self.stages[index + 1 :]))

    def without(self, index: int) -> "Run":
        """All other stages, of which there may be none."""
        return replace(self, stages=self.stages[:index] + self.stages[index + 1 :])

    def under_opacus(self) -> "Run | None":
        """The run as Opacus would make it, or None unless that may cost more.

        A federation's clients are already charged Opacus's steps, at a rate that is no lower.
        """
        stages = tuple(stage.under_opacus() if isinstance(stage, DpSgd) else stage for stage in self.stages)
        return None if stages == self.stages else replace(self, stages=stages)

    def if_shuffled(self) -> "Run | None":
        """The run as it would be if its loaders shuffled, or None unless they all draw Poisson samples.

        Each stage is taken to start a new epoch.
        """
        if self.level == "client" or {training.sampler for training in self.trainings} != {Poisson()}:
            return None
        if any(part.adjacencies is not None and not isinstance(part, DpSgd) for part in self.stated_parts):
            return None  # Such an event may have no meaning under the adjacency that shuffling needs.
        if any(stage.tuning and type(stage.parts(1)[0]) is not type(stage) for stage in self.stages):
            return None  # A history's entries, taken one by one, would lose the tuning of them all.
        stages = (stage for each in self.stages for stage in each.parts(1))
        return replace(
            self,
            stages=tuple(
                replace(stage, sampler=Shuffle()) if isinstance(stage, DpSgd) else stage for stage in stages
            ),
            adjacency="replace" if self.adjacency == "replace" else "zero-out",
        )


def compose(
    stages: Sequence[Stage],
    adjacency: Adjacency | None = None,
    group_size: int | None = None,
    level: Level = "record",
    tuning: Tuning | None = None,
) -> Run:
    """The run of `stages`, if they have a proven bound together. None stands for the default."""
    require_stage_count(len(stages))
    run = Run(
        stages=tuple(stages),
        adjacency=adjacency or _usual(stages),
        group_size=group_size or 1,
        level=level,
        tuning=tuning,
    )
    if run.group_size > 1 and level == "client":
        raise InputError("`level` client already protects all of a client's records. Leave `group_size` out.")
    _require_same_clients([stage for stage in stages if isinstance(stage, Federation)])
    for index, stage in enumerate(stages):
        try:
            stage.require_analysis(run.adjacency, run.group_size)
        except InputError:
            with within(stage_label(index, stage.name) if len(stages) > 1 or stage.name else None):
                raise
    require_total_steps(run.total_steps)
    return run


def default_delta(records: int) -> float:
    """1e-5, or the largest power of ten below 1/`records` where that is smaller.

    >>> default_delta(60_000), default_delta(1_000_000)
    (1e-05, 1e-07)
    """
    return float(f"1e-{max(5, len(str(records)))}")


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


def shared_adjacencies(choices: Iterable[tuple[Adjacency, ...]]) -> tuple[Adjacency, ...]:
    """The adjacencies that are among all the `choices`, the usual one first."""
    shared = ADJACENCIES
    for allowed in dict.fromkeys(choices):
        if allowed != ADJACENCIES:
            shared = tuple(name for name in allowed if name in shared)
    return shared


def _parts(stage: Stage, records: int) -> Iterator[Stage]:
    if stage.tuning:
        trial = tuple(_parts(replace(stage, tuning=None, repeat=1), records))
        yield BestOfTrials(stages=trial, trials=stage.tuning, name=stage.name, repeat=stage.repeat)
        return
    for part in stage.parts(records):
        if part.tuning:  # An entry of a history.
            yield from _parts(part, records)
        else:
            yield part.as_dp_sgd() if isinstance(part, DpFtrl) else part


def _usual(stages: Sequence[Stage]) -> Adjacency:
    choices = dict.fromkeys(stage.usual_adjacencies for stage in stages)
    shared = shared_adjacencies(choices)
    if shared or () in choices:  # An event that has none says so itself.
        return next(iter(shared), "add-remove")
    each = " against ".join(allowed[0] for allowed in choices if allowed != ADJACENCIES)
    raise InputError(
        f"The stages have no usual adjacency in common: {each}. "
        f"Give one `adjacency` that suits them all: {either(ADJACENCIES)}."
    )


def _require_same_clients(federations: Sequence[Federation]) -> None:
    def members(federation: Federation) -> list[tuple[str, int | None, int]]:
        return [(client.name, client.size, client.count) for client in federation.clients]

    for other in federations[1:]:
        if members(other) != members(federations[0]):
            raise InputError(
                f"Stages {shown(federations[0].name)} and {shown(other.name)} list different clients, so "
                "nothing says who is who. Give both the same `client_sizes`, or give each its own plan."
            )
