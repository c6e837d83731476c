"""The report of `dpcalc check`."""

from collections.abc import Sequence

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import MISSING, Block, Column, Listing, Report, Table
from dpcalc.results.check import MOST_OBJECTIONS_SHOWN, NO_FIX, SETTLING, CheckResult, DraftResult, StageRow

_ROWS_SHOWN = 100
"""More would bury the verdict, and GitHub drops a job summary of over 1 MiB."""


def check_report(result: CheckResult) -> Report:
    """The answer of `dpcalc check`."""
    rows = list(result.rows)
    blocks = objection_blocks(result)
    if len(rows) > _ROWS_SHOWN:
        blocks.append(f"The {_ROWS_SHOWN} costliest of {len(rows):,} stages. JSON and CSV have them all.")
        rows = sorted(rows, key=lambda row: -row.epsilon)[:_ROWS_SHOWN]
    blocks += [stage_table(result, rows), _facts(result)]
    if result.fixes:
        blocks += ["Any one of these changes fits the budget:", list(map(str, result.fixes))]
    elif result.is_over_budget():
        blocks.append(NO_FIX)
    return Report(result=result, headline=result.verdict(), blocks=blocks, notes=result.notes)


def draft_report(result: DraftResult) -> Report:
    """The answer of `dpcalc init --from`."""
    blocks: list[Block] = ["Make sure that it points at the keys that the job uses, and run 'dpcalc check'."]
    if result.unstated:
        blocks = ['State these keys, which are marked "???":', list(result.unstated), *blocks]
    return Report(result=result, headline=f"Drafted {result.plan} from {result.config}", blocks=blocks)


def objection_blocks(result: CheckResult) -> list[Block]:
    """What the gate saw in the configs, and the tables that would settle its alarms."""
    if not (objections := result.objections()):
        return []
    blocks: list[Block] = [objections[:MOST_OBJECTIONS_SHOWN]]
    if len(objections) > MOST_OBJECTIONS_SHOWN:
        blocks.append(f"These are the first of {len(objections):,}. JSON and CSV have them all.")
    tables = [alarm.require for alarm in result.alarms[:MOST_OBJECTIONS_SHOWN] if alarm.require]
    if tables:
        blocks += [
            f"{SETTLING}.",
            Listing(title="To accept a setting", lines="\n\n".join(tables).split("\n")),
        ]
    return [*blocks, "The figures below are for the plan as it is written, and may not hold for the job."]


def stage_table(result: CheckResult, rows: Sequence[StageRow]) -> Table:
    """Stages, without the columns that none of them fills."""
    columns = [
        Column(title="Stage", value="name", numeric=False),
        Column(title="Mechanism", value="mechanism", numeric=False),
        Column(title="Sampling", value="sampling", numeric=False),
        Column(title="q", value="q", show=rounding.up),
        Column(title="Sigma", value="sigma", show=lambda sigma: rounding.down(sigma, 9)),
        Column(title="Steps", value="steps", show="{:,}".format),
        Column(title="Repeat", value=lambda row: row.repeat if row.repeat > 1 else None, show="{:,}".format),
        Column(title="Epsilon alone", value="epsilon", show=lambda value: epsilon(result, value)),
    ]
    name, *others = columns
    filled = [column for column in others if any(column.cell(row) != MISSING for row in rows)]
    return Table(columns=[name, *filled], rows=rows)


def epsilon(result: CheckResult, value: float) -> str:
    """An epsilon of the plan, rounded up."""
    if result.measure == "epsilon":
        return result.figure(value)
    return rounding.up(value, rounding.digits_for(result.tolerance))


def unit(result: CheckResult) -> str:
    """The unit of privacy, in the plan's own word if it has one."""
    if result.level == "client":
        return f"one {result.unit or 'client'} with all {'their' if result.unit else 'its'} records"
    if result.unit is None:
        return assumptions.unit(result.group_size)
    most = f"up to {result.group_size:,} records" if result.group_size > 1 else "one record"
    return f"one {result.unit} with {most}"


def _facts(result: CheckResult) -> dict[str, str]:
    facts = {
        "Together": f"epsilon = {epsilon(result, result.epsilon)} at delta = {rounding.exact(result.delta)}"
    }
    if result.delta_floor is not None:
        facts["Mu"] = (
            f"{result.figure(result.spent)}, for deltas from {rounding.exact(result.delta_floor)} up"
        )
    if result.is_over_budget():
        facts["Over by"] = rounding.up(-result.room, 3)
    elif result.passed:
        facts["Room left"] = f"{rounding.down(result.room, 3)} of {rounding.exact(result.budget)}"
    if result.requirements:
        held = sum(requirement.holds for requirement in result.requirements)
        facts["Requirements"] = f"{held:,} of {len(result.requirements):,} hold"
    if result.worst_client is not None:
        facts["Worst client"] = result.worst_client
    facts["Protects"] = f"{unit(result)}, under {result.adjacency} adjacency"
    facts["Method"] = assumptions.method(result.method, "bound")
    return facts | ({"Plan": result.plan} if result.plan else {})
