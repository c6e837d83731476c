"""`calibrate`: short trainings over noise levels, and a recommended sigma."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dpcalc.api import calibrate_solving, notes
from dpcalc.calibration.anonymity import anonymous
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.real_job import with_real_job
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings, SweepOptions, describe_sweep
from dpcalc.calibration.sweep import Progress, run_sweep
from dpcalc.errors import InputError, MissingExtraError, keeping
from dpcalc.plans.writing import plan_path, plan_text, write_plan
from dpcalc.runs.data_options import DataOptions
from dpcalc.runs.options import given

if TYPE_CHECKING:
    from dpcalc.training.data import Data

_TRAIN_EXTRA = ("torch", "sklearn", "pandas", "matplotlib")


class CalibrateOptions(SweepOptions, DataOptions):
    """Every keyword of `calibrate`, but for `data` and `progress`."""


@np.errstate(all="ignore")
def run_calibration(
    data: Any,
    options: Mapping[str, object],
    progress: Progress,
    study_files: Callable[[Calibration], Mapping[str, str]],
) -> Calibration:
    """`study_files` gives the text of each file that a saved study publishes."""
    if "sigma" in options:
        raise InputError("A calibration tries several levels of noise. Give them as `sigmas`.")
    values = given(options, CalibrateOptions.__annotations__)
    of_data = {name: values.pop(name) for name in DataOptions.__annotations__ if name in values}
    settings = describe_sweep(values)
    if settings.write_plan:
        plan_path("write_plan", settings.write_plan, force=settings.force)
    _require_extras(settings)

    from dpcalc.training.engines import engine_for
    from dpcalc.training.isolation import repeatable
    from dpcalc.training.task import prepare

    with repeatable():
        task, subject = prepare(_loaded(data, cast(DataOptions, of_data), settings), settings)
    with engine_for(task, settings) as runner:
        planner = Planner(settings=settings, solver=calibrate_solving)
        result, sweep, study = run_sweep(planner, subject, runner, progress)
    result, plan = with_real_job(_with_warnings(result, settings), settings, sweep, subject.examples_per_row)
    if plan and settings.pca:
        result = replace(result, plan=plan_text(plan.stages, plan.budget, plan.remark))
    try:
        if settings.write_plan and plan:
            with keeping(result):
                write_plan(
                    settings.write_plan, plan.stages, plan.budget, force=settings.force, remark=plan.remark
                )
            result = replace(result, plan_file=str(settings.write_plan))
    finally:  # The study may be on another disk than a plan that failed.
        if study:
            with keeping(result), repeatable():  # matplotlib's settings belong to the process too.
                study.publish(study_files(anonymous(result, subject)))
    return result


def _with_warnings(result: Calibration, settings: Settings) -> Calibration:
    """Those that any command gives for such an epsilon or delta."""
    warnings = notes.on_epsilon(result.recommended.epsilon or 0)
    if "dp-sgd" in settings.mechanism:
        if result.federation and result.federation.level == "client":
            warnings += notes.on_delta(result.delta, result.federation.clients, "client")
        else:
            warnings += notes.on_delta(result.delta, settings.target_size or result.train_size)
    return replace(result, notes=(*result.notes, *warnings))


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
