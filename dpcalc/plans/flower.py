"""The rounds that Flower's `RdpAccountant` recorded. They protect whole clients."""

from collections import Counter
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.runs import limits
from dpcalc.runs.composition import require_stage_count
from dpcalc.runs.parsing import choice, number, shown
from dpcalc.runs.stage_options import DescribedStage, describe_stage

_SCHEMA_VERSION = 1
_SAMPLINGS = {"poisson": "poisson", "without-replacement": "fixed", "no-amplification": "poisson"}


def stages(state: object) -> list[DescribedStage]:
    """A stage for each kind of round, in which clients take the place of records.

    The noise multiplier is read as Flower's strategies apply it: relative to the clip norm.
    """
    version = _field(state, "schema_version")
    if number("schema_version", version) != _SCHEMA_VERSION:
        raise InputError(f"`schema_version` is {shown(version)}, and this dpcalc reads 1. Upgrade dpcalc.")
    method = choice("sampling_method", _field(_field(state, "config"), "sampling_method"), _SAMPLINGS)
    compositions = _field(state, "compositions")
    if not isinstance(compositions, list) or not compositions:
        raise InputError(
            "`compositions` lists nothing, so the accountant saw no round. Save it after training."
        )
    # Flower adds an entry for every call, so one a round.
    rounds: Counter[tuple[float, int, int]] = Counter()
    for place, composition in enumerate(compositions, start=1):
        with within(f"Entry {place} of `compositions`"):
            kind = _round(_field(composition, "event"))
            rounds[kind] += limits.STEPS.count("count", _field(composition, "count"))
    require_stage_count(len(rounds))
    return [
        describe_stage(
            {
                "sigma": sigma,
                "batch_size": population if method == "no-amplification" else sample,
                "dataset_size": population,
                "steps": count,
                "sampling": _SAMPLINGS[method],
            }
        )
        for (sigma, sample, population), count in rounds.items()
    ]


def _round(event: object) -> tuple[float, int, int]:
    sigma = limits.SIGMA.number("noise_multiplier", _field(event, "noise_multiplier"))
    sample = limits.RECORDS.count("sample_size", _field(event, "sample_size"))
    population = limits.RECORDS.count("population_size", _field(event, "population_size"))
    if sample > population:
        raise InputError(
            f"`sample_size` {sample} is above `population_size` {population}. Save the state again."
        )
    return sigma, sample, population


def _field(table: object, name: str) -> Any:
    if not isinstance(table, dict) or name not in table:
        raise InputError(f"There is no `{name}`. Save Flower's RdpAccountant.state_dict() as JSON.")
    return table[name]
