"""The single changes that would bring a plan inside its budget. Each is checked on the whole plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dpcalc.accounting.solver import Axis, counts, sigmas, solve
from dpcalc.accounting.solver.axes import Value
from dpcalc.api import fitting
from dpcalc.api.check_results import Fix, StageRow
from dpcalc.api.targets import Target
from dpcalc.errors import UnreachableError
from dpcalc.plans.plan import Plan, PlanStage
from dpcalc.runs.federation import Federation
from dpcalc.runs.options import ALIASES

_Change = tuple[str, float, PlanStage]
"""A key, its new value, and the stage with that value."""
_Solver = Callable[[Plan, int, int, Target], _Change]

_SOLVABLE = ("dp-sgd", "gaussian", "federated")
# A search accounts the whole plan about ten times, so a plan with more unlike stages gets fewer.
_STAGES_TRIED = {20: 3, 300: 1}
_FEW_CLIENTS = 20


def fixes(plan: Plan, rows: Sequence[StageRow], target: Target, worst: int) -> Iterator[Fix]:
    """A sigma and a length for the costliest stages that have not run yet. `worst` is a client's place."""
    unlike = len(set(plan.composition(worst).run.stages))
    tried = next((count for most, count in _STAGES_TRIED.items() if unlike <= most), 0)
    if len(plan.clients) > _FEW_CLIENTS:
        tried = min(tried, 1)
    solvable = [index for index, stage in enumerate(plan.stages) if stage.kind in _SOLVABLE]
    for index in sorted(solvable, key=lambda index: -rows[index].epsilon)[:tried]:
        stage = plan.stages[index]
        solvers = {"dp-sgd": [_sigma, _length], "gaussian": [_sigma]}.get(
            stage.kind, [_clients_sigma, _rounds]
        )
        for solver in solvers:
            if change := _for_all_clients(solver, plan, index, worst, target):
                key, value, _ = change
                source = next(
                    (at for name, at in stage.sources.items() if ALIASES.get(name, name) == key), None
                )
                yield Fix(stage=stage.name, key=key, value=value, source=source)


def _for_all_clients(solver: _Solver, plan: Plan, index: int, client: int, target: Target) -> _Change | None:
    """Solve for the worst client, and again whenever the change makes another one the worst."""
    tried = set()
    while client not in tried:
        tried.add(client)
        try:
            change = solver(plan, index, client, target)
        except UnreachableError:
            return None
        runs = plan.with_stage(index, change[2]).runs()
        costs = {run: target.cost(run) for run in set(runs)}
        client = max(range(len(runs)), key=lambda place: costs[runs[place]])
        if costs[runs[client]] <= target.value:
            return change
    return None


def _sigma(plan: Plan, index: int, client: int, target: Target) -> _Change:
    stage = plan.stages[index]
    fit = fitting.least_sigma(plan.composition(client), _place(plan, index), target)
    return "sigma", fit.sigma, replace(stage, parts=(stage.parts[0].with_sigma(fit.sigma),))


def _length(plan: Plan, index: int, client: int, target: Target) -> _Change:
    stage, place = plan.stages[index], _place(plan, index)
    fit = fitting.longest(plan.composition(client), place, target)
    before, after = stage.parts[0].training, fit.composed.stages[place].training
    assert before is not None
    assert after is not None
    changed = replace(stage, parts=(stage.parts[0].with_training(after),))
    return ("epochs", fit.epochs, changed) if before.in_epochs else ("steps", fit.steps, changed)


def _place(plan: Plan, index: int) -> int:
    """Where a stage's one part stands among the parts of all stages."""
    return sum(len(stage.parts) or 1 for stage in plan.stages[:index])


def _clients_sigma(plan: Plan, index: int, client: int, target: Target) -> _Change:
    def variant(federation: Federation, sigma: float) -> Federation:
        return replace(federation, clients=tuple(replace(each, sigma=sigma) for each in federation.clients))

    return "sigma", *_federated(plan, index, client, target, sigmas(target.tolerance), variant)


def _rounds(plan: Plan, index: int, client: int, target: Target) -> _Change:
    def variant(federation: Federation, rounds: int) -> Federation:
        clients = tuple(replace(each, rounds=rounds) for each in federation.clients)
        return replace(federation, rounds=rounds, clients=clients)

    federation = plan.stages[index].federation
    assert federation is not None
    return "rounds", *_federated(plan, index, client, target, counts(most=federation.rounds), variant)


def _federated(
    plan: Plan,
    index: int,
    client: int,
    target: Target,
    axis: Axis[Value],
    variant: Callable[[Federation, Value], Federation],
) -> tuple[float, PlanStage]:
    stage = plan.stages[index]

    def changed(value: Value) -> PlanStage:
        assert stage.federation is not None
        return replace(stage, federation=variant(stage.federation, value))

    found = target.search(
        partial(solve, axis=axis),
        lambda value: plan.with_stage(index, changed(value)).composition(client).run,
    )
    if not found.met:
        raise UnreachableError
    return found.value, changed(found.value)
