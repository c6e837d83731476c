"""The batch and the length that Hugging Face's Trainer makes of its TrainingArguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.option import Values, require_known
from dpcalc.plans.documents import flags_in
from dpcalc.plans.references import PLACE_KEYS, Reference, Resolver
from dpcalc.plans.values import HIDDEN_KEYS, as_number, as_truth, is_off
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.samplers import Shuffle

BATCH = "per_device_train_batch_size"
_DEFAULTS = {
    BATCH: 8,
    "gradient_accumulation_steps": 1,
    "num_train_epochs": 3,
    "max_steps": -1,
    "dataloader_drop_last": False,
    "auto_find_batch_size": False,
}
_ITS_KEYS = ("q", "batch_size", "drop_last", "epochs", "steps")
_OF_ACCELERATE = ("split_batches", "gradient_accumulation_kwargs")
"""The keys of `accelerator_config` that change the batch."""

_OWN_LOADER = "The Trainer shuffles, so the plan's sampling holds only if the job replaces its loader."
_PADDED = (
    "On several devices, the Trainer fills an epoch's last batch with records from its first, so each "
    "epoch is charged twice. With dataloader_drop_last it is charged once."
)


@dataclass(frozen=True, kw_only=True)
class Trainer:
    records: int
    devices: int
    device_batch: int
    accumulation: int
    epochs: Fraction | None
    """None where `max_steps` decides."""
    max_steps: int
    drops_last: bool
    references: dict[str, list[Reference]]
    """The arguments behind each of the stage's keys."""

    @property
    def epoch_steps(self) -> int:
        batches = Fraction(self.records, self.device_batch * self.devices)
        return -(-(math.floor(batches) if self.drops_last else math.ceil(batches)) // self.accumulation)

    @property
    def steps(self) -> int:
        # In floating point, as the Trainer counts.
        return math.ceil(float(self.epochs) * self.epoch_steps) if self.epochs else self.max_steps

    def values(self) -> Values:
        """The keys of a stage that it stands for."""
        batch = self.device_batch * self.accumulation * self.devices
        return {"batch_size": batch, "steps": self.steps, "drop_last": self.drops_last}

    def adjusted(self, stage: DpSgd) -> tuple[DpSgd, list[str]]:
        """The stage with the Trainer's own epochs, where it pays by those, and notes on it."""
        epochs = Fraction(self.steps, self.epoch_steps)
        if stage.sampler != Shuffle():
            charged = epochs if stage.sampler.charged_by_epoch else None
            return replace(stage, stated_epochs=charged), [_OWN_LOADER]
        if self.devices == 1 or self.drops_last or self.records % (self.device_batch * self.devices) == 0:
            return replace(stage, stated_epochs=epochs), []
        return replace(stage, stated_epochs=2 * math.ceil(epochs), stand_in=True), [_PADDED]


def read_trainer(place: object, values: Values, resolver: Resolver) -> Trainer:
    """`place` is the stage's `huggingface`, and `values` are its other keys."""
    if not isinstance(place, Mapping):
        raise InputError('`huggingface` must name a config, as in { file = "args.yaml" }.')
    require_known(place, PLACE_KEYS, where=" in `huggingface`")
    if misplaced := [name for name in _ITS_KEYS if name in values]:
        raise InputError(f"`{misplaced[0]}` has no place beside `huggingface`, which states it. Take it out.")
    if not values.keys() >= {"devices", "dataset_size"}:
        raise InputError("`huggingface` needs `dataset_size` and `devices`, which TrainingArguments lack.")
    with within("`huggingface`"):
        section = resolver.find(place) if "key" in place else resolver.root(place)
        found = _arguments(section, resolver)
        given: dict[str, Any] = _DEFAULTS | {name: each.value for name, each in found.items()}
        with within(section.path):
            switches = {
                name: as_truth(given[name]) for name in ("dataloader_drop_last", "auto_find_batch_size")
            }
            if switches["dataloader_drop_last"] is None:
                raise InputError("dataloader_drop_last must be true or false.")
            if switches["auto_find_batch_size"] is not False:
                raise InputError(
                    "With auto_find_batch_size the job restarts at other batches. Switch it off."
                )
            by_epochs = (as_number(given["max_steps"]) or 0) < 0
            return Trainer(
                records=values["dataset_size"],
                devices=values["devices"],
                device_batch=limits.RECORDS.count(BATCH, given[BATCH]),
                accumulation=limits.RECORDS.count(
                    "gradient_accumulation_steps", given["gradient_accumulation_steps"]
                ),
                epochs=limits.EPOCHS.fraction("num_train_epochs", given["num_train_epochs"])
                if by_epochs
                else None,
                max_steps=0 if by_epochs else limits.STEPS.count("max_steps", given["max_steps"]),
                drops_last=switches["dataloader_drop_last"],
                references=_by_key(found, "epochs" if by_epochs else "steps"),
            )


def _by_key(found: dict[str, Reference], length: str) -> dict[str, list[Reference]]:
    behind = {
        "batch_size": (BATCH, "gradient_accumulation_steps"),
        length: ("num_train_epochs", "max_steps"),
        "drop_last": ("dataloader_drop_last",),
    }
    listed = {key: [found[name] for name in names if name in found] for key, names in behind.items()}
    return {key: references for key, references in listed.items() if references}


def _arguments(section: Reference, resolver: Resolver) -> dict[str, Reference]:
    """Those that the section gives, as keys or as flags."""
    table = section.value if isinstance(section.value, dict) else flags_in(section.value) or {}
    flags = {key[2:].replace("-", "_"): key for key in map(str, table) if key.startswith("--")}
    # Beside flags, a plain name is a script's variable, which the Trainer does not see.
    keys = flags if flags.keys() & _DEFAULTS.keys() else {key: key for key in table}
    found = {
        name: resolver.usable(name, section.child(keys[name], table[keys[name]]))
        for name in _DEFAULTS
        if name in keys
    }
    if not found:
        raise InputError(f"{section} has no {BATCH} and no length. Name the arguments' section with `key`.")
    for name in (name for name in _DEFAULTS if name not in found):
        if HIDDEN_KEYS in table or "config" in flags:
            raise InputError(f"{section} takes keys from elsewhere, which may set {name}. Write it out.")
        # A first word alone, such as --max, is the start of too many of the Trainer's flags.
        if short := [flag for start, flag in flags.items() if "_" in start and name.startswith(start)]:
            raise InputError(f"The job may take {short[0]} in {section.path} for --{name}. Write that out.")
    accelerate = table.get(keys.get("accelerator_config", "")) or {}
    if not isinstance(accelerate, dict) or not all(is_off(accelerate.get(key)) for key in _OF_ACCELERATE):
        raise InputError(
            f"The accelerator_config of {section} can change the batch. In place of `huggingface`, give "
            "the `batch_size` of one update and the `steps`."
        )
    return found
