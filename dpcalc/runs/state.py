"""The saved state of a live accountant: plain data with a format version, and its one reader."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.composition import compose, require_stage_count
from dpcalc.runs.parsing import choice, shown
from dpcalc.runs.sampling import ADJACENCIES
from dpcalc.runs.stage_lists import describe_item
from dpcalc.runs.stage_options import MECHANISM_KEYS, DescribedStage
from dpcalc.runs.stages import Adjacency

FORMAT = "dpcalc-accountant"
VERSION = 1
_KEYS = ("format", "version", "adjacency", "group_size", "stages")


@dataclass(frozen=True, kw_only=True)
class State:
    """What an accountant has recorded. One that was saved before its first step has no stages."""

    stages: tuple[DescribedStage, ...]
    adjacency: Adjacency | None
    """None for the usual one of the stages' samplers."""
    group_size: int

    def plain(self) -> dict[str, object]:
        """Only what JSON can hold."""
        return {
            "format": FORMAT,
            "version": VERSION,
            "adjacency": self.adjacency,
            "group_size": self.group_size,
            "stages": [keys_of(stage) for stage in self.stages],
        }


def read_state(data: object) -> State:
    """Validate parsed `data`. Nothing in it is guessed or skipped."""
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise InputError(f'This is not the state of a dpcalc.Accountant, which has "format": "{FORMAT}".')
    version = data.get("version")
    if isinstance(version, bool) or version not in (VERSION, str(VERSION)):
        raise InputError(
            f"The state has version {shown(version)}, and this dpcalc reads version {VERSION}. "
            "If a later release saved it, upgrade dpcalc."
        )
    if odd := [key for key in (*_KEYS, *data) if key not in data or key not in _KEYS]:
        problem = "has an unknown" if odd[0] in data else "lacks the"
        raise InputError(f"The state {problem} key {shown(odd[0])}. Use it as the accountant saved it.")
    items = data["stages"]
    if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
        raise InputError(f"The state's stages must be a list of tables, not {shown(items)}.")
    adjacency = None if data["adjacency"] is None else choice("adjacency", data["adjacency"], ADJACENCIES)
    group_size = limits.GROUP_SIZE.count("group_size", data["group_size"])
    if not items:
        return State(stages=(), adjacency=adjacency, group_size=group_size)
    require_stage_count(len(items))
    stages = tuple(stage for index in range(len(items)) for stage in describe_item(items, index))
    for index, stage in enumerate(stages):
        if stage.training is not None and items[index].get("sampling") is None:
            raise InputError(
                f"The state's stage {index + 1} lacks `sampling`. Use it as the accountant saved it."
            )
    compose(stages, adjacency=adjacency, group_size=group_size)
    return State(stages=stages, adjacency=adjacency, group_size=group_size)


def keys_of(described: DescribedStage) -> dict[str, object]:
    """The keys that `describe_stage` reads back as the same stage."""
    keys: dict[str, object] = {"name": described.name, "mechanism": described.mechanism}
    if (training := described.training) is None:
        fields = asdict(described.stage)
        keys |= {key.name: fields[key.name] for key in MECHANISM_KEYS[described.mechanism]}
    else:
        keys |= {
            "sampling": training.sampling,
            "sigma": training.sigma,
            "q": None if training.batch_size else float(training.rate),
            "dataset_size": training.dataset_size,
            "batch_size": training.batch_size,
            "max_batch_size": training.max_batch_size,
            "epochs": training.epochs if training.in_epochs else None,
            "steps": None if training.in_epochs else training.steps,
        }
    keys["repeat"] = described.stage.repeat if described.stage.repeat > 1 else None
    return {key: value for key, value in keys.items() if value is not None}
