"""A first plan for a job's config. It points at the keys that it recognises, and guesses nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dpcalc.errors import InputError
from dpcalc.plans.configs.hydra_layers import Layer
from dpcalc.plans.configs.setting_roles import WHOLE_BATCH, Role, is_unrelated, role_of
from dpcalc.plans.configs.settings import Setting, settings_of, words
from dpcalc.plans.huggingface import BATCH
from dpcalc.plans.references import Reference, Resolver, place_of
from dpcalc.plans.values import UNSTATED, Unclear, as_number, as_truth, quoted
from dpcalc.plans.writing import Toml

_FLOWER = ("tool", "flwr")
_TO_STATE = Toml(quoted(UNSTATED))


@dataclass(frozen=True, kw_only=True)
class Draft:
    budget: dict[str, object]
    stage: dict[str, object]

    @property
    def unstated(self) -> list[str]:
        return [name for name, value in (self.budget | self.stage).items() if value is _TO_STATE]


def draft_of(config: Path, folder: Path, stage: Mapping[str, object], budget: Mapping[str, object]) -> Draft:
    """For a plan in `folder`. What `stage` and `budget` state takes the place of what the config says."""
    found = _Found(_root(config), folder)
    if any(setting.keys[:2] == _FLOWER for setting in found.settings):
        drafted = _federation(found)
    else:
        drafted = _training(found, stage.keys())
    if not any(isinstance(value, Toml) and value is not _TO_STATE for value in drafted.values()):
        raise InputError(
            f"{config} has no noise, batch or length with a plain value and a name that dpcalc knows. "
            "Write a plan without the config, and point its values at your keys."
        )
    limit = {} if budget.keys() & {"mu", "advantage"} else {"epsilon": _TO_STATE}
    return Draft(
        budget={**limit, "delta": _TO_STATE, **budget}, stage={"name": "training", **drafted, **stage}
    )


def _root(config: Path) -> Reference:
    resolver = Resolver(folder=Path())
    root = resolver.root({"file": config})
    is_primary = isinstance(root.value, dict) and isinstance(root.value.get("defaults"), list)
    if is_primary and config.suffix == ".yaml":
        return resolver.root({"hydra": config.parent, "config": config.name})
    return root


class _Found:
    """The settings of a config that a plan could read, by their roles."""

    def __init__(self, root: Reference, folder: Path) -> None:
        self.folder = folder
        layer = Layer(path=root.path, package=(), document=root.value, composition=root.composition)
        self.settings = [
            setting
            for setting in settings_of([layer]).values()
            if setting.keys and not any(map(is_unrelated, setting.names))
        ]
        self.by_role: dict[Role | None, list[Setting]] = defaultdict(list)
        for setting in self.settings:
            role = role_of(setting, beside_noise=len(setting.keys) == 1)
            # What is computed counts too: the check then names the cause.
            is_computed = isinstance(setting.value, Unclear) and not setting.value.in_code
            is_usable = (as_number(setting.value) or 0) > 0 or is_computed or role is Role.POISSON
            self.by_role[role if is_usable else None].append(setting)

    def one(self, *roles: Role) -> Setting | None:
        """The setting with one of the roles. Where there are two values, only the user knows which counts."""
        return _only(setting for role in roles for setting in self.by_role[role])

    def named(self, name: str) -> Setting | None:
        return _only(setting for setting in self.settings if setting.names[-1:] == [words(name)])

    def pointer(self, setting: Setting | None, more: str = "") -> Toml:
        return self.place(setting.written, more) if setting else _TO_STATE

    def place(self, reference: Reference, more: str = "") -> Toml:
        keys = ", ".join(f"{name} = {text}" for name, text in place_of(reference, self.folder).items())
        return Toml(f"{{ {keys}{more} }}")


def _only(settings: Iterable[Setting]) -> Setting | None:
    listed = list(settings)
    flags = [setting for setting in listed if str(setting.keys[-1]).startswith("-")]
    return (flags or listed)[0] if len({str(setting.value) for setting in flags or listed}) == 1 else None


def _training(found: _Found, stated: Iterable[str]) -> dict[str, object]:
    poisson = found.one(Role.POISSON)
    is_switch = poisson is not None and as_truth(poisson.value) is not None
    samplers = ', map = { true = "poisson", false = "shuffle" }'
    stage: dict[str, object] = {"sampling": found.pointer(poisson if is_switch else None, samplers)}
    has_batch, has_length = {"q", "batch_size"} & set(stated), {"epochs", "steps"} & set(stated)
    if found.by_role[Role.TARGET] and "sigma" not in stated:
        stage["target_epsilon"] = found.pointer(found.one(Role.TARGET))
        stage["target_delta"] = found.pointer(found.one(Role.TARGET_DELTA))
    else:
        stage["sigma"] = found.pointer(found.one(Role.NOISE))
    if "q" not in stated and (found.by_role[Role.BATCH] or not found.by_role[Role.RATE] or has_batch):
        records = found.one(Role.RECORDS)
        # A cap on the records, such as max_train_samples, can be above their number.
        is_size = (
            records is not None and "max" not in records.names[-1] and (as_number(records.value) or 0) > 1
        )
        stage["dataset_size"] = found.pointer(records if is_size else None)
    if (arguments := found.named(BATCH)) and not has_batch and not has_length:
        section = replace(arguments.written, keys=arguments.written.keys[:-1])
        devices = None if found.by_role[Role.NODES] else found.one(Role.DEVICES)
        return stage | {"huggingface": found.place(section), "devices": found.pointer(devices)}
    if not has_batch:
        is_rate = "dataset_size" not in stage
        stage |= {"q": found.pointer(found.one(Role.RATE))} if is_rate else {"batch_size": _batch(found)}
    if not has_length:
        stage |= _length(found, "epochs", "steps")
    return stage


def _length(found: _Found, epochs: str, steps: str) -> dict[str, object]:
    """Where a config has both, the draft reads the epochs, and the steps raise an alarm."""
    if found.by_role[Role.STEPS] and not found.by_role[Role.EPOCHS]:
        return {steps: found.pointer(found.one(Role.STEPS))}
    return {epochs: found.pointer(found.one(Role.EPOCHS))}


def _batch(found: _Found) -> Toml:
    if whole := _only(each for each in found.by_role[Role.BATCH] if each.names[-1] & WHOLE_BATCH):
        return found.pointer(whole)
    roles = [role for role in (Role.ACCUMULATION, Role.DEVICES, Role.NODES) if found.by_role[role]]
    factors = [found.one(role) for role in (Role.BATCH, *roles)]
    if None in factors:
        return _TO_STATE
    pointers = list(map(found.pointer, factors))
    return Toml("{ product = [\n  " + ",\n  ".join(pointers) + ",\n] }") if roles else pointers[0]


def _federation(found: _Found) -> dict[str, object]:
    stage: dict[str, object] = {
        "mechanism": "federated",
        "clients": found.pointer(found.named("num-supernodes")),
        "client_sizes": _TO_STATE,
        "rounds": found.pointer(found.one(Role.ROUNDS)),
        "sigma": found.pointer(found.one(Role.NOISE)),
    }
    # Only the wrappers that add noise at the server are told how many clients a round has.
    if drawn := found.one(Role.DRAWN_CLIENTS):
        return stage | {"level": "client", "clients_per_round": found.pointer(drawn)}
    local = {"sampling": _TO_STATE, "batch_size": _batch(found)}
    return stage | local | _length(found, "local_epochs", "local_steps")
