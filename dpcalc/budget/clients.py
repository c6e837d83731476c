"""The noise that a federation needs: each client's own or, at client level, the server's."""

from dataclasses import replace

from dpcalc.budget.fitting import least_sigma
from dpcalc.budget.series import Series
from dpcalc.budget.targets import Target
from dpcalc.runs.federation import Federation
from dpcalc.runs.run import Run


def with_least_noise(run: Run, target: Target) -> Run:
    """A run of one federation, with the sigmas that just meet `target`."""
    [federation] = run.stages
    assert isinstance(federation, Federation)
    clients = federation.clients
    if federation.level == "client":
        return least_sigma(run, 0, target, client=federation.heaviest).run
    stages = {(client.size or 0, client.rounds): federation.training(client) for client in clients}
    series = Series()
    sigmas = {
        alike: series.least_sigma(run.with_stage(0, stages[alike]), 0, target).value
        for alike in sorted(stages)
    }
    solved = tuple(replace(client, sigma=sigmas[client.size or 0, client.rounds]) for client in clients)
    return run.with_stage(0, replace(federation, clients=solved))
