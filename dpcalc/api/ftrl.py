"""Would correlated noise do better at a budget, and with which coefficients?"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, Unpack

from dpcalc.api import notes
from dpcalc.budget import strategies
from dpcalc.budget.meter import meter_for
from dpcalc.budget.strategies import Strategy, fitted
from dpcalc.budget.targets import Target, read_target
from dpcalc.errors import InputError, keeping
from dpcalc.files import writable_path, write_text
from dpcalc.options.correlated import FtrlOptions
from dpcalc.options.option import Values, shows_keywords
from dpcalc.options.reading import read_keywords
from dpcalc.options.stages import keys_of
from dpcalc.results.ftrl import FtrlResult, StrategyRow
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CONVENTION, CYCLIC, FIXED_ORDER, DpFtrl
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.run import compose
from dpcalc.runs.samplers import Shuffle
from dpcalc.runs.toeplitz import Blt


@shows_keywords
def ftrl(**options: Unpack[FtrlOptions]) -> FtrlResult:
    """Banded and BLT strategies that meet `epsilon`, `mu` or `advantage`, with their error beside DP-SGD's.

    >>> best = ftrl(dataset_size=50_000, batch_size=500, steps=2000, epsilon=4).best
    >>> best.strategy, best.sampling, round(best.rmse)
    ('banded', 'cyclic', 18)
    """
    values = read_keywords(FtrlOptions, options)
    if (values.get("sampling"), values.get("strategy")) == (CYCLIC, "blt"):
        raise InputError("`sampling` cyclic needs a last band, which `strategy` blt lacks. Leave one out.")
    poisson = describe_dp_sgd(values | {"sigma": 1, "sampling": "poisson"})
    if poisson.steps not in limits.CORRELATED_STEPS:
        raise InputError(
            f"`epochs` makes {poisson.steps:,} steps, and with correlated noise they must be "
            f"{limits.CORRELATED_STEPS}. Use fewer epochs or a larger batch."
        )
    target = read_target(values, meter_for(compose([poisson]), values))
    path = writable_path("out", values["out"]) if "out" in values else None

    found = list(_strategies(poisson, values, target))
    at_limit = [notes.LEAST_SIGMA] if any(strategy.at_limit for strategy in found) else []
    result = FtrlResult(
        rows=tuple(_row(strategy, target) for strategy in found),
        target=target.measure,
        target_value=target.value,
        delta=target.meter.delta,
        dataset_size=values["dataset_size"],
        batch_size=values["batch_size"],
        steps=poisson.steps,
        adjacency="zero-out",
        convention=CONVENTION,
        notes=(*at_limit, *notes.on_delta(target.meter.delta, values["dataset_size"])),
    )
    if path is not None:
        saved = {"convention": CONVENTION, "stage": result.best.stage}
        with keeping(result):
            write_text(path, json.dumps(saved, indent=1) + "\n", overwrite=True)
    return result


def _strategies(poisson: DpSgd, values: Values, target: Target) -> Iterator[Strategy]:
    steps, size, most_bands = poisson.steps, values["dataset_size"], values.get("max_bands")
    sampling, strategy = values.get("sampling"), values.get("strategy")
    yield fitted(poisson, target)
    if sampling != FIXED_ORDER and strategy != "blt":
        yield strategies.best_cyclic(steps, size, values["batch_size"], target, most_bands)
    # The loader may drop its last, short batch, and so start each epoch a step sooner.
    order = steps, poisson.whole_batches, poisson.passes
    yield fitted(replace(poisson, sampler=Shuffle()), target)
    if sampling != CYCLIC and strategy != "blt":
        yield fitted(replace(strategies.banded_stage(*order, most_bands), dataset_size=size), target)
    if sampling != CYCLIC and strategy != "banded":
        stage = strategies.blt_stage(*order, values.get("max_buffers", strategies.DEFAULT_BUFFERS))
        yield fitted(replace(stage, dataset_size=size), target)


def _row(strategy: Strategy, target: Target) -> StrategyRow:
    stage = strategy.stage
    name: Literal["dp-sgd", "banded", "blt"]
    if not isinstance(stage, DpFtrl):
        name, bands, memory = "dp-sgd", 1, 0
        sampling = FIXED_ORDER if stage.sampler == Shuffle() else stage.sampler.name
    elif isinstance(stage.column, Blt):
        name, bands, memory, sampling = "blt", None, len(stage.column.decays), stage.sampling
    else:
        name, bands, memory, sampling = "banded", len(stage.column), len(stage.column) - 1, stage.sampling
    return StrategyRow(
        strategy=name,
        sampling=sampling,
        bands=bands,
        memory=memory,
        sigma=stage.sigma,
        rmse=strategy.rmse,
        epsilon=target.meter.upper(compose([stage], "zero-out")),
        stage=keys_of(stage),
    )
