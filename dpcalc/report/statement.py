"""The privacy statement, in words."""

import math

from dpcalc import rounding
from dpcalc.report import check
from dpcalc.report import statement_wording as wording
from dpcalc.report.gdp import risk
from dpcalc.report.model import Block, Column, Heading, Report, Table
from dpcalc.report.writers import render
from dpcalc.results.check import StageRow, StatementResult
from dpcalc.runs.parsing import choice

_FORMATS = ("text", "markdown", "html")
_NOT_STATED = "not stated in the plan"
_ATTACK_COLUMNS = (
    Column(title="False positives", value="fpr", show=rounding.percent_up, numeric=False),
    Column(title="True positives, at most", value="tpr", show=risk, numeric=False),
)


def write(result: StatementResult, format: str = "text") -> str:
    """The statement as "text", "markdown" or "html"."""
    report = statement_report(result)
    if (format := choice("format", format, _FORMATS)) != "html":
        return render(report, "table" if format == "text" else format)
    from dpcalc.report.writers import html

    highlights = {
        "Epsilon": "not established" if result.objections() else check.epsilon(result, result.epsilon),
        "Delta": rounding.exact(result.delta),
        "Unit of privacy": _unit(result).replace("a group of up to ", ""),
        "Advantage, at most": "not established" if result.objections() else risk(result.advantage),
        "Budget": _met(result),
    }
    page = html.write(report, title="Privacy statement", highlights=highlights)
    # So that the page survives a shell that redirects it in another encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def statement_report(result: StatementResult) -> Report:
    """The answer of `dpcalc statement`."""
    sections: dict[str, list[Block]] = {
        "The guarantee": _guarantee(result),
        "Attack risk": _risk(result),
        "What is counted": _stages(result),
        "Assumptions": [_assumptions(result)],
        "What is not covered": [_not_covered(result)],
    }
    pair = f"epsilon = {check.epsilon(result, result.epsilon)} at delta = {rounding.exact(result.delta)}"
    claim = "no privacy guarantee" if math.isinf(result.epsilon) else f"{pair}, for {_unit(result)}"
    if result.objections():
        claim = "no guarantee is established, as the job's config may not do what the plan says"
        sections = {"What the config says": check.objection_blocks(result)} | sections
    return Report(
        result=result,
        headline=f"{result.title or 'Privacy statement'}: {claim}",
        blocks=[block for title, blocks in sections.items() for block in (Heading(text=title), *blocks)],
        notes=result.notes,
    )


def _unit(result: StatementResult) -> str:
    return f"one {_noun(result)}" if result.unit or result.level == "client" else check.unit(result)


def _noun(result: StatementResult) -> str:
    """What a sentence calls the unit of privacy."""
    return result.unit or ("group" if result.group_size > 1 else result.level)


def _is_federated(result: StatementResult) -> bool:
    return any(row.mechanism in ("federated", "flower") for row in result.rows)


def _met(result: StatementResult) -> str:
    return "met" if result.passed else "not met"


def _guarantee(result: StatementResult) -> list[Block]:
    epsilon, delta = check.epsilon(result, result.epsilon), rounding.exact(result.delta)
    if math.isinf(result.epsilon):
        opening = f"No finite epsilon holds at delta = {delta}, so the stages below have no guarantee."
    elif result.objections():
        opening = f"If the job ran as the plan says, it would be ({epsilon}, {delta})-differentially private."
    else:
        opening = (
            f"The stages below are together ({epsilon}, {delta})-differentially private. That covers all "
            "that they output, each intermediate model included, and anything computed from it."
        )
        if result.best_trial_only:
            opening += (
                " Where there is a random number of trials, it covers only the best, and not their number."
            )
    mu = result.figure(result.mu) if result.measure == "mu" else rounding.up(result.mu)
    floor = (
        f"for deltas from {rounding.exact(result.delta_floor)} up" if result.delta_floor else "at every delta"
    )
    federated = _is_federated(result)
    trust = wording.TRUST[result.level if federated else "central"]
    if federated and result.secure_aggregation:
        trust = wording.TRUST_UNDER_SECURE_AGGREGATION[result.level]
    facts = {
        "Unit of privacy": check.unit(result),
        "A record is": result.record or _NOT_STATED,
        "Adjacency": f"{result.adjacency}: {wording.ADJACENCY[result.adjacency].format(unit=_noun(result))}",
        "Data": result.data or _NOT_STATED,
        "Released": result.output or _NOT_STATED,
        "Trust": trust,
        "Gaussian DP": "no mu holds" if math.isinf(result.mu) else f"mu = {mu}, {floor}",
        "Budget": f"{result.measure} {rounding.exact(result.budget)}, {_met(result)}",
    }
    if result.worst_client is not None:
        facts["Worst client"] = f"{result.worst_client}. The figures hold for every client."
    return [opening, facts]


def _risk(result: StatementResult) -> list[Block]:
    unit = _noun(result)
    middle = result.attacks[len(result.attacks) // 2]
    return [
        f"Suppose that an attacker knows all the other data, sees all that is released, and tries to "
        f"tell whether a given {unit} was in the data. If they wrongly flag an absent {unit} "
        f"{rounding.percent_up(middle.fpr)} of the time, they detect one that was there at most "
        f"{risk(middle.tpr)} of the time. At even odds they guess right at most "
        f"{risk((1 + result.advantage) / 2)} of the time, where a coin gets 50%: an "
        f"advantage of {risk(result.advantage)}.",
        Table(columns=_ATTACK_COLUMNS, rows=result.attacks),
    ]


def _stages(result: StatementResult) -> list[Block]:
    blocks: list[Block] = [check.stage_table(result, result.rows)]
    blocks.append([f"{row.name}: {details}" for row in result.rows if (details := _details(row))])
    if len(result.rows) > 1:
        blocks.append(
            "The stages are composed as a whole, so their own epsilons need not add up to the total."
        )
    blocks.append(f"Hyperparameter tuning: {wording.TUNING[result.tuning]}")
    return blocks


def _details(row: StageRow) -> str:
    settings = (
        f"{name} = {str(value).lower() if isinstance(value, str | bool) else rounding.exact(value)}"
        for name, value in row.settings.items()
    )
    sources = (f"{name} from {source}" for name, source in row.sources.items())
    varies = (
        "the table shows the least sigma and the largest q" if row.settings.get("entries", 1) != 1 else ""
    )
    return "; ".join(filter(None, [", ".join(settings), *sources, varies]))


def _assumptions(result: StatementResult) -> dict[str, str]:
    facts = dict(result.assumptions)
    if result.epsilon_if_shuffled is not None and any(row.q and row.q < 1 for row in result.rows):
        facts["If shuffled"] = (
            f"A loader that shuffles could claim only epsilon = {rounding.up(result.epsilon_if_shuffled)}."
        )
    if any(row.sampling for row in result.rows):
        facts["Clipping"] = wording.CLIPPING.format(unit=result.level)
    lower = "" if result.epsilon_lower is None else f" The true epsilon is at least {_lower(result)}."
    facts["Accountant"] = f"dpcalc {result.version}, method {result.method}, a proven upper bound.{lower}"
    if held := [f"{each.key} in {each.file}: {each.condition}" for each in result.requirements if each.holds]:
        facts["Checked in the config"] = "; ".join(held)
    facts["Code"] = result.code or _NOT_STATED
    facts["Audit"] = str(result.audit or _NOT_STATED)
    return facts | ({"Plan": result.plan} if result.plan else {})


def _lower(result: StatementResult) -> str:
    return rounding.down(result.epsilon_lower or 0.0, rounding.digits_for(result.tolerance))


def _not_covered(result: StatementResult) -> list[str]:
    words = {
        "unit": _noun(result),
        "person": result.unit or "person",
        "records": rounding.counted(result.group_size, "record"),
        "parts": ", and of each client's part of it" if _is_federated(result) else "",
    }
    larger = [wording.LARGER_UNITS[result.level]]
    if _is_federated(result) and result.level == "record" and result.group_size > 1:
        larger.append(wording.SPLIT_GROUPS)
    items = [text.format(**words) for text in (*larger, *wording.NOT_COVERED)]
    return (
        items
        if result.tuning in ("counted", "random-trials", "public-data", "none")
        else [wording.TUNING_LEAKS, *items]
    )
