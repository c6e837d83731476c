"""`calibrate`: short trainings over noise levels, and a recommended sigma."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Unpack

from dpcalc.accounting.floats import quietly
from dpcalc.api import notes
from dpcalc.api.plotting import with_figure
from dpcalc.calibration.anonymity import anonymous
from dpcalc.calibration.people import protecting, with_person_epsilon
from dpcalc.calibration.planning import Planner
from dpcalc.calibration.progress import Progress, SweepProgress
from dpcalc.calibration.real_job import with_plan_file, with_real_job
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings, describe_sweep
from dpcalc.calibration.sweep import run_sweep
from dpcalc.errors import InputError, MissingExtraError, keeping
from dpcalc.figures.files import Drawing
from dpcalc.options.calibration import CalibrateOptions
from dpcalc.options.data import DataOptions
from dpcalc.options.option import options_of, read, shows_keywords
from dpcalc.plans.writing import plan_path, plan_text, write_plan
from dpcalc.report.study_files import study_files

_TRAIN_EXTRA = ("torch", "sklearn", "pandas", "matplotlib", "cryptography")


@shows_keywords
@quietly()
def calibrate(
    data: Any = None,
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    progress: Progress | None = None,
    step_progress: Progress | None = None,
    **options: Unpack[CalibrateOptions],
) -> Calibration:
    """Train briefly at each level of noise, measure what it costs, and recommend a recipe.

    `data` is a path, a pair of arrays or tensors, or a torch `Dataset`; by default, scikit-learn's digits.
    `loss(outputs, labels)` replaces the task's own, and returns one value for each example.
    `progress` is told how many trials are done, and how many there are; `step_progress`, how many steps.

    >>> result = calibrate(sigmas=[1, 4], epochs=1, model="logistic")
    >>> [(row.sigma, row.steps, row.epsilon is None) for row in result.rows]
    [(0.0, 20, True), (1.0, 20, False), (4.0, 20, False)]
    """
    if "sigma" in options:
        raise InputError("A calibration tries several levels of noise. Give them as `sigmas`.")
    values = read(CalibrateOptions, options)
    of_data = {name: values.pop(name) for name in options_of(DataOptions) if name in values}
    settings = describe_sweep(values)
    if settings.write_plan:
        plan_path("write_plan", settings.write_plan, force=settings.force)
    if of_data.get("task") == "next-token" and not settings.fine_tunes:
        raise InputError("`task` next-token needs a language model. Give one as `model` hf:NAME.")
    if "max_tokens" in of_data and not (settings.fine_tunes or settings.backbone):
        raise InputError("`max_tokens` needs a pretrained `model` or `backbone`. Name one, or leave it out.")
    _require_extras(settings)

    from dpcalc.training.data import load
    from dpcalc.training.engines import engine_for
    from dpcalc.training.isolation import repeatable
    from dpcalc.training.task import fit_for, prepare

    with repeatable():
        partition = settings.federation.partition if settings.federation else None
        clients_by = partition.column if partition and partition.kind == "column" else None
        loaded = load(data, seed=settings.seed, clients_by=clients_by, fit=fit_for(settings), **of_data)
        task, subject = prepare(loaded, settings, loss)
    settings, subject = protecting(settings, subject)
    with engine_for(task, settings) as runner:
        result, sweep, study = run_sweep(
            Planner(settings=settings), subject, runner, SweepProgress(progress, step_progress)
        )
    result = with_person_epsilon(result, settings, subject, sweep)
    result, plan = with_real_job(_with_warnings(result, settings), settings, sweep, subject.examples_per_row)
    by_client = result.federation and result.federation.level == "client"
    unit = "person" if "person" in of_data and not by_client else ""
    if plan and plan.is_needed:
        result = replace(result, plan=plan_text(plan.stages, plan.budget, plan.remark, unit))
    try:
        if settings.write_plan and plan:
            with keeping(result):
                write_plan(
                    settings.write_plan,
                    plan.stages,
                    plan.budget,
                    force=settings.force,
                    remark=plan.remark,
                    unit=unit,
                )
            result = with_plan_file(result, str(settings.write_plan))
    finally:  # The study may be on another disk than a plan that failed.
        if study:
            with keeping(result), repeatable():  # matplotlib's settings belong to the process too.
                study.publish(study_files(anonymous(result, subject)))
    return with_figure(result, _drawing)


def _drawing(result: Calibration) -> Drawing:
    from dpcalc.report.study.trade_offs import score_chart  # Only a figure pays for matplotlib.

    return score_chart(result)


def _with_warnings(result: Calibration, settings: Settings) -> Calibration:
    """Those that any command gives for such an epsilon or delta."""
    warnings = notes.on_epsilon(result.recommended.epsilon or 0)
    if settings.is_private:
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
    if (settings.fine_tunes or settings.backbone) and not all(
        map(find_spec, (*_TRAIN_EXTRA, "transformers", "peft"))
    ):
        raise MissingExtraError("A pretrained model", "pretrained")
    if not all(map(find_spec, _TRAIN_EXTRA)):
        raise MissingExtraError("calibrate", "train")
