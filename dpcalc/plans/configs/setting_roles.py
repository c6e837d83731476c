"""What a setting is for, as far as its name tells. The names are those of common training libraries."""

import re
from enum import Enum, auto

from dpcalc.plans.configs.settings import Setting, Words, words


class Role(Enum):
    """The part that a setting can play in what a run spends."""

    PRIVACY_ON = auto()
    PRIVACY_OFF = auto()
    MODE = auto()
    POISSON = auto()
    SAMPLER = auto()
    BY_LENGTH = auto()
    TARGET = auto()
    TARGET_DELTA = auto()
    ACCOUNTANT = auto()
    NOISE = auto()
    NOISE_SCHEDULE = auto()
    CLIP_NORM = auto()
    ADAPTIVE_CLIPPING = auto()
    STEPS = auto()
    EPOCHS = auto()
    ROUNDS = auto()
    EPOCH_LENGTH = auto()
    BATCH = auto()
    RECORDS = auto()
    RATE = auto()
    CLIENT_RATE = auto()
    DRAWN_CLIENTS = auto()
    DROP_LAST = auto()
    STRATEGY = auto()
    ACCUMULATION = auto()
    DEVICES = auto()
    NODES = auto()


PRIVACY = words("dp dpsgd ldp cdp fastdp opacus privacy private privatize privately")
WHOLE_BATCH = words("total global logical effective virtual lot expected")
DEVIATION = words("std stddev stdev deviation")
_UNRELATED = words(
    "wandb mlflow tensorboard comet neptune log logs logger loggers logging hub checkpoint checkpointing "
    "eval evaluation val valid validation test testing inference predict generation generate profiler "
    "scheduler schedule lr warmup augment augmentation augmentations transforms attack diffusion "
    "stopping resources parallel parallelism mesh hydra dpcalc fid snapshot"
)

_ON = words("use enable enabled enables with is do apply add active activate on make")
_OFF = words("disable disabled no non not without skip off")
_JOINED_OFF = words("nonprivate nondp nodp noprivacy")
_KIND = words("mode type method mechanism algorithm")
_OF_PRIVACY = words(
    "train training differential differentially diff preserving sgd engine local central client server "
    "side level gradient gradients grad gaussian flag args arguments config cfg params settings options init"
)
_PARTS_OF_PRIVACY = words("noise clip clipping")
_VARIANTS = words("secure ghost adaptive fast auto flat layer accounting accountant repo dataset data model")
"""With one of these, a switch is about how privacy is done, or about something else that is private."""
_OF_TRAINING = words("train training trainer optimizer optim args arguments params config override overrides")
_COUNTING = words("max maximum min num n nb number of total train training local server count global")
_ACCUMULATING = words("accumulation accumulate accum accumulations acc")

_COUNTS = {
    Role.STEPS: words("steps step iters iter iterations updates batches"),
    Role.EPOCHS: words("epochs epoch passes"),
    Role.ROUNDS: words("rounds"),
    Role.DEVICES: words("devices gpus ngpu ngpus replicas nproc"),
    Role.NODES: words("nodes nnodes machines"),
}
_DEVICES = {
    words(name)
    for name in ("world size", "num processes", "n gpu", "num gpu", "gpu ids", "device ids", "multi gpu")
}
_HOSTS = re.compile(r"localhost|[\w.-]+:\d+,[\d,]+|[\w.:,-]+@.+")
"""What DeepSpeed's launcher is told to include, unless that is one device."""
_ARRANGING = words("group grouped sort sorted order ordered bucket bucketed batch batched")
_ADAPTIVE_CLIPPING = (words("adaptive clipping"), words("adaptive clip"), words("adaclip"))
_CLIPPING = words(
    "max grad gradient gradients norm clip clipping l2 per sample example threshold bound val value"
)


def is_unrelated(name: Words) -> bool:
    """Whether a section's name says that it is not about the private training."""
    return bool(name & _UNRELATED) and not _is_noise_schedule(name)


def _is_noise_schedule(name: Words) -> bool:
    return "noise" in name and name - PRIVACY - words("schedule scheduler decay gamma rate") == {"noise"}


def is_about_privacy(name: Words) -> bool:
    """Whether a section's name says that it holds the privacy settings."""
    return bool(name & PRIVACY) and name <= PRIVACY | _OF_PRIVACY | _PARTS_OF_PRIVACY


def says_no_privacy(name: Words) -> bool:
    """Whether a name is like `non_private` or `disable_dp`."""
    negated = bool(name & _JOINED_OFF) or bool(name & _OFF and name & PRIVACY)
    return negated and name <= PRIVACY | _OF_PRIVACY | _PARTS_OF_PRIVACY | _ON | _OFF | _JOINED_OFF | _KIND


def role_of(setting: Setting, *, beside_noise: bool) -> Role | None:
    """`beside_noise` says that its section holds the noise that the plan reads."""
    *sections, name = setting.names or [Words()]
    # As in Weights & Biases's `max_steps: {value: 9}`, or Lightning's accumulation by epoch.
    if sections and (name == {"value"} or "".join(name).isdigit()):
        *sections, name = sections
    elif sections and _completes(sections[-1], name):
        name |= sections[-1]
    parent = sections[-1] if sections else Words()
    if parent & words("sampler sampling") and name <= _KIND | words("name target class path kind"):
        return Role.SAMPLER
    in_privacy = is_about_privacy(parent) or bool(name & PRIVACY)
    if parent and parent <= _PARTS_OF_PRIVACY and any(map(is_about_privacy, sections)):
        in_privacy = True
    is_schedule = parent != {"noise"} and _is_noise_schedule(parent) and any(map(is_about_privacy, sections))
    if is_schedule and name <= _ON | _KIND | words("name target gamma"):
        return Role.NOISE_SCHEDULE
    if is_unrelated(name):
        return None
    if name - _COUNTING == {"duration"} and str(setting.value).endswith(("ba", "ep", "sp", "tok")):
        return Role.EPOCHS if str(setting.value).endswith("ep") else Role.STEPS  # Composer's units.
    if name == words("cuda visible devices") and "," in str(setting.value):
        return Role.DEVICES
    if name == {"hostfile"} or (name == {"include"} and _HOSTS.fullmatch(str(setting.value)[:200])):
        return Role.DEVICES
    if any(each >= {"by", "length"} and each & _ARRANGING for each in (name, words(str(setting.value)[:30]))):
        return Role.BY_LENGTH
    if (name | parent if name <= _ON else name) - _ON - PRIVACY in _ADAPTIVE_CLIPPING:
        return Role.ADAPTIVE_CLIPPING
    near = in_privacy or beside_noise
    # At the top or in the trainer's section, noise is the gradients'. Under `data` it is an augmentation.
    in_training = near or parent <= _OF_TRAINING
    return (
        _of_noise(name - PRIVACY, in_privacy, near, in_training)
        or _switch(name, in_privacy, near)
        or _of_size(name - PRIVACY, near)
    )


def _completes(section: Words, name: Words) -> bool:
    """Whether the two make one name, as in `accumulation.steps` or `data.records`."""
    if name <= words("steps batches"):
        return bool(section & _ACCUMULATING)
    return bool(name & words("records samples examples")) and section <= words("data dataset")


def _switch(name: Words, in_privacy: bool, near: bool) -> Role | None:
    if says_no_privacy(name):
        return Role.PRIVACY_OFF
    subject = name - _ON - _OFF - _KIND
    if is_about_privacy(subject) and not subject & _PARTS_OF_PRIVACY:
        return Role.PRIVACY_ON
    is_bare = not subject and near
    is_part = near and subject & _PARTS_OF_PRIVACY and subject <= _PARTS_OF_PRIVACY | _OF_PRIVACY | PRIVACY
    if name & (_ON | _OFF) and (is_bare or is_part or (subject & PRIVACY and not subject & _VARIANTS)):
        return Role.PRIVACY_OFF if name & _OFF else Role.PRIVACY_ON
    if name & _KIND:
        return Role.PRIVACY_ON if in_privacy and not subject else Role.MODE
    return None


def _of_noise(name: Words, in_privacy: bool, near: bool, in_training: bool) -> Role | None:
    if "poisson" in name and name - _ON <= words("poisson sampling sample sampler subsampling loader batch"):
        return Role.POISSON
    if name & words("sampling sampler") and name - _KIND <= _OF_TRAINING | words(
        "sampling sampler batch data name strategy scheme"
    ):
        return Role.SAMPLER
    if name - {"target", "budget"} in ({"epsilon"}, {"eps"}) and ("target" in name or near):
        return Role.TARGET
    if name - {"target"} == {"delta"} and ("target" in name or near):
        return Role.TARGET_DELTA
    if name & words("accountant accounting"):
        return Role.ACCOUNTANT
    if in_privacy and name != {"noise"} and _is_noise_schedule(name):
        return Role.NOISE_SCHEDULE
    if "noise" in name and name & words("multiplier mult") and not name & (_ON | _OFF):
        return Role.NOISE
    level = name - words("initial init start final end min target override")
    if (in_training and level in ({"sigma"}, {"noise", "sigma"})) or (in_privacy and level == {"noise"}):
        return Role.NOISE
    if in_training and level - DEVIATION - {"standard"} == {"noise"} and level & DEVIATION:
        return Role.NOISE
    if in_training and name & (_ON | _OFF) and name - _ON - _OFF - _OF_PRIVACY == {"noise"}:
        return Role.PRIVACY_OFF if name & _OFF else Role.PRIVACY_ON
    if name <= _CLIPPING and name & words("norm clip clipping"):
        return Role.CLIP_NORM
    return None


def _of_size(name: Words, near: bool) -> Role | None:
    if name - words("train data dataloader loader batch") == {"drop", "last"}:
        return Role.DROP_LAST
    if name & words("strategy aggregator aggregation") and name <= words(
        "strategy aggregator aggregation server name"
    ):
        return Role.STRATEGY
    counted = name - _COUNTING - {"per", "node"}
    if "per" in name and "epoch" in name and len(counted) == 2 and counted & _COUNTS[Role.STEPS]:
        return Role.EPOCH_LENGTH
    for role, units in _COUNTS.items():
        if len(counted) == 1 and counted <= units and ("per" not in name or role is Role.DEVICES):
            return role
    if name in _DEVICES:
        return Role.DEVICES
    if name == words("update freq"):  # fairseq's accumulation.
        return Role.ACCUMULATION
    rest = counted - words("grad gradient gradients steps step batches iter iters")
    if (len(rest) == 1 and rest <= _ACCUMULATING and name != {"acc"}) or rest == {"virtual"}:
        return Role.ACCUMULATION
    is_batch = name & words("batch minibatch lot") and (len(counted) == 1 or "size" in name)
    if (is_batch or name & words("batchsize bs bsz")) and not name & words("max physical"):
        return Role.BATCH
    if (name & words("sample sampling subsampling") and name & words("rate ratio prob probability")) or (
        near and name == {"q"}
    ):
        return Role.CLIENT_RATE if name & words("client clients") else Role.RATE
    if name in (words("fraction fit"), words("fraction train"), words("client fraction")):
        return Role.CLIENT_RATE
    if name == words("num sampled clients"):
        return Role.DRAWN_CLIENTS
    is_of_data = name & words("train training dataset data") or (near and name == words("sample size"))
    is_count = counted <= words("dataset data set size len samples sample examples records subset")
    if is_of_data and is_count and name - words("train training dataset data local"):
        return Role.RECORDS
    return None
