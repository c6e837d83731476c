"""Whether a setting, given its role, contradicts what a stage of the plan says."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from dpcalc.plans.configs.setting_roles import (
    DEVIATION,
    PRIVACY,
    WHOLE_BATCH,
    Role,
    is_about_privacy,
    says_no_privacy,
)
from dpcalc.plans.configs.settings import Setting, Words, words
from dpcalc.plans.plan import StageTable
from dpcalc.plans.values import as_number, as_truth, is_off, is_open
from dpcalc.runs.describe_federation import OTHER_STRATEGIES
from dpcalc.runs.dp_ftrl import DpFtrl
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.samplers import SAMPLERS, Poisson, Shuffle
from dpcalc.runs.stages import Stage

Roles = Sequence[tuple[Setting, Role]]

_SWITCHED_OFF = "which can switch privacy off"
_WAYS_TO_DRAW = words(" ".join(["shuffled shuffling sequential weighted non no without", *SAMPLERS])) - {"in"}
_NO_OTHER_WAY = words("uniform default ddim ddpm edm")
"""Opacus calls its Poisson sampler uniform, and a diffusion model's samplers draw no batches."""
_ALSO_CALLED = {"truncated": "poisson", "cyclic": "poisson", "fixed-order": "sequential"}
_INSTEAD_OF_POISSON = ("balls-in-bins", "fixed-order")
"""A job that draws these must switch Opacus's own sampler off. Under `fixed` that is a common mistake."""
_MULTIPLIERS = (Role.ACCUMULATION, Role.DEVICES, Role.NODES)
_LENGTHS = {Role.STEPS: ("steps", "local_steps"), Role.EPOCHS: ("epochs", "local_epochs")}
_LEAST_TARGET = 1e-3
"""A smaller epsilon is an optimiser's."""


def conflicts(table: StageTable, roles: Roles) -> Iterator[tuple[Setting, str]]:
    """The settings that could make the job cost more than the stage, each with a clause that says how."""
    stage = table.stage
    if isinstance(stage, Federation):
        training, sigma = stage.training(stage.clients[0]), min(client.sigma for client in stage.clients)
    elif isinstance(stage, DpSgd):
        training, sigma = stage, stage.sigma
    elif isinstance(stage, DpFtrl):
        training, sigma = _loop_of(stage), stage.sigma
    else:  # A history or a release plans no training.
        training, sigma = None, 0
    for setting, role in roles:
        reason = _switched_off(setting, role) or _other_sampler(setting, role, stage)
        if training and not reason:
            reason = (
                _other_target(setting, role, table.target)
                or _other_noise(setting, role, sigma)
                or _larger_clip_norm(setting, role, roles, sigma)
                or _other_length(setting, role, table, training)
                or _other_size(setting, role, stage, training)
                or _lower_rate(setting, role, table, training)
                or _other_clipping(setting, role, stage)
            )
        reason = reason or _other_rate(setting, role, stage) or _other_server(setting, role, stage)
        if reason:
            yield setting, reason
    if training and stage.level == "record" and not _pays_by_epoch_alone(stage, training):
        yield from _larger_batch(table, roles, training)
        if isinstance(stage, DpSgd) and not stage.dataset_size:
            yield from _batch_beside_rate(table, roles, stage)
    elif table.devices:
        yield from _more_devices(table.devices, roles)


def _loop_of(stage: DpFtrl) -> DpSgd:
    """DP-SGD with the same batches and length, which is all that a config is compared with."""
    if stage.batch_size and stage.dataset_size:
        rate = Fraction(stage.batch_size, stage.dataset_size)
        return DpSgd(rate=rate, sigma=stage.sigma, steps=stage.steps, dataset_size=stage.dataset_size)
    rate = Fraction(stage.turns, stage.steps)
    return DpSgd(
        rate=rate, sigma=stage.sigma, steps=stage.steps, stated_epochs=stage.turns, sampler=Shuffle()
    )


def _is_unknown(value: object) -> bool:
    """Whether it is left to the job, or is a list that the job may sweep."""
    return is_open(value) or (isinstance(value, list) and bool(value))


def _switched_off(setting: Setting, role: Role) -> str | None:
    value = setting.value
    names_no_privacy = isinstance(value, str) and says_no_privacy(words(value[:30]))
    if role is Role.PRIVACY_ON:
        is_swept = isinstance(value, list) and any(map(is_off, value))
        return _SWITCHED_OFF if is_off(value) or is_open(value) or is_swept or names_no_privacy else None
    if role is Role.PRIVACY_OFF:
        return None if is_off(value) else _SWITCHED_OFF
    return _SWITCHED_OFF if role is Role.MODE and names_no_privacy else None


def _other_sampler(setting: Setting, role: Role, stage: Stage) -> str | None:
    if role is Role.BY_LENGTH and stage.level == "record" and not is_off(setting.value):
        return "so one record's length can move others between batches, which no sampler's bound covers"
    if role not in (Role.POISSON, Role.SAMPLER) or stage.level != "record":
        return None
    named = words(setting.value[:200]) if isinstance(setting.value, str) else Words()
    is_name = bool(named) and not is_off(setting.value) and as_truth(setting.value) is None
    # Every way to draw batches but shuffling is a claim, so a new one needs no line here.
    parts = [stage.training(stage.clients[0])] if isinstance(stage, Federation) else stage.parts(1)
    for sampling in {part.keys().get("sampling") for part in parts} - {None, Shuffle.name}:
        own = words(f"{sampling} {_ALSO_CALLED.get(str(sampling), '')}")
        if role is Role.POISSON:
            differs = is_off(setting.value) and sampling not in _INSTEAD_OF_POISSON
        else:
            differs = is_name and bool(named & _WAYS_TO_DRAW - own or not named & (own | _NO_OTHER_WAY))
        if differs or _is_unknown(setting.value):
            return f"while the plan counts on {'Poisson' if sampling == Poisson.name else sampling} sampling"
    return None


def _pays_by_epoch_alone(stage: Stage, training: DpSgd) -> bool:
    """Whether the stage costs the same at any batch size."""
    local = stage.local if isinstance(stage, Federation) else None
    return training.sampler == Shuffle() and bool(local.epochs if local else training.stated_epochs)


def _other_size(setting: Setting, role: Role, stage: Stage, training: DpSgd) -> str | None:
    values = setting.value if isinstance(setting.value, list) else [setting.value]
    numbers = [number for number in map(as_number, values) if number is not None and number > 0]
    local = stage.local if isinstance(stage, Federation) else None
    if stage.level == "record" and _pays_by_epoch_alone(stage, training):
        return None
    # In a federation, a plain `sample_rate` is the clients' unless it stands with the privacy settings.
    is_rate = role is Role.RATE and (not local or any(name & PRIVACY for name in setting.names))
    is_rate |= role is Role.CLIENT_RATE and stage.level == "client"
    # Audio has a sample rate too, far above 1.
    if is_rate and any(training.q < number <= 1 for number in numbers):
        return "which can be a higher sampling rate than the plan's"
    if stage.level != "record" or not training.dataset_size:
        return None
    batch = local.batch_size if local else math.ceil(training.rate * training.dataset_size)
    if role is Role.BATCH and (is_open(setting.value) or any(number > batch for number in numbers)):
        return "which can be a larger batch than the plan's"
    if role is Role.RECORDS and not local and any(1 < number < training.dataset_size for number in numbers):
        return "so the job may sample from fewer records than the plan's"
    return None


def _lower_rate(setting: Setting, role: Role, table: StageTable, training: DpSgd) -> str | None:
    """A target gets less noise at a lower rate, which only Poisson sampling makes up for."""
    if not table.target or training.sampler == Poisson() or not training.dataset_size:
        return None
    number = as_number(setting.value) or 0
    batch = table.target.get("target_batch_size") or training.rate * training.dataset_size
    is_smaller = role is Role.BATCH and "batch_size" not in table.references and 0 < number < batch
    if is_smaller or (role is Role.RECORDS and number > training.dataset_size):
        return "so the job may choose less noise for its target than the plan counts"
    return None


def _other_rate(setting: Setting, role: Role, stage: Stage) -> str | None:
    if role is not Role.DROP_LAST or is_off(setting.value) or stage.level != "record":
        return None
    trainings = map(stage.training, stage.clients) if isinstance(stage, Federation) else [stage]
    if any(
        isinstance(each, DpSgd) and each.sampler == Poisson() and each.rate.numerator > 1
        for each in trainings
    ):
        return "so Opacus samples at a higher rate than the plan's, unless the stage says `drop_last`"
    return None


def _other_server(setting: Setting, role: Role, stage: Stage) -> str | None:
    name = "".join(filter(str.isalpha, str(setting.value)[:100].rpartition(".")[2])).lower()
    if role is Role.STRATEGY and stage.level == "client" and name in OTHER_STRATEGIES:
        return "and the server's noise hides a client only around FedAvg"
    if role is Role.DRAWN_CLIENTS and isinstance(stage, Federation) and stage.level == "client":
        is_more = _is_unknown(setting.value) or (as_number(setting.value) or 0) > stage.clients_per_round
        return "so Flower divides its noise by more clients than the plan's rounds have" if is_more else None
    return None


def _other_target(setting: Setting, role: Role, target: Mapping[str, float]) -> str | None:
    number = math.inf if _is_unknown(setting.value) else as_number(setting.value) or 0
    if role is Role.TARGET and number >= _LEAST_TARGET and number > target.get("target_epsilon", 0):
        return "so the job may choose its own noise for that target"
    if role is Role.TARGET_DELTA and number > target.get("target_delta", math.inf):
        return "so the job may choose less noise than for the plan's `target_delta`"
    if role is Role.ACCOUNTANT and target and words(str(setting.value)[:100]) & words("gdp clt"):
        return "and that accountant is no bound, so it can choose less noise than the target needs"
    return None


def _other_noise(setting: Setting, role: Role, sigma: float) -> str | None:
    value, number = setting.value, as_number(setting.value)
    unknown = _is_unknown(value)
    if role is Role.NOISE:
        is_lower = number is not None and 0 <= number < sigma
        return "which can be less noise than the plan's" if is_lower or unknown or value is False else None
    if role is Role.NOISE_SCHEDULE and not (is_off(value) or number == 1 or value == "constant"):
        return "so the noise may fall during training"
    if role is Role.CLIP_NORM:
        # Elsewhere, an empty clip norm is that of the trainer's ordinary clipping.
        is_empty = is_off(value) and any(map(is_about_privacy, setting.names))
        return "so gradients may go unclipped" if is_empty or number == math.inf else None
    return None


def _larger_clip_norm(setting: Setting, role: Role, roles: Roles, sigma: float) -> str | None:
    if role is not Role.CLIP_NORM:
        return None
    noises = (each for each, its_role in roles if its_role is Role.NOISE and each.names[-1] & DEVIATION)
    needed = sigma * (as_number(setting.value) or 0) * (1 - 1e-15)  # As floats, 1.1 * 3 is above 3.3.
    if any(sigma <= (as_number(each.value) or 0) < needed for each in noises):
        return "and the noise's deviation over that is below the plan's sigma"
    return None


def _other_clipping(setting: Setting, role: Role, stage: Stage) -> str | None:
    is_named = "adaptive" in words(str(setting.value)[:100]) and setting.names[-1] & words("clip clipping")
    is_adaptive = is_named or (role is Role.ADAPTIVE_CLIPPING and not is_off(setting.value))
    if is_adaptive and stage.level == "record":
        return "so the clip norm learns from the data, which the plan does not pay for"
    return None


def _other_length(setting: Setting, role: Role, table: StageTable, training: DpSgd) -> str | None:
    stage = table.stage
    number = 0 if is_off(setting.value) else as_number(re.sub("(ba|ep)$", "", str(setting.value)))
    if number is None:  # Left to the job, or in a unit of its own, as in 100k.
        number = math.inf
    if number < 0 and role is Role.EPOCHS and "steps" not in table.references:  # Lightning's "without end".
        number = math.inf
    if number <= 0:
        return None
    if role is Role.ROUNDS and isinstance(stage, Federation) and number > stage.rounds:
        return "which can be more rounds than the plan's"
    if role is Role.EPOCH_LENGTH and stage.level == "record" and not _pays_by_epoch_alone(stage, training):
        return "and the plan's epoch has another length" if abs(number - 1 / training.q) >= 1 else None
    if role not in _LENGTHS or stage.level != "record":
        return None
    other = Role.EPOCHS if role is Role.STEPS else Role.STEPS
    if any(name in table.references for name in _LENGTHS[other]):
        return f"so the job may not go by the {other.name.lower()} that the plan reads"
    planned = training.steps if role is Role.STEPS else training.epochs
    if isinstance(stage, Federation) and stage.local:
        planned = float((stage.local.steps if role is Role.STEPS else stage.local.epochs) or 0)
    return "which can be a longer training than the plan's" if number > planned else None


def _larger_batch(table: StageTable, roles: Roles, training: DpSgd) -> Iterator[tuple[Setting, str]]:
    local = table.stage.local if isinstance(table.stage, Federation) else None
    # A federation's nodes are its clients, and a sampling rate is already over all devices.
    kinds = _MULTIPLIERS if training.dataset_size and not local else (Role.ACCUMULATION,)
    most, multiplying = _multipliers(roles, kinds)
    read = table.references.get("batch_size", ())
    if any(words(str(reference.keys[-1])) & WHOLE_BATCH for reference in read):
        return
    planned = local.batch_size if local else math.floor(training.rate * (training.dataset_size or 0))
    if planned:
        sizes = [s.value for s, role in roles if role is Role.BATCH and not s.names[-1] & WHOLE_BATCH]
        sizes = [reference.value for reference in read[:1] if len(read) == 1] or sizes
        if not sizes and not read and any(role is Role.BATCH for _, role in roles):
            return  # The config states the whole batch.
        sizes = sizes or [each.value for each in read] or [planned]
        smallest_part = max(as_number(size) or 1 for size in sizes)
        if smallest_part * most <= planned:
            return
    for setting in multiplying:
        yield setting, "and the plan's batch does not multiply it in"


def _more_devices(planned: int, roles: Roles) -> Iterator[tuple[Setting, str]]:
    """The Trainer pads an epoch with repeated records, so devices matter even where the batch does not."""
    most, multiplying = _multipliers(roles, (Role.DEVICES, Role.NODES))
    if most > planned:
        for setting in multiplying:
            yield setting, "which is more than the plan's `devices`"


def _multipliers(roles: Roles, kinds: Sequence[Role]) -> tuple[float, list[Setting]]:
    """The most that settings of these kinds multiply a batch by, and those of them that enlarge it."""
    factors = [(setting, role, _factor(setting.value, role)) for setting, role in roles if role in kinds]
    most = math.prod(max((n for _, role, n in factors if role is kind), default=1) for kind in kinds)
    return most, [setting for setting, _, factor in factors if factor > 1]


def _batch_beside_rate(table: StageTable, roles: Roles, stage: DpSgd) -> Iterator[tuple[Setting, str]]:
    """A rate can be held against a batch only where the config counts the records."""
    counts = [as_number(setting.value) or 0 for setting, role in roles if role is Role.RECORDS]
    records = min((count for count in counts if count > 1), default=0)
    if not records and table.references.keys() & {"q", "sample_rate"}:
        return
    for setting, role in roles:
        is_set = role is Role.BATCH and not is_off(setting.value)
        if is_set and (as_number(setting.value) or math.inf) > math.ceil(stage.rate * Fraction(records)):
            yield setting, "and the plan's `q` may be too low for it. State `dataset_size` and `batch_size`"


def _factor(value: object, role: Role) -> float:
    """How many times larger the setting makes a batch. Infinite where only the job knows."""
    if role is not Role.ACCUMULATION:
        if value is True or str(value).endswith(".py"):  # `--multi_gpu train.py` means two at least.
            return 2
        if isinstance(value, list):
            return max(len(value), 1)
        if isinstance(value, str) and "," in value and "@" not in value:
            return len(value.strip(", ").split(","))
    if is_off(value) or re.fullmatch(r"cpu|mps|cuda(:\d+)?", str(value)):
        return 1
    number = as_number(value)
    if number is None or (number < 0 and role is not Role.ACCUMULATION):
        return math.inf
    return max(number, 1)
