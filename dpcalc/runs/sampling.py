"""Which samplers, adjacencies and groups have a valid analysis together."""

from typing import get_args

from dpcalc.errors import InputError
from dpcalc.runs.stages import Adjacency, Sampling

SAMPLINGS: tuple[Sampling, ...] = get_args(Sampling)
ADJACENCIES: tuple[Adjacency, ...] = get_args(Adjacency)

USUAL_ADJACENCY: dict[Sampling, Adjacency] = {
    "poisson": "add-remove",
    "shuffle": "zero-out",
    "fixed": "replace",
    "truncated": "add-remove",
}


def require_analysis(sampling: Sampling, adjacency: Adjacency, group_size: int) -> None:
    """Refuse a combination for which no bound is proven, with the reason."""
    if sampling == "shuffle" and adjacency == "add-remove":
        raise InputError(
            "`sampling` shuffle has no valid analysis under `adjacency` add-remove: adding a record "
            "moves the others between batches. Use zero-out or replace."
        )
    if group_size > 1 and sampling != "shuffle" and (sampling, adjacency) != ("poisson", "add-remove"):
        raise InputError(
            f"`group_size` {group_size} has no proven bound with `sampling` {sampling} and `adjacency` "
            f"{adjacency}. Groups are analysed for poisson with add-remove, and for shuffle."
        )
