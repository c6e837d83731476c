"""Where a sweep's trials run: on this machine, or on Ray."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Runner, Trial, TrialRecord
from dpcalc.training.devices import gpus_for
from dpcalc.training.task import Task
from dpcalc.training.trial import run_stack, together_or_alone
from dpcalc.training.workers import LocalEngine


@contextmanager
def engine_for(task: Task, settings: Settings) -> Iterator[Runner]:
    """A runner for any of the task's trials. Leaving stops every process that it started."""
    if settings.engine == "ray":
        from dpcalc.training.federated.ray_engine import RayEngine

        with closing(RayEngine(task, settings.ray_address, settings.jobs)) as engine:
            yield engine.run
    else:
        gpus = gpus_for(settings.device)
        # Two stacks on one GPU would only queue for it.
        jobs = settings.jobs or (1 if len(gpus) == 1 else None)
        if settings.federation:
            # Here, so that the time of the import does not count as that of the first trial.
            import dpcalc.training.federated  # noqa: F401
        with closing(
            LocalEngine(partial(together_or_alone, partial(_run, task)), task.stacks, jobs, gpus)
        ) as local:
            yield local.run


def _run(task: Task, trials: Sequence[Trial]) -> list[TrialRecord]:
    if trials[0].rounds is None:
        return run_stack(task, trials)
    from dpcalc.training.federated.local_engine import run_in_process

    return run_in_process(task, trials)
