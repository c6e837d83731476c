"""From a user's options to the validated settings of a sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from dpcalc.calibration.federation_settings import FederationSettings, federation_settings
from dpcalc.calibration.trials import Clip
from dpcalc.errors import InputError
from dpcalc.options.calibration import (
    HUGGING_FACE,
    PRIVATE,
    Clipping,
    FederatedSweepOptions,
    Mechanism,
    Optimizer,
    Rule,
)
from dpcalc.options.option import Values, options_of
from dpcalc.runs import limits
from dpcalc.runs.dp_ftrl import CYCLIC, FIXED_ORDER


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What is empty or None has a default that depends on the rest."""

    model: str | Callable[[], object] | None = None
    lora: int | None = None
    backbone: str | None = None
    hidden: tuple[int, ...] = ()
    pca: int | None = None
    pca_sigma: float = 7.0
    mechanism: tuple[Mechanism, ...] = ("dp-sgd",)
    sampling: tuple[str, ...] = ()
    max_batch_size: int | None = None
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
    group_size: int = 1
    target_epochs: Fraction | None = None
    target_size: int | None = None
    class_weight: str | None = None
    metric: str | None = None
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
    def is_private(self) -> bool:
        """Whether any of the mechanisms has an epsilon."""
        return any(name in PRIVATE for name in self.mechanism)

    @property
    def protects_clients(self) -> bool:
        return self.federation is not None and self.federation.level == "client"

    def samplings_of(self, mechanism: Mechanism) -> tuple[str, ...]:
        """Those of `sampling` that suit it, or else its usual one."""
        correlated = mechanism == "dp-ftrl"
        suited = tuple(name for name in self.sampling if (name in (FIXED_ORDER, CYCLIC)) == correlated)
        return suited or (FIXED_ORDER if correlated else "poisson",)

    @property
    def samplings(self) -> tuple[str, ...]:
        """All that are tried."""
        return tuple(dict.fromkeys(name for each in self.mechanism for name in self.samplings_of(each)))

    @property
    def fine_tunes(self) -> bool:
        return isinstance(self.model, str) and self.model.startswith(HUGGING_FACE)

    @property
    def rate_factor(self) -> float:
        """Pretrained weights take smaller steps than new ones, which adapters are."""
        return 1 / 16 if self.fine_tunes and not self.lora else 1

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def rule(self) -> Rule:
        return self.select or ("tolerance" if self.epsilon is None else "budget")


def describe_sweep(values: Values) -> Settings:
    """The settings that the options state, apart from those of the data. Here they are checked together."""
    values = {name: value for name, value in values.items() if value is not False}
    federated = options_of(FederatedSweepOptions)
    own = {name: value for name, value in values.items() if name not in federated}
    if own.pop("federated", False):
        own["federation"] = federation_settings(values)
    if "ray_address" in values:
        own.setdefault("engine", "ray")
    settings = Settings(**own)
    if settings.fine_tunes and not {"optimizer", "momentum"} & set(values):
        settings = replace(settings, optimizer="adam")
    _check_together(settings, set(values))
    return settings


def _check_together(settings: Settings, given: set[str]) -> None:
    """Refuse an option that would have no effect, since its user expects one."""
    _check_sampling(settings)
    private = settings.is_private
    needs = [
        ("hidden", settings.model in (None, "mlp"), "`model` mlp"),
        ("lora", settings.fine_tunes, "a `model` hf:NAME"),
        ("backbone", not settings.fine_tunes, "a `model` of its features, such as logistic or mlp"),
        ("pca_sigma", settings.pca is not None, "`pca`"),
        ("noise_layers", "hidden" in settings.mechanism, "`mechanism` hidden"),
        ("momentum", settings.optimizer == "sgd" or not settings.momentum, "`optimizer` sgd"),
        ("decay_epochs", "lr_decay" in given, "`lr_decay`"),
        ("until_spent", "epsilon" in given, "`epsilon`"),
        ("until_spent", settings.mechanism == ("dp-sgd",), "`mechanism` dp-sgd alone"),
        ("until_spent", len(settings.samplings) == 1, "one `sampling`"),
        ("max_batch_size", "truncated" in settings.sampling, "`sampling` truncated"),
        ("max_batch_size", "batch_size" in given, "`batch_size`"),
        ("epsilon", private, "`mechanism` dp-sgd or dp-ftrl, which have a guarantee"),
        ("write_plan", private, "`mechanism` dp-sgd or dp-ftrl, which have a guarantee"),
        ("force", "write_plan" in given, "`write_plan`"),
        ("ray_address", settings.engine == "ray", "`engine` ray"),
        ("jobs", not settings.ray_address, "a run on this machine, without `ray_address`"),
        *((name, "federated" in given, "`federated`") for name in options_of(FederatedSweepOptions)),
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


def _check_sampling(settings: Settings) -> None:
    for name in settings.sampling:
        if name in settings.samplings:
            continue
        if name in (FIXED_ORDER, CYCLIC):
            raise InputError(f"`sampling` {name} needs `mechanism` dp-ftrl. For dp-sgd, choose shuffle.")
        raise InputError(
            f"`mechanism` dp-ftrl has no analysis with `sampling` {name}, which can read a record in "
            f"neighbouring steps. Choose {FIXED_ORDER} or {CYCLIC}."
        )
    if settings.federation and settings.samplings != ("poisson",):
        raise InputError(
            "`federated` trials draw Poisson batches. Leave out `sampling`, and `mechanism` dp-ftrl."
        )
    if CYCLIC in settings.sampling and settings.epsilon is None:
        raise InputError(f"`sampling` {CYCLIC} needs `epsilon`, since the best noise depends on the budget.")
