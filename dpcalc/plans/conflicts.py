"""Whether a setting, given its role, contradicts what a stage of the plan says."""

import math
from collections.abc import Iterator, Sequence

from dpcalc.plans.config_values import as_number, is_off, is_open
from dpcalc.plans.plan import PlanStage
from dpcalc.plans.setting_roles import WHOLE_BATCH, Role, is_about_privacy, says_no_privacy
from dpcalc.plans.settings import Setting, words
from dpcalc.runs.describe import Description

Roles = Sequence[tuple[Setting, Role]]

_SWITCHED_OFF = "which can switch privacy off"
_NOT_POISSON = words("shuffle shuffled shuffling sequential fixed")
_MULTIPLIERS = (Role.ACCUMULATION, Role.DEVICES, Role.NODES)
_LENGTHS = {Role.STEPS: ("steps", "local_steps"), Role.EPOCHS: ("epochs", "local_epochs")}
_LEAST_TARGET = 1e-3
"""A smaller epsilon is an optimiser's."""


def conflicts(stage: PlanStage, roles: Roles) -> Iterator[tuple[Setting, str]]:
    """The settings that could make the job cost more than the stage, each with a clause that says how."""
    trainings = _trainings(stage)
    sigma = min(
        (each.sigma for each in (stage.federation.clients if stage.federation else trainings)), default=0
    )
    for setting, role in roles:
        reason = _switched_off(setting, role) or _other_sampler(setting, role, stage)
        if trainings and not reason:
            reason = _other_noise(setting, role, sigma) or _other_length(setting, role, stage, trainings[0])
        if reason:
            yield setting, reason
    if trainings and stage.level == "record":
        yield from _larger_batch(stage, roles, trainings[0])


def _trainings(stage: PlanStage) -> list[Description]:
    """The training that the stage plans, or its first client's. A history or a release has none."""
    if stage.federation is None and stage.kind != "dp-sgd":
        return []
    return [part.training for part in stage.parts_for(0) if part.training]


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


def _other_sampler(setting: Setting, role: Role, stage: PlanStage) -> str | None:
    value = setting.value
    denies = role is Role.POISSON and (is_off(value) or _is_unknown(value))
    names_another = role is Role.SAMPLER and isinstance(value, str) and words(value[:30]) & _NOT_POISSON
    if (denies or names_another) and stage.level == "record":
        samplers = {part.training.sampling for part in stage.parts_for(0) if part.training}
        if samplers & {"poisson", "truncated"}:
            return "while the plan counts on Poisson sampling"
    return None


def _other_noise(setting: Setting, role: Role, sigma: float) -> str | None:
    value, number = setting.value, as_number(setting.value)
    unknown = _is_unknown(value)
    if role is Role.TARGET and (unknown or (number or 0) >= _LEAST_TARGET):
        return "so the job may choose its own noise for that target"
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


def _other_length(setting: Setting, role: Role, stage: PlanStage, training: Description) -> str | None:
    number = math.inf if _is_unknown(setting.value) else as_number(setting.value) or 0
    if number <= 0:
        return None
    if role is Role.ROUNDS and stage.federation and number > stage.federation.rounds:
        return "which can be more rounds than the plan's"
    if role not in _LENGTHS or stage.level != "record":
        return None
    other = Role.EPOCHS if role is Role.STEPS else Role.STEPS
    if any(name in stage.references for name in _LENGTHS[other]):
        return f"so the job may not go by the {other.name.lower()} that the plan reads"
    planned = training.steps if role is Role.STEPS else training.epochs
    if stage.federation and (local := stage.federation.local):
        planned = float(local.length) if local.in_epochs == (role is Role.EPOCHS) else 0
    return "which can be a longer training than the plan's" if number > planned else None


def _larger_batch(stage: PlanStage, roles: Roles, training: Description) -> Iterator[tuple[Setting, str]]:
    local = stage.federation.local if stage.federation else None
    if training.sampling == "shuffle" and (local or training).in_epochs:
        return  # It pays for each epoch, whatever the batch.
    # A federation's nodes are its clients, and a sampling rate is already over all devices.
    kinds = _MULTIPLIERS if training.batch_size else (Role.ACCUMULATION,)
    factors = [(setting, role, _factor(setting.value, role)) for setting, role in roles if role in kinds]
    read = stage.references.get("batch_size", ())
    if any(words(str(reference.keys[-1])) & WHOLE_BATCH for reference in read):
        return
    planned = local.batch_size if local else training.batch_size
    if planned:
        sizes = [setting.value for setting, role in roles if role is Role.BATCH]
        sizes = [reference.value for reference in read[:1] if len(read) == 1] or sizes
        if not sizes and not read:
            return
        smallest_part = max(as_number(size) or 1 for size in sizes or [each.value for each in read])
        most = {kind: max((n for _, role, n in factors if role is kind), default=1) for kind in _MULTIPLIERS}
        if smallest_part * math.prod(most.values()) <= planned:
            return
    elif not stage.references.keys() & {"q", "sample_rate"}:
        return
    for setting, _, factor in factors:
        if factor > 1:
            yield setting, "and the plan's batch does not multiply it in"


def _factor(value: object, role: Role) -> float:
    """How many times larger the setting makes a batch. Infinite where only the job knows."""
    if role is not Role.ACCUMULATION:
        if isinstance(value, list):
            return max(len(value), 1)
        if isinstance(value, str) and "," in value:
            return len(value.strip(", ").split(","))
    if is_off(value):
        return 1
    number = as_number(value)
    if number is None or (number < 0 and role is not Role.ACCUMULATION):
        return math.inf
    return max(number, 1)
