"""Reports for one run: what it spends, or the value at which it meets a target."""

from dpcalc import rounding
from dpcalc.report import assumptions
from dpcalc.report.model import Facts, Report
from dpcalc.results.run import DeltaResult, EpsilonResult, Guarantee, SolvedResult, TrialsResult


def epsilon_report(result: EpsilonResult) -> Report:
    """The answer of `dpcalc epsilon`."""
    facts = _interval("epsilon", result.epsilon_lower, _epsilon(result, result.max_epsilon), result)
    if result.max_epsilon is not None:
        facts["Budget"] = f"{rounding.exact(result.max_epsilon)}, {'met' if result.passed else 'not met'}"
    return _report(result, _at_delta(result, result.max_epsilon), facts)


def delta_report(result: DeltaResult) -> Report:
    """The answer of `dpcalc delta`."""
    delta = rounding.up(result.delta, rounding.digits_for(result.tolerance))
    headline = (
        f"delta {assumptions.relation(result.kind)} {delta} at epsilon = {rounding.exact(result.epsilon)}"
    )
    facts = _interval("delta", result.delta_lower, delta, result) | _assumptions(result)
    if result.delta_if_shuffled is not None and result.q != 1:
        facts |= assumptions.if_shuffled("delta", result.delta_if_shuffled)
    return Report(result=result, headline=headline, blocks=[facts], notes=result.notes)


def solved_report(result: SolvedResult) -> Report:
    """The answer of `dpcalc sigma`, `dpcalc epochs` or `dpcalc batch-size`."""
    noise = "sigma" if result.scale is None else "scale"
    answers = {
        "sigma": f"{noise} = {rounding.exact(result.sigma)} is the least noise",
        "epochs": f"epochs = {rounding.exact(result.epochs)} is the longest run",
        "batch_size": f"batch size = {result.batch_size} is the largest",
    }
    return _solved(result, answers[result.solved])


def trials_report(result: TrialsResult) -> Report:
    """The answer of `dpcalc trials`."""
    return Report(
        result=result, headline=f"Run {rounding.counted(result.trials, 'trial')}", notes=result.notes
    )


def over_budget(result: EpsilonResult) -> str:
    """Why a gate failed, and what to do next."""
    assert result.max_epsilon is not None
    proven = result.epsilon_lower is not None and result.epsilon_lower > result.max_epsilon
    budget = rounding.exact(result.max_epsilon)
    return (
        f"Over budget: {'epsilon' if proven else 'the bound on epsilon'} is {_epsilon(result, None)}, "
        f"and `max_epsilon` is {budget}. 'dpcalc sigma' and 'dpcalc epochs' find a run that fits."
    )


def _solved(result: SolvedResult, answer: str) -> Report:
    limit = result.target_value
    facts = {}
    if result.mu is not None and result.delta_floor is not None:
        mu = rounding.up(result.mu, within=limit)
        facts["Mu"] = f"{mu}, for deltas from {rounding.exact(result.delta_floor)} up"
    if result.advantage is not None:
        rounded = float(rounding.up(result.advantage, 4, within=limit))
        facts["Advantage"] = f"at most {rounding.percent_up(rounded, 17)}"
    facts["Spends"] = _at_delta(result, limit if result.target == "epsilon" else None)
    shown = rounding.percent_up(limit, 17) if result.target == "advantage" else rounding.exact(limit)
    return _report(result, f"{answer} that meets {result.target} {shown}", facts)


def _report(result: Guarantee, headline: str, facts: Facts) -> Report:
    facts = {**facts, **_assumptions(result)}
    # A full batch leaves nothing to shuffle.
    if result.epsilon_if_shuffled is not None and result.q != 1 and result.sigma != 0:
        facts |= assumptions.if_shuffled("epsilon", result.epsilon_if_shuffled)
    others = {"balls-in-bins": result.epsilon_if_balls_in_bins, "poisson": result.epsilon_if_poisson}
    cheaper = {name: spent for name, spent in others.items() if spent is not None and spent < result.epsilon}
    if ways := [f"{rounding.up(spent, 3)} with {name}" for name, spent in cheaper.items()]:
        facts["Ways out"] = f"epsilon = {' or '.join(ways)}, as dpcalc.samplers draws them"
    return Report(result=result, headline=headline, blocks=[facts], notes=result.notes)


def _epsilon(result: Guarantee, budget: float | None) -> str:
    return rounding.up(result.epsilon, rounding.digits_for(result.tolerance), within=budget)


def _at_delta(result: Guarantee, budget: float | None) -> str:
    relation = assumptions.relation(result.kind)
    return f"epsilon {relation} {_epsilon(result, budget)} at delta = {rounding.exact(result.delta)}"


def _interval(name: str, lower: float | None, upper: str, result: Guarantee) -> dict[str, str]:
    if lower is None or result.kind != "bound":
        return {}
    least = rounding.down(lower, rounding.digits_for(result.tolerance))
    return {} if least == upper else {f"True {name}": f"between {least} and {upper}"}


def _assumptions(result: Guarantee) -> dict[str, str]:
    method = assumptions.method(result.method, result.kind)
    return assumptions.run(result) | assumptions.setting(result) | {"Method": method}
