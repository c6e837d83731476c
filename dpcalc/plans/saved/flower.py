"""The rounds that Flower's `RdpAccountant` recorded. They protect whole clients."""

from collections import Counter
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.stages import read_stage
from dpcalc.runs import limits
from dpcalc.runs.history import History
from dpcalc.runs.parsing import choice, number, shown
from dpcalc.runs.run import require_stage_count
from dpcalc.runs.samplers import Adjacency

SCHEMA_VERSION = 1
# Flower trains a fixed number of clients, so even without amplification one who joins pushes another out.
_SAMPLINGS = {"poisson": "poisson", "without-replacement": "fixed", "no-amplification": "fixed"}
_ADJACENCIES: dict[str, Adjacency] = {"add-or-remove-one": "add-remove", "replace-one": "replace"}


def history(state: object) -> History:
    """An entry for each kind of round, in which clients take the place of records.

    The noise multiplier is read as Flower's strategies apply it: relative to the clip norm.
    """
    version = _field(state, "schema_version")
    if number("schema_version", version) != SCHEMA_VERSION:
        raise InputError(f"`schema_version` is {shown(version)}, and this dpcalc reads 1. Upgrade dpcalc.")
    config = _field(state, "config")
    method = choice("sampling_method", _field(config, "sampling_method"), _SAMPLINGS)
    relation = choice("neighboring_relation", _field(config, "neighboring_relation"), _ADJACENCIES)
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
    entries = []
    for (sigma, sample, population), count in rounds.items():
        charged = population if method == "no-amplification" else sample
        keys = {"sigma": sigma, "batch_size": charged, "dataset_size": population, "steps": count}
        entries.append(
            read_stage(keys | {"sampling": _SAMPLINGS[method], "stand_in": charged > sample}, gate=True)
        )
    return History(entries=tuple(entries), of_clients=True, adjacency=_ADJACENCIES[relation])


def _round(event: object) -> tuple[float, int, int]:
    sigma = number("noise_multiplier", _field(event, "noise_multiplier"))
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
