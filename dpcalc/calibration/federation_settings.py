"""From a user's options to the validated settings of a federated sweep."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypedDict

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.describe_federation import MOST_LISTED_CLIENTS
from dpcalc.runs.federation import Level
from dpcalc.runs.federation_options import LEVELS
from dpcalc.runs.limits import Limit
from dpcalc.runs.parsing import Number, choice, shown

ROUNDS = Limit(least=1, most=10_000)
_SHARE = Limit(least=0, most=1, above=True, advice="Write ninety percent as 0.9 or 90%.")
_ALPHA = Limit(least=1e-3, most=1e6, advice="Write dirichlet:0.5; a smaller number skews the classes more.")


class FederatedOptions(TypedDict, total=False):
    """Keywords of `calibrate` that need `federated`. None means not given."""

    clients: Number | None
    partition: str | None
    rounds: Number | None
    target_rounds: Number | None
    local_epochs: Number | None
    fraction: Number | None
    stop_at_accuracy: Number | None
    level: str | None
    per_client: bool | None


@dataclass(frozen=True, kw_only=True)
class Partition:
    """How the examples are dealt out to the clients."""

    kind: Literal["iid", "dirichlet", "column"] = "iid"
    alpha: float = 0.0
    column: str = ""
    """Empty where the groups come with the data."""

    def __str__(self) -> str:
        detail = rounding.exact(self.alpha) if self.alpha else self.column
        return f"{self.kind}:{detail}" if detail else self.kind


@dataclass(frozen=True, kw_only=True)
class FederationSettings:
    """`FederatedOptions`, validated."""

    clients: int | None = None
    partition: Partition = Partition()
    rounds: int = 20
    target_rounds: int | None = None
    local_epochs: Fraction = Fraction(1)
    fraction: Fraction = Fraction(1)
    stop_at_accuracy: float | None = None
    level: Level = "record"
    per_client: bool = False


def read_partition(name: str, value: object) -> Partition:
    """Read iid, dirichlet:ALPHA or column:NAME.

    >>> str(read_partition("partition", "Dirichlet: 1/2"))
    'dirichlet:0.5'
    """
    kind, _, detail = (part.strip() for part in str(value).partition(":"))
    match kind.lower(), detail:
        case "iid", "":
            return Partition()
        case "dirichlet", alpha if alpha:
            return Partition(kind="dirichlet", alpha=_ALPHA.number(name, alpha))
        case "column", column:
            return Partition(kind="column", column=column)
    raise InputError(f"`{name}` must be iid, dirichlet:ALPHA or column:NAME, not {shown(value)}.")


READERS: dict[str, Callable[[str, object], object]] = {
    "clients": Limit(least=1, most=MOST_LISTED_CLIENTS).count,
    "partition": read_partition,
    "rounds": ROUNDS.count,
    "target_rounds": limits.STEPS.count,
    "local_epochs": Limit(least=0, most=10_000, above=True).fraction,
    "fraction": Limit(least=1e-9, most=1, advice="It is the share of the clients in a round.").fraction,
    "stop_at_accuracy": _SHARE.number,
    "level": lambda name, value: choice(name, value, LEVELS),
}


def federation_settings(values: Mapping[str, Any]) -> FederationSettings:
    """From every option of the sweep, each already read. A length in epochs is turned into rounds."""
    own = {name: values[name] for name in FederatedOptions.__annotations__ if name in values}
    for epochs, rounds in (("epochs", "rounds"), ("target_epochs", "target_rounds")):
        if epochs in values:
            if rounds in values:
                raise InputError(f"`{epochs}` and `{rounds}` both set the length. Give one of them.")
            own[rounds] = READERS[rounds](rounds, math.ceil(values[epochs] / own.get("local_epochs", 1)))
    settings = FederationSettings(**own)
    whole, spending = settings.level == "client", values.get("until_spent")
    refusals = (
        ("steps" in values, "A federation's length is in `rounds` and `local_epochs`. Leave `steps` out."),
        (
            whole and settings.per_client,
            "At `level` client the server adds the noise, so there is one sigma. Leave `per_client` out.",
        ),
        (
            whole and "pca" in values,
            "The noise of `pca` hides one record, not a whole client. Leave it out, or use `level` record.",
        ),
        (
            whole and values.get("clipping") == "per-layer",
            "At `level` client the server clips a whole update. Leave `clipping` out.",
        ),
        (
            spending and (settings.per_client or settings.fraction < 1 or settings.target_rounds),
            "`until_spent` sets one number of rounds for all clients. "
            "Leave out `per_client`, `fraction` and `target_rounds`.",
        ),
    )
    for refused, message in refusals:
        if refused:
            raise InputError(message)
    return settings
