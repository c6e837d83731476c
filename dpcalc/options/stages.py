"""A stage as its user writes it, in Python or in a plan: its keys, and how they become a `Stage`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, NamedTuple, TypeVar

from dpcalc.errors import InputError
from dpcalc.options.correlated import CorrelatedTraining
from dpcalc.options.kinds import SWITCH, TEXT, Flag, NoiseLevel, Number, Real, Word
from dpcalc.options.option import Alias, Group, Option, Values, main_names, read, require_known
from dpcalc.options.run import Accounting, Repeat, Training, Tuned
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import DpFtrl, describe_dp_ftrl
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.parsing import choice, either
from dpcalc.runs.releases import EpsilonDelta, Gaussian, Laplace, Zcdp
from dpcalc.runs.stages import Stage
from dpcalc.runs.tuning import describe_tuning

_Stage = TypeVar("_Stage", bound=Stage)

NO_SAMPLING = (
    "Give `sampling`, as dpcalc never guesses how batches are drawn where a budget depends on it: poisson if "
    "each record joins each batch independently, as with Opacus's loader, or shuffle if the loader shuffles."
)


_needed = partial(Option, required=True)


class StageKeys(Repeat, Tuned, total=False):
    """What any stage can have."""

    name: Annotated[Word, Option(TEXT, "What reports and messages call the stage.")]
    mechanism: Annotated[Word, Option(TEXT, "What the stage does with the data.")]
    stand_in: Annotated[Flag, Option(SWITCH, "Its numbers only bound what ran, so it gets no lower bound.")]


class DpSgdKeys(StageKeys, Training):
    pass


class _DpFtrlKeys(StageKeys, CorrelatedTraining):
    pass


class _ReleaseKeys(StageKeys, total=False):
    covers_unit: Annotated[
        Flag,
        Option(SWITCH, "Its numbers already refer to the run's group size and adjacency, not to one record."),
    ]


class _GaussianKeys(_ReleaseKeys, total=False):
    sigma: Annotated[
        Number,
        _needed(
            NoiseLevel(limits.RELEASE_SIGMA), "The noise's standard deviation divided by the L2 sensitivity."
        ),
    ]
    noise_multiplier: Annotated[Number, Alias("sigma")]


class _LaplaceKeys(_ReleaseKeys, total=False):
    scale: Annotated[
        Number, _needed(NoiseLevel(limits.SCALE), "The noise's scale divided by the L1 sensitivity.")
    ]


class _EpsilonDeltaKeys(_ReleaseKeys, total=False):
    epsilon: Annotated[
        Number, _needed(Real(limits.STATED_EPSILON), "The epsilon that the release is known to meet.")
    ]
    delta: Annotated[
        Number, _needed(Real(limits.STATED_DELTA), "The delta that the release is known to meet, or 0.")
    ]


class _ZcdpKeys(_ReleaseKeys, total=False):
    rho: Annotated[
        Number, _needed(Real(limits.RHO), "The rho of the zCDP that the release is known to meet.")
    ]


class Mechanism(NamedTuple):
    keys: Group
    describe: Callable[[Values], Stage]
    """From the values of its own keys to the stage."""


MECHANISMS = {
    DpSgd.mechanism: Mechanism(DpSgdKeys, describe_dp_sgd),
    DpFtrl.mechanism: Mechanism(_DpFtrlKeys, describe_dp_ftrl),
    Gaussian.mechanism: Mechanism(_GaussianKeys, lambda values: Gaussian(**values)),
    Laplace.mechanism: Mechanism(_LaplaceKeys, lambda values: Laplace(**values)),
    EpsilonDelta.mechanism: Mechanism(_EpsilonDeltaKeys, lambda values: EpsilonDelta(**values)),
    Zcdp.mechanism: Mechanism(_ZcdpKeys, lambda values: Zcdp(**values)),
}


def read_stage(keys: Mapping[str, object], *, gate: bool = False) -> Stage:
    """Validate one stage. With `gate`, a budget depends on it. A message does not say which stage it is.

    >>> read_stage({"q": 0.01, "sigma": 4, "epochs": 100, "repeat": 3}).total_steps
    30000
    """
    name = mechanism_of(keys)
    require_keys_of(name, keys)
    values = read(MECHANISMS[name].keys, keys, gate=gate)
    if gate:
        require_stated(values)
    return describe(MECHANISMS[name].describe, values)


def describe(describe_own: Callable[[Values], _Stage], values: Values) -> _Stage:
    """The stage that `describe_own` makes of its own keys, with those that any stage can have."""
    shared = {name: value for name, value in values.items() if name in StageKeys.__annotations__}
    stage = describe_own({name: value for name, value in values.items() if name not in shared})
    shared["tuning"] = describe_tuning(shared)
    shared = {name: shared[name] for name in ("name", "repeat", "stand_in", "tuning") if shared.get(name)}
    return replace(stage, **shared) if shared else stage


def keys_of(stage: Stage) -> dict[str, object]:
    """The keys that `read_stage` reads back as the same stage."""
    keys = {"name": stage.name, "mechanism": stage.mechanism, **stage.keys()}
    keys |= {"repeat": stage.repeat if stage.repeat > 1 else None, "stand_in": stage.stand_in or None}
    keys |= stage.tuning.keys() if stage.tuning else {}
    return {key: value for key, value in keys.items() if value is not None}


def mechanism_of(keys: Mapping[str, object], known: Mapping[str, Mechanism] = MECHANISMS) -> str:
    """The mechanism that a stage names, or the default."""
    named = keys.get("mechanism")
    return DpSgd.mechanism if named is None else choice("mechanism", named, known)


def require_keys_of(
    mechanism: str,
    keys: Mapping[str, object],
    known: Mapping[str, Mechanism] = MECHANISMS,
    also: Collection[str] = (),
) -> None:
    """Refuse a key that the mechanism does not have, and say where it belongs.

    It may also be a slip for one of the names in `also`.
    """
    own = main_names(known[mechanism].keys)
    for key in keys:
        if key in own:
            continue
        owners = [name for name, other in known.items() if key in main_names(other.keys)]
        if key in Accounting.__annotations__:
            raise InputError(
                f"`{key}` is given once, for all stages together. Put it beside `stages`, or under [budget]."
            )
        if owners:
            raise InputError(
                f"`{key}` is a key of `mechanism` {either(owners)}, and this stage is {mechanism}. "
                "Set `mechanism`, or take the key out."
            )
        require_known([key], [*own, *also])


def require_stated(values: Mapping[str, object]) -> None:
    """A gate never guesses: refuse a stage that leaves out an option whose default could understate it."""
    if values.get("level") == "client":
        if not values.keys() & {"client_sizes", "weights"}:
            raise InputError("Give `client_sizes`, as FedAvg weights clients by size, or `weights` equal.")
    elif "batch_size" in values and "sampling" not in values:
        # A sampling rate says how batches are drawn. Most loaders with a batch size shuffle.
        raise InputError(NO_SAMPLING)
    elif "rounds" in values and not values.keys() & {"local_epochs", "local_steps"}:
        raise InputError("Give `local_epochs` or `local_steps`: how long a client trains in one round.")
