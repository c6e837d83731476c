"""From a plan's tables to a valid `Plan`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dpcalc.budget.gate import read_budget
from dpcalc.budget.meter import meter_for
from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.option import read, require_known
from dpcalc.plans import keys
from dpcalc.plans.locating import locate
from dpcalc.plans.plan import Alarm, Plan, StageTable
from dpcalc.plans.references import Resolver
from dpcalc.plans.requirements import read_requirements
from dpcalc.plans.stages import read_stage_table
from dpcalc.plans.tables import require_table, resolve_table
from dpcalc.runs.federation import Federation
from dpcalc.runs.history import History
from dpcalc.runs.parsing import number, shown
from dpcalc.runs.releases import Release
from dpcalc.runs.run import compose, require_stage_count
from dpcalc.runs.stages import Level, Stage, stage_label
from dpcalc.runs.tuning import describe_tuning

MOST_CLIENT_STAGES = 50_000
"""Each client composes all stages anew, so the work is their product."""


def read_plan(source: object = None) -> Plan:
    """The plan in a file, in the working folder (for None), or in a dictionary of its tables."""
    if isinstance(source, Mapping):
        return plan_from(source, None)
    path, tables = locate(source)
    return plan_from(tables, path)


def plan_from(document: object, path: Path | None) -> Plan:
    """Validate the tables of the plan at `path`. Without one, paths start at the working folder."""
    resolver = Resolver(folder=path.parent if path else Path())
    with within(path):
        top = require_table("tool.dpcalc", document)
        _require_version(top.get("version", keys.VERSION))
        require_known(top, keys.TOP_KEYS)
        if "budget" not in top:
            raise InputError("There is no [budget] table. Add one, with `epsilon` and `delta`.")
        with within("[budget]"):
            of_budget = resolve_table(require_table("budget", top["budget"]), keys.BudgetKeys, resolver)
            with of_budget.traced():
                stated = read(keys.BudgetKeys, of_budget.values)
        with within("[statement]"):
            words = resolve_table(
                require_table("statement", top.get("statement", {})), keys.StatementKeys, resolver
            )
            with words.traced():
                statement = read(keys.StatementKeys, words.values)
        tables = _stage_tables(top.get("stage", []), resolver)
        stages = [table.stage for table in tables]
        with of_budget.traced():
            level = _shared_level(stages, stated.get("level"))
            run = compose(
                stages, stated.get("adjacency"), stated.get("group_size"), level, describe_tuning(stated)
            )
            with within("[budget]"):
                budget = read_budget(run, stated, meter_for(run, stated))
        required = read_requirements(top.get("require", []), resolver)
        alarms: tuple[Alarm, ...] = ()
        if resolver.loaded:
            # Only a plan that reads a file pays for this import.
            from dpcalc.plans.configs.alarms import find_alarms

            references = [each for references in of_budget.references.values() for each in references]
            alarms = find_alarms(tables, references, [reference for _, reference in required], resolver)
    return Plan(
        path=path,
        run=run,
        tables=tables,
        budget=budget,
        statement=statement,
        requirements=tuple(requirement for requirement, _ in required),
        alarms=alarms,
    )


def _require_version(value: object) -> None:
    if (version := number("version", value)) != keys.VERSION:
        fix = "Upgrade dpcalc" if version > keys.VERSION else "Correct it"
        raise InputError(f"`version` is {shown(value)}, and this dpcalc reads {keys.VERSION}. {fix}.")


def _stage_tables(listed: object, resolver: Resolver) -> tuple[StageTable, ...]:
    if not isinstance(listed, list | tuple):
        raise InputError("`stage` must be a list of tables. Start each with [[stage]], in double brackets.")
    if not listed:
        raise InputError("There are no stages, so there is nothing to check. Add a [[stage]] table.")
    require_stage_count(len(listed))
    tables, parts, clients = [], 0, 1
    for index, value in enumerate(listed):
        table = require_table("stage", value)
        with within(stage_label(index, table.get("name"))):
            tables.append(read_stage_table(table, index, resolver))
        stage = tables[-1].stage
        parts += len(stage.entries) if isinstance(stage, History) else 1
        clients = max(clients, len(stage.clients) if isinstance(stage, Federation) else 1)
        require_stage_count(parts)
        if clients * parts > MOST_CLIENT_STAGES:
            raise InputError(
                f"{clients:,} clients times {parts:,} stages is over the limit of {MOST_CLIENT_STAGES:,}. "
                "Join some stages."
            )
    return tuple(tables)


def _shared_level(stages: Sequence[Stage], stated: Level | None) -> Level:
    """The one unit of privacy. A record's guarantee says nothing of its client, so the two never add up."""
    first = {stage.level: shown(stage.name) for stage in reversed(stages) if stage.level}
    if len(first) > 1:
        raise InputError(
            f"Stage {first['record']} protects a record and stage {first['client']} a whole client, so they "
            "have no joint guarantee. Give each level its own plan."
        )
    level = next(iter(first), stated or "record")
    if stated not in (None, level):
        raise InputError(
            f"`level` is {stated}, but stage {first[level]} protects a {level}. Change one of them."
        )
    for_a_record = [stage for stage in stages if isinstance(stage, Release) and not stage.covers_unit]
    if level == "client" and stated is None and for_a_record:
        raise InputError(
            f"Stage {first['client']} protects a whole client. If the sensitivity of stage "
            f'{shown(for_a_record[0].name)} covers one too, say so with `level` = "client" under [budget].'
        )
    return level
