"""From a user's options to the validated settings of a sweep."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, get_args

from dpcalc.calibration import federation_settings as federated
from dpcalc.calibration.federation_settings import FederatedOptions, FederationSettings
from dpcalc.calibration.trials import Clip, Clipping, Mechanism, Optimizer
from dpcalc.errors import InputError
from dpcalc.files import path_of
from dpcalc.runs import limits
from dpcalc.runs.limits import Limit
from dpcalc.runs.parsing import Number, Numbers, choice, numbers, shown

Rule = Literal["budget", "tolerance", "max-snr"]

MECHANISMS: tuple[Mechanism, ...] = get_args(Mechanism)
CLIPPINGS: tuple[Clipping, ...] = get_args(Clipping)
OPTIMIZERS: tuple[Optimizer, ...] = get_args(Optimizer)
RULES: tuple[Rule, ...] = get_args(Rule)

_NOISE = Limit(least=0, most=1e6)
_POSITIVE = Limit(least=1e-30, most=1e30)
_SHARE = Limit(least=0, most=1, advice="Write five percent as 0.05 or 5%.")
_SEVERAL = Limit(least=1, most=1000)
_WIDTH = Limit(least=1, most=100_000)


class SweepOptions(FederatedOptions, total=False):
    """Keywords of `calibrate`, besides those of the data. None means not given."""

    model: str | Callable[[], object] | None
    hidden: Numbers | None
    pca: Number | None
    pca_sigma: Number | None
    mechanism: str | Iterable[str] | None
    sigmas: Numbers | None
    clip: Numbers | None
    clipping: str | None
    noise_layers: Number | None
    epochs: Number | None
    steps: Number | None
    until_spent: bool | None
    batch_size: Numbers | None
    lr: Numbers | None
    lr_decay: Number | None
    decay_epochs: Number | None
    optimizer: str | None
    momentum: Number | None
    epsilon: Number | None
    delta: Number | None
    target_epochs: Number | None
    target_size: Number | None
    select: str | None
    max_drop: Number | None
    seeds: Number | None
    seed: Number | None
    device: str | None
    jobs: Number | None
    out: str | os.PathLike[str] | None
    feature_image: str | os.PathLike[str] | None
    write_plan: str | os.PathLike[str] | None
    force: bool | None
    federated: bool | None
    engine: str | None
    ray_address: str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`SweepOptions`, validated. What is empty or None has a default that depends on the rest."""

    model: str | Callable[[], object] | None = None
    hidden: tuple[int, ...] = ()
    pca: int | None = None
    pca_sigma: float = 7.0
    mechanism: tuple[Mechanism, ...] = ("dp-sgd",)
    sigmas: tuple[float, ...] = ()
    clip: tuple[Clip, ...] = (1.0,)
    clipping: Clipping = "flat"
    noise_layers: int | None = None
    epochs: Fraction | None = None
    steps: int | None = None
    until_spent: bool = False
    batch_size: tuple[int, ...] = ()
    lr: tuple[float, ...] = ()
    lr_decay: float = 1.0
    decay_epochs: Fraction | None = None
    optimizer: Optimizer = "sgd"
    momentum: float = 0.0
    epsilon: float | None = None
    delta: float | None = None
    target_epochs: Fraction | None = None
    target_size: int | None = None
    select: Rule | None = None
    max_drop: float | None = None
    seeds: int = 1
    seed: int = 0
    device: str = "auto"
    jobs: int | None = None
    out: Path | None = None
    feature_image: Path | None = None
    write_plan: Path | None = None
    force: bool = False
    federation: FederationSettings | None = None
    engine: str = "local"
    ray_address: str | None = None

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def rule(self) -> Rule:
        return self.select or ("tolerance" if self.epsilon is None else "budget")


def describe_sweep(given: Mapping[str, object]) -> Settings:
    """Validate the `SweepOptions` that have a value.

    >>> describe_sweep({"sigmas": "2,0.5", "clip": [1, "auto"]}).clip
    (1.0, 'auto')
    """
    values = {name: _READERS[name](name, value) for name, value in given.items()}
    values = {name: value for name, value in values.items() if value is not False}
    named = set(values)
    if values.pop("federated", False):
        values["federation"] = federated.federation_settings(values)
    if "ray_address" in values:
        values.setdefault("engine", "ray")
    own = {name: value for name, value in values.items() if name not in FederatedOptions.__annotations__}
    settings = Settings(**own)  # type: ignore[arg-type]
    _check_together(settings, named)
    return settings


def _distinct(each: Callable[[str, object], object]) -> Callable[[str, object], object]:
    return lambda name, value: tuple(dict.fromkeys(numbers(name, value, each)))


def _model(name: str, value: object) -> object:
    if isinstance(value, str):
        return value.strip() if ":" in value else value.strip().lower().replace("_", "-")
    if not callable(value):
        raise InputError(f"`{name}` must be a name, or a function that returns a model, not {shown(value)}.")
    return value


def _or_auto(read: Callable[[str, object], object], auto: object) -> Callable[[str, object], object]:
    return lambda name, value: auto if str(value).strip().lower() == "auto" else read(name, value)


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False, not {shown(value)}.")
    return value


def _address(name: str, value: object) -> str:
    found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", str(value).strip())
    if not found or not 0 < int(found[1]) < 65536:
        raise InputError(f"`{name}` must be the head node's HOST:PORT, as 10.0.0.1:6379, not {shown(value)}.")
    return found[0]


_READERS: dict[str, Callable[[str, object], object]] = {
    "model": _model,
    "hidden": lambda name, value: numbers(name, value, _WIDTH.count),
    "pca": _WIDTH.count,
    "pca_sigma": limits.SIGMA.number,
    "mechanism": _distinct(lambda name, value: choice(name, value, MECHANISMS)),
    "sigmas": _distinct(_NOISE.number),
    "clip": _distinct(_or_auto(_POSITIVE.number, "auto")),
    "clipping": lambda name, value: choice(name, value, CLIPPINGS),
    "noise_layers": _SEVERAL.count,
    "epochs": limits.EPOCHS.fraction,
    "steps": limits.STEPS.count,
    "batch_size": _distinct(limits.RECORDS.count),
    "lr": _distinct(_POSITIVE.number),
    "lr_decay": _SHARE.number,
    "decay_epochs": limits.EPOCHS.fraction,
    "optimizer": lambda name, value: choice(name, value, OPTIMIZERS),
    "momentum": Limit(least=0, most=1, below=True).number,
    "epsilon": Limit(least=0, most=1e20, above=True).number,
    "delta": limits.DELTA.number,
    "target_epochs": limits.EPOCHS.fraction,
    "target_size": limits.RECORDS.count,
    "select": lambda name, value: choice(name, value, RULES),
    "max_drop": _SHARE.number,
    "seeds": Limit(least=1, most=1000, advice="It is a count; `seed` is the first.").count,
    "seed": Limit(least=0, most=1e15).count,
    "device": lambda _, value: str(value).strip().lower(),
    "jobs": _or_auto(_SEVERAL.count, None),
    **dict.fromkeys(("out", "feature_image", "write_plan"), path_of),
    **dict.fromkeys(("until_spent", "force", "federated", "per_client"), _switch),
    "engine": lambda name, value: choice(name, value, ("local", "ray")),
    "ray_address": _address,
    **federated.READERS,
}


def _check_together(settings: Settings, given: set[str]) -> None:
    """Refuse an option that would have no effect, since its user expects one."""
    private = "dp-sgd" in settings.mechanism
    needs = [
        ("hidden", settings.model in (None, "mlp"), "`model` mlp"),
        ("pca_sigma", settings.pca is not None, "`pca`"),
        ("noise_layers", "hidden" in settings.mechanism, "`mechanism` hidden"),
        ("momentum", settings.optimizer == "sgd" or not settings.momentum, "`optimizer` sgd"),
        ("decay_epochs", "lr_decay" in given, "`lr_decay`"),
        ("until_spent", "epsilon" in given, "`epsilon`"),
        ("until_spent", settings.mechanism == ("dp-sgd",), "`mechanism` dp-sgd alone"),
        ("epsilon", private, "`mechanism` dp-sgd, the only one with a guarantee"),
        ("write_plan", private, "`mechanism` dp-sgd, the only one with a guarantee"),
        ("force", "write_plan" in given, "`write_plan`"),
        ("ray_address", settings.engine == "ray", "`engine` ray"),
        ("jobs", not settings.ray_address, "a run on this machine, without `ray_address`"),
        *((name, "federated" in given, "`federated`") for name in FederatedOptions.__annotations__),
    ]
    for name, met, needed in needs:
        if name in given and not met:
            raise InputError(f"`{name}` needs {needed}. Set that, or leave `{name}` out.")
    for first, second in (
        ("epochs", "steps"),
        ("until_spent", "target_epochs"),
        ("until_spent", "target_size"),
    ):
        if {first, second} <= given:
            raise InputError(f"`{first}` and `{second}` both set the length of the job. Give one of them.")
    if settings.select == "budget" and settings.epsilon is None:
        raise InputError("`select` budget needs `epsilon`. Give the budget, or choose another rule.")
    if settings.pca and str(settings.model).startswith("cnn"):
        raise InputError(f"`pca` flattens the examples, which `model` {settings.model} cannot take. Use mlp.")
    if private:
        for sigma in settings.sigmas:
            limits.SIGMA.number("sigmas", sigma)
    if settings.sigmas == (0,) and settings.epsilon is None:
        raise InputError("`sigmas` has only 0, the baseline that every sweep has. Add a level of noise.")
