"""From a user's options to the validated settings of a federated sweep."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

from dpcalc.errors import InputError
from dpcalc.options.calibration import FederatedSweepOptions, Partition
from dpcalc.options.option import Values, options_of
from dpcalc.runs.stages import Level


@dataclass(frozen=True, kw_only=True)
class FederationSettings:
    clients: int | None = None
    partition: Partition = field(default_factory=Partition)
    rounds: int = 20
    target_rounds: int | None = None
    local_epochs: Fraction = Fraction(1)
    fraction: Fraction = Fraction(1)
    stop_at_accuracy: float | None = None
    level: Level = "record"
    per_client: bool = False


def federation_settings(values: Values) -> FederationSettings:
    """From every option of the sweep, each already read. A length in epochs is turned into rounds."""
    declared = options_of(FederatedSweepOptions)
    own = {name: values[name] for name in declared if name in values}
    for epochs, rounds in (("epochs", "rounds"), ("target_epochs", "target_rounds")):
        if epochs in values:
            if rounds in values:
                raise InputError(f"`{epochs}` and `{rounds}` both set the length. Give one of them.")
            own[rounds] = declared[rounds].kind.read(
                rounds, math.ceil(values[epochs] / own.get("local_epochs", 1))
            )
    settings = FederationSettings(**own)
    whole, spending = settings.level == "client", values.get("until_spent")
    refusals = (
        ("steps" in values, "A federation's length is in `rounds` and `local_epochs`. Leave `steps` out."),
        (
            whole and settings.per_client,
            "At `level` client the server adds the noise, so there is one sigma. Leave `per_client` out.",
        ),
        (
            whole and values.get("group_size", 1) > 1,
            "`level` client already protects all of a client's records. Leave `group_size` out.",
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
