"""The options of one run and its budget, as the tables of a plan."""

from collections.abc import Mapping

from dpcalc.errors import InputError
from dpcalc.plans import keys
from dpcalc.plans.stages import NO_SAMPLING
from dpcalc.runs.options import RUN_OPTIONS, RunOptions, given
from dpcalc.runs.parsing import Number


class PlanOptions(RunOptions, total=False):
    """A run, and its budget on `epsilon`, `mu` or `advantage`. `max_epsilon` means `epsilon`."""

    epsilon: Number | None
    max_epsilon: Number | None
    mu: Number | None
    advantage: Number | None
    repeat: Number | None


def split(options: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    """The one stage and the budget that `PlanOptions` state."""
    values = given(options, RUN_OPTIONS | PlanOptions.__annotations__.keys())
    if "max_epsilon" in values:
        if "epsilon" in values:
            raise InputError("`max_epsilon` is another name for `epsilon`. Give one.")
        values["epsilon"] = values.pop("max_epsilon")
    # Whoever gives a sampling rate has said how batches are drawn. Most loaders with a batch size shuffle.
    if "batch_size" in values and "sampling" not in values:
        raise InputError(NO_SAMPLING)
    budget = {key.name: values.pop(key.name) for key in keys.BUDGET_KEYS if key.name in values}
    return {"name": "training", "sampling": "poisson"} | values, budget
