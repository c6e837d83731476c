"""The saved state of a live accountant: plain data with a format version, and its one reader."""

from collections.abc import Mapping
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.options.option import read
from dpcalc.options.reading import read_items
from dpcalc.options.run import Unit
from dpcalc.options.stages import keys_of
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.history import History
from dpcalc.runs.parsing import shown
from dpcalc.runs.releases import Release
from dpcalc.runs.run import compose, require_stage_count
from dpcalc.runs.samplers import Adjacency
from dpcalc.runs.stages import Stage

FORMAT = "dpcalc-accountant"
VERSION = 1
_KEYS = ("format", "version", "adjacency", "group_size", "stages")


@dataclass(frozen=True, kw_only=True)
class State:
    """What an accountant has recorded. One that was saved before its first step has no stages."""

    stages: tuple[Stage, ...]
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


def read_state(data: object, *, gate: bool = False) -> State:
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
    adjacency = read(Unit, {"adjacency": data["adjacency"]}).get("adjacency")
    group_size = limits.GROUP_SIZE.count("group_size", data["group_size"])
    if not items:
        return State(stages=(), adjacency=adjacency, group_size=group_size)
    require_stage_count(len(items))
    stages = tuple(read_items(items, gate=gate))
    for index, stage in enumerate(stages):
        if isinstance(stage, DpSgd) and items[index].get("sampling") is None:
            raise InputError(
                f"The state's stage {index + 1} lacks `sampling`. Use it as the accountant saved it."
            )
    compose(stages, adjacency, group_size)
    return State(stages=stages, adjacency=adjacency, group_size=group_size)


def history(data: object) -> History:
    """The state as a stage of a plan."""
    state = read_state(data, gate=True)
    if not state.stages:
        raise InputError("`stages` is empty, so the accountant saw no step. Save it after training.")
    # Such a release refers to the accountant's own unit, even where that was the default.
    covers_unit = any(isinstance(stage, Release) and stage.covers_unit for stage in state.stages)
    return History(
        entries=state.stages,
        adjacency=compose(state.stages, state.adjacency).adjacency if covers_unit else state.adjacency,
        group_size=state.group_size if covers_unit or state.group_size > 1 else None,
        binding=True,
        stand_in=True,  # Not every state says whether its levels were joined.
    )
