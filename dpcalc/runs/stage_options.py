"""A stage as its user writes it, in Python or in a plan file: the keys, and their validation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.describe import Description, describe
from dpcalc.runs.limits import Limit
from dpcalc.runs.options import ALIASES, RUN_OPTIONS, given
from dpcalc.runs.parsing import choice, closest, either, shown
from dpcalc.runs.sampling import SAMPLINGS
from dpcalc.runs.stages import Adjacency, DpSgd, EpsilonDelta, Gaussian, Laplace, Stage, Zcdp

Mechanism = Literal["dp-sgd", "gaussian", "laplace", "epsilon-delta", "zcdp"]
DEFAULT_MECHANISM: Mechanism = "dp-sgd"


@dataclass(frozen=True, kw_only=True)
class Key:
    """One key of a stage: a number inside `limit`, one of `choices`, or else any text."""

    name: str
    meaning: str
    limit: Limit | None = None
    whole: bool = False
    choices: tuple[str, ...] = ()
    required: bool = False
    """Whether the stage needs it, under this name or an alias, whatever its other keys."""

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(alias for alias, name in ALIASES.items() if name == self.name)


def _needed(name: str, limit: Limit, meaning: str) -> Key:
    return Key(name=name, meaning=meaning, limit=limit, required=True)


def _count(name: str, limit: Limit, meaning: str) -> Key:
    return Key(name=name, meaning=meaning, limit=limit, whole=True)


MECHANISM_KEYS: dict[Mechanism, tuple[Key, ...]] = {
    "dp-sgd": (
        _needed("sigma", limits.SIGMA, "The noise's standard deviation divided by the clip norm."),
        Key(name="q", limit=limits.Q, meaning="The sampling rate: the batch size over the data set's size."),
        _count("dataset_size", limits.RECORDS, "The number of training records."),
        _count("batch_size", limits.RECORDS, "The logical batch, after accumulation and over all devices."),
        Key(
            name="epochs", limit=limits.EPOCHS, meaning="The length of the training, in passes over the data."
        ),
        _count("steps", limits.STEPS, "The length of the training, in noisy updates."),
        Key(name="sampling", choices=SAMPLINGS, meaning="How the loader draws batches."),
        _count("max_batch_size", limits.RECORDS, "The size at which truncated sampling cuts a batch."),
    ),
    "gaussian": (
        _needed(
            "sigma", limits.RELEASE_SIGMA, "The noise's standard deviation divided by the L2 sensitivity."
        ),
    ),
    "laplace": (_needed("scale", limits.SCALE, "The noise's scale divided by the L1 sensitivity."),),
    "epsilon-delta": (
        _needed("epsilon", limits.STATED_EPSILON, "The epsilon that the release is known to meet."),
        _needed("delta", limits.STATED_DELTA, "The delta that the release is known to meet, or 0."),
    ),
    "zcdp": (_needed("rho", limits.RHO, "The rho of the zCDP that the release is known to meet."),),
}
MECHANISMS = tuple(MECHANISM_KEYS)

COMMON_KEYS = (
    Key(name="name", meaning="What reports and messages call the stage."),
    Key(name="mechanism", choices=MECHANISMS, meaning="What the stage does with the data."),
    _count("repeat", limits.REPEAT, "How many times the stage runs, as in a hyperparameter grid."),
)

KEY_NAMES: dict[Mechanism, frozenset[str]] = {
    mechanism: frozenset(name for key in (*COMMON_KEYS, *keys) for name in (key.name, *key.aliases))
    for mechanism, keys in MECHANISM_KEYS.items()
}
"""Every name that a stage of each mechanism may use."""

_RELEASES: dict[Mechanism, Callable[..., Stage]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "epsilon-delta": EpsilonDelta,
    "zcdp": Zcdp,
}


@dataclass(frozen=True, kw_only=True)
class DescribedStage:
    """A valid stage, with what its user said of it."""

    stage: Stage
    """The record that is accounted."""
    mechanism: Mechanism = DEFAULT_MECHANISM
    name: str | None = None
    training: Description | None = None
    """A DP-SGD stage's rate and length as they were given. Its adjacency, group and delta mean nothing."""
    adjacencies: tuple[Adjacency, ...] | None = None
    """For a stage made from an event: those under which it is defined, the usual one first."""
    attained: bool = True
    """False where `stage` only dominates what was run, so that an attack on it proves nothing."""

    @property
    def total_steps(self) -> int:
        """With repeats. A release is one step."""
        return self.stage.repeat * (self.stage.steps if isinstance(self.stage, DpSgd) else 1)

    def with_training(self, training: Description) -> "DescribedStage":
        """The same stage, with other DP-SGD settings."""
        return replace(self, training=training, stage=replace(training.stage, repeat=self.stage.repeat))

    def with_sigma(self, sigma: float) -> "DescribedStage":
        """The same DP-SGD stage or Gaussian release, with other noise."""
        if self.training is not None:
            return self.with_training(replace(self.training, sigma=sigma))
        assert isinstance(self.stage, Gaussian)
        return replace(self, stage=replace(self.stage, sigma=sigma))


def describe_stage(options: Mapping[str, object]) -> DescribedStage:
    """Validate one stage. A message does not say which stage it is about; `stage_label` does.

    >>> describe_stage({"name": "pca", "mechanism": "gaussian", "sigma": 7}).stage
    Gaussian(sigma=7.0, repeat=1)
    >>> describe_stage({"q": 0.01, "sigma": 4, "epochs": 100, "repeat": 3}).total_steps
    30000
    """
    mechanism = mechanism_of(options)
    known = KEY_NAMES[mechanism]
    for key in options:
        if key not in known:
            raise InputError(_unknown(key, mechanism))
    values = given(options, known)
    values.pop("mechanism", None)
    name = values.pop("name", None)
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InputError(f"`name` must be text that is not empty, not {shown(name)}.")
    repeat = limits.REPEAT.count("repeat", values.pop("repeat")) if "repeat" in values else 1
    if mechanism == "dp-sgd":
        training = describe(values)
        stage = training.stage if repeat == 1 else replace(training.stage, repeat=repeat)
        return DescribedStage(stage=stage, name=name, training=training)
    numbers = {key.name: _required_number(key, values) for key in MECHANISM_KEYS[mechanism]}
    return DescribedStage(
        stage=_RELEASES[mechanism](**numbers, repeat=repeat), mechanism=mechanism, name=name
    )


def mechanism_of(options: Mapping[str, object]) -> Mechanism:
    """The mechanism that a stage names, or the default."""
    named = options.get("mechanism")
    return DEFAULT_MECHANISM if named is None else choice("mechanism", named, MECHANISMS)


def stage_label(index: int, name: object) -> str:
    """What a message calls the stage at `index`, which counts from 0.

    >>> stage_label(0, None), stage_label(1, "pca")
    ('Stage 1', "Stage 'pca'")
    """
    return f"Stage {shown(name) if isinstance(name, str) and name.strip() else index + 1}"


def _required_number(key: Key, values: Mapping[str, object]) -> float:
    assert key.limit is not None
    if key.name not in values:
        raise InputError(f"Give `{key.name}`: {key.meaning[0].lower()}{key.meaning[1:]}")
    return key.limit.number(key.name, values[key.name])


def _unknown(key: object, mechanism: Mechanism) -> str:
    known = KEY_NAMES[mechanism]
    owners = [other for other in MECHANISMS if key in KEY_NAMES[other]]
    if key in RUN_OPTIONS and (key == "delta" or not owners):
        return f"`{key}` is given once, for all stages together. Take it out of the stage."
    if owners:
        return (
            f"`{key}` is a key of `mechanism` {either(owners)}, and this stage is {mechanism}. "
            "Set `mechanism`, or take the key out."
        )
    if close := closest(str(key), known):
        return f"There is no key {shown(key)}. Did you mean `{close}`?"
    return f"There is no key {shown(key)}. The keys of a {mechanism} stage are {', '.join(sorted(known))}."
