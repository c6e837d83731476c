"""Which stages may compose: they need one unit of privacy, one adjacency, and the same clients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpcalc.errors import InputError
from dpcalc.plans.plan import PlanStage
from dpcalc.runs.composition import Composition, compose, require_stage_count
from dpcalc.runs.federation import Client, Level
from dpcalc.runs.federation_options import LEVELS
from dpcalc.runs.parsing import choice, shown

MOST_CLIENT_STAGES = 50_000
"""Each client composes all stages anew, so the work is their product."""


def require_size(parts: int, clients: int) -> None:
    """Refuse a plan that is too large. Each entry of a history is one of its `parts`."""
    require_stage_count(parts)
    if clients * parts > MOST_CLIENT_STAGES:
        raise InputError(
            f"{clients:,} clients times {parts:,} stages is over the limit of {MOST_CLIENT_STAGES:,}. "
            "Join some stages."
        )


def shared_clients(stages: Sequence[PlanStage]) -> tuple[Client, ...]:
    """The clients that the federated stages share."""
    federated = [(stage.name, stage.federation.clients) for stage in stages if stage.federation]
    if not federated:
        return ()
    first, clients = federated[0]
    for name, others in federated[1:]:
        if [(c.name, c.size, c.count) for c in others] != [(c.name, c.size, c.count) for c in clients]:
            raise InputError(
                f"Stages {shown(first)} and {shown(name)} list different clients, so nothing says who is "
                "who. Give both the same `client_sizes`, or give each federation its own plan."
            )
    return clients


def shared_level(stages: Sequence[PlanStage], stated: object) -> Level:
    """The one unit of privacy. A record's guarantee says nothing of its client, so the two never add up."""
    first = {stage.level: stage.name for stage in reversed(stages)}
    if "record" in first and "client" in first:
        raise InputError(
            f"Stage {shown(first['record'])} protects a record and stage {shown(first['client'])} a whole "
            "client, so they have no joint guarantee. Give each level its own plan."
        )
    if stated is None:
        if "client" in first and None in first:
            raise InputError(
                f"Stage {shown(first['client'])} protects a whole client. If the sensitivity of stage "
                f'{shown(first[None])} covers one too, say so with `level` = "client" under [budget].'
            )
        return "client" if "client" in first else "record"
    level = choice("level", stated, LEVELS)
    if (other := "client" if level == "record" else "record") in first:
        name = next(stage.name for stage in stages if stage.level == other)
        raise InputError(
            f"`level` is {level}, but stage {shown(name)} protects a {other}. Change one of them."
        )
    return level


def composition(
    stages: Sequence[PlanStage], clients: Sequence[Client], level: Level, budget: Mapping[str, object]
) -> Composition:
    """Validate the stages together. The smallest and the largest client stand for all."""
    sizes = [client.size or 0 for client in clients] or [0]
    for client in {sizes.index(min(sizes)), sizes.index(max(sizes))}:
        parts = [replace(part, name=stage.name) for stage in stages for part in stage.parts_for(client)]
        composed = compose(parts, adjacency=budget.get("adjacency"), group_size=budget.get("group_size"))
    if level == "client" and composed.group_size > 1:
        raise InputError("`level` client already protects all of a client's records. Leave `group_size` out.")
    for stage in stages:
        for name, value in stage.assumes.items():
            if value != getattr(composed, name):
                raise InputError(
                    f"Stage {shown(stage.name)} was recorded with `{name}` {value}, and the plan's is "
                    f"{getattr(composed, name)}. Give the same one under [budget]."
                )
    return composed
