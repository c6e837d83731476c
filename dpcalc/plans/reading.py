"""From a plan's tables to a valid `Plan`."""

from collections.abc import Mapping
from pathlib import Path

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.plans import composing, keys
from dpcalc.plans.locating import locate
from dpcalc.plans.plan import Alarm, Plan, PlanStage
from dpcalc.plans.references import Resolver, require_known
from dpcalc.plans.requirements import read_requirements
from dpcalc.plans.stages import read_stage
from dpcalc.plans.tables import Table, read_table, require_table, text
from dpcalc.runs.composition import require_stage_count
from dpcalc.runs.options import DEFAULT_TOLERANCE
from dpcalc.runs.parsing import choice, number, shown
from dpcalc.runs.stage_options import Key, stage_label

_LARGEST_CUSTOMARY_DELTA = 1e-3


def read_plan(given: object = None) -> Plan:
    """The plan in a file, in the working folder (for None), or in a dictionary of its tables."""
    if isinstance(given, Mapping):
        return plan_from(given, None)
    path, tables = locate(given)
    return plan_from(tables, path)


def plan_from(tables: object, path: Path | None) -> Plan:
    """Validate the tables of the plan at `path`. Without one, paths start at the working folder."""
    resolver = Resolver(folder=path.parent if path else Path())
    with within(path):
        top = require_table("tool.dpcalc", tables)
        _require_version(top.get("version", keys.VERSION))
        require_known(top, keys.TOP_KEYS)
        if "budget" not in top:
            raise InputError("There is no [budget] table. Add one, with `epsilon` and `delta`.")
        budget = _section(top, "budget", keys.BUDGET_KEYS, resolver)
        with within("[budget]"), budget.traced():
            numbers = _budget_numbers(budget.values)
        about = _section(top, "statement", keys.STATEMENT_KEYS, resolver)
        with within("[statement]"), about.traced():
            statement = {name: text(name, value) for name, value in about.values.items()}
            if "tuning" in statement:
                statement["tuning"] = choice("tuning", statement["tuning"], keys.TUNINGS)
        stages = _stages(top.get("stage", []), resolver)
        clients = composing.shared_clients(stages)
        with budget.traced():
            level = composing.shared_level(stages, budget.values.get("level"))
            composed = composing.composition(stages, clients, level, budget.values)
        federations = (stage.federation.protected for stage in stages if stage.federation)
        protected = max([composed.least_records, *federations])
        with within("[budget]"), budget.traced():
            _require_small_delta(numbers["delta"], protected, level)
        required = read_requirements(top.get("require", []), resolver)
        alarms: tuple[Alarm, ...] = ()
        if resolver.loaded:
            from dpcalc.plans.alarms import find_alarms  # Only a plan that reads a file pays for this import.

            of_budget = [each for references in budget.references.values() for each in references]
            alarms = find_alarms(stages, of_budget, [reference for _, reference in required], resolver)
    return Plan(
        path=path,
        stages=stages,
        budget={name: budget.values.get(name) for name in (*keys.MEASURES, "method")},
        delta=numbers["delta"],
        tolerance=numbers.get("tolerance", DEFAULT_TOLERANCE),
        adjacency=composed.adjacency,
        group_size=composed.group_size,
        level=level,
        clients=tuple(client.name for client in clients),
        protected=protected,
        statement=statement,
        requirements=tuple(requirement for requirement, _ in required),
        alarms=alarms,
    )


def _require_small_delta(delta: float, protected: int, unit: str) -> None:
    # A customary delta, such as 1e-5 for a million records, is left to a warning.
    if delta > _LARGEST_CUSTOMARY_DELTA and delta >= 1 / protected:
        raise InputError(
            f"`delta` is {rounding.exact(delta)}, which a run meets even if it publishes one of "
            f"{protected:,} {unit}s whole. Use one well below 1/{protected:,}."
        )


def _require_version(value: object) -> None:
    if (version := number("version", value)) != keys.VERSION:
        fix = "Upgrade dpcalc" if version > keys.VERSION else "Correct it"
        raise InputError(f"`version` is {shown(value)}, and this dpcalc reads {keys.VERSION}. {fix}.")


def _section(top: Mapping[str, object], name: str, known: tuple[Key, ...], resolver: Resolver) -> Table:
    table, named = require_table(name, top.get(name, {})), keys.by_name(known)
    with within(f"[{name}]"):
        require_known(table, named)
        return read_table(table, named, resolver)


def _budget_numbers(values: Mapping[str, object]) -> dict[str, float]:
    if "delta" not in values:
        raise InputError("Give `delta`, such as 1e-5. A gate never guesses it.")
    return {
        key.name: key.limit.number(key.name, values[key.name])
        for key in keys.BUDGET_KEYS
        if key.limit and key.name in values
    }


def _stages(tables: object, resolver: Resolver) -> tuple[PlanStage, ...]:
    if not isinstance(tables, list | tuple):
        raise InputError("`stage` must be a list of tables. Start each with [[stage]], in double brackets.")
    if not tables:
        raise InputError("There are no stages, so there is nothing to check. Add a [[stage]] table.")
    require_stage_count(len(tables))
    stages, parts, clients = [], 0, 1
    for index, value in enumerate(tables):
        table = require_table("stage", value)
        with within(stage_label(index, table.get("name"))):
            stage = read_stage(table, index, resolver)
        stages.append(stage)
        parts += len(stage.parts) or 1
        clients = max(clients, len(stage.federation.clients) if stage.federation else 1)
        composing.require_size(parts, clients)
    return tuple(stages)
