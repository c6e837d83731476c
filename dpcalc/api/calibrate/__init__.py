"""`calibrate`: short trainings over noise levels, and a recommended sigma."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack, cast

from dpcalc.api.calibrate.federated_planning import plan_federated_sweep
from dpcalc.api.calibrate.own_sigmas import OwnSweeps
from dpcalc.api.calibrate.planning import plan_sweep
from dpcalc.api.calibrate.real_job import with_real_job
from dpcalc.api.calibrate.summary import summarise
from dpcalc.calibration.anonymity import anonymous
from dpcalc.calibration.levels import Sweep
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings, SweepOptions, describe_sweep
from dpcalc.calibration.store import Study
from dpcalc.calibration.sweep import Progress, collect
from dpcalc.errors import InputError, MissingExtraError, keeping
from dpcalc.plans.writing import plan_path, write_plan
from dpcalc.runs.data_options import DataOptions
from dpcalc.runs.options import given

if TYPE_CHECKING:
    from dpcalc.training.data import Data
    from dpcalc.training.task import Task

_TRAIN_EXTRA = ("torch", "sklearn", "pandas", "matplotlib")


class CalibrateOptions(SweepOptions, DataOptions):
    """Every keyword of `calibrate`, but for `data` and `progress`."""


def calibrate(
    data: Any = None, *, progress: Progress | None = None, **options: Unpack[CalibrateOptions]
) -> Calibration:
    """Train briefly at each level of noise, measure what it costs, and recommend a sigma.

    `data` is a path, a pair of arrays or tensors, or a torch `Dataset`; by default, scikit-learn's digits.
    `progress` is told how many trials are done, and how many there are.

    >>> result = calibrate(sigmas=[1, 4], epochs=1, model="logistic")
    >>> [(row.sigma, row.steps, row.epsilon is None) for row in result.rows]
    [(0.0, 20, True), (1.0, 20, False), (4.0, 20, False)]
    """
    if "sigma" in options:
        raise InputError("A calibration tries several levels of noise. Give them as `sigmas`.")
    values = given(options, CalibrateOptions.__annotations__)
    of_data = {name: values.pop(name) for name in DataOptions.__annotations__ if name in values}
    settings = describe_sweep(values)
    if settings.write_plan:
        plan_path("write_plan", settings.write_plan, force=settings.force)
    _require_extras(settings)

    import numpy as np

    from dpcalc.training.isolation import repeatable
    from dpcalc.training.task import prepare

    with repeatable():
        task = prepare(_loaded(data, cast(DataOptions, of_data), settings), settings)
    with np.errstate(all="ignore"):
        return _study(settings, task, progress or (lambda done, total: None))


def _study(settings: Settings, task: "Task", progress: Progress) -> Calibration:
    from dpcalc.training.engines import engine_for
    from dpcalc.training.isolation import repeatable

    sizes = {share.name: len(share.train) for share in task.shares}
    if settings.federation is None:
        plan: Sweep | OwnSweeps = plan_sweep(settings, len(task.data.train))
    elif settings.federation.per_client:
        plan = OwnSweeps(settings, sizes)
    else:
        plan = plan_federated_sweep(settings, sizes)
    study = Study(settings.out) if settings.out else None
    with engine_for(task, settings) as runner:
        run = partial(
            collect,
            runner=runner,
            study=study,
            fingerprints=task.fingerprints,
            classes=len(task.data.classes),
        )
        records = run(plan.trials, progress=progress)
        if isinstance(plan, Sweep):
            sweep, own = plan, None
        else:
            own, before = plan.picked(records, task.guessing_accuracy), len(records)
            sweep = own.sweep
            records = run(sweep.trials, progress=lambda done, total: progress(before + done, before + total))
    result = summarise(settings, task, sweep, records, own)
    result = replace(result, notes=(*(study.notes if study else ()), *result.notes))
    result, plan_values = with_real_job(result, settings, sweep, task.data.examples_per_row)
    failure = None
    if settings.write_plan and plan_values:
        stages, budget, remark = plan_values
        try:
            write_plan(settings.write_plan, stages, budget, force=settings.force, remark=remark)
            result = replace(result, plan_file=str(settings.write_plan))
        except InputError as error:  # The study may be on another disk.
            failure = error
    with keeping(result):
        if study:
            from dpcalc.report.calibration import study_files

            saved = anonymous(
                result, rare_classes=task.data.rare_classes, quoting_notes=task.data.quoting_notes
            )
            with repeatable():  # matplotlib's settings belong to the process too.
                study.publish(study_files(saved))
        if failure:
            raise failure
    return result


def _require_extras(settings: Settings) -> None:
    """Look for the packages without importing them: flwr and ray may be imported only under guards."""
    needed = ("flwr", "ray") if settings.engine == "ray" else ("flwr",) if settings.federation else ()
    if needed and not all(map(find_spec, (*_TRAIN_EXTRA, *needed))):
        raise MissingExtraError("`federated`" if settings.federation else "`engine` ray", "federated")
    if not all(map(find_spec, _TRAIN_EXTRA)):
        raise MissingExtraError("calibrate", "train")


def _loaded(data: Any, options: DataOptions, settings: Settings) -> "Data":
    """The column that names the clients is read as the data's groups."""
    from dpcalc.training.data import load

    column = settings.federation.partition.column if settings.federation else ""
    if column and str(options.get("group", column)).strip().casefold() != column.casefold():
        raise InputError("`partition` and `group` name different columns. Leave `group` out, or name one.")
    if not column or "group" in options:
        return load(data, seed=settings.seed, **options)
    options["group"] = column
    try:
        return load(data, seed=settings.seed, **options)
    except InputError as error:
        raise InputError(str(error).replace("`group`", "`partition`")) from None
