"""From the keywords of a Python function to a `Run`: one training, or a list of `stages`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.commands import BatchSizeOptions, EpochsOptions, EpsilonOptions, SigmaOptions
from dpcalc.options.option import Group, Values, main_names, read
from dpcalc.options.run import Accounting, Training
from dpcalc.options.stages import MECHANISMS, mechanism_of, read_stage, require_stated
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import describe_dp_sgd
from dpcalc.runs.events import describe_event, kind_of
from dpcalc.runs.parsing import shown
from dpcalc.runs.run import Run, compose, default_delta, require_stage_count
from dpcalc.runs.stages import Stage, stage_label
from dpcalc.runs.tuning import describe_tuning


class DpEvent(Protocol):
    """An event of dp-accounting."""

    def to_named_tuple(self) -> object: ...


Stages = DpEvent | Iterable[Mapping[str, object] | DpEvent]
"""One event, or a list in which each item is an event or a mapping of a stage's keys."""

_EXPLORED = (EpsilonOptions, SigmaOptions, EpochsOptions, BatchSizeOptions)
"""The questions that `explore` asks of each cell."""


def read_keywords(group: Group, options: Mapping[str, object]) -> Values:
    """As `read`, with a message of its own for an option that only other questions about a run take."""
    for name in options.keys() - main_names(group).keys():
        if name in main_names(Training) or name in main_names(Accounting):
            raise InputError(f"`{name}` does not apply to this question. Leave it out.")
    try:
        return read(group, options, gate=options.get("max_epsilon") is not None)
    except InputError as error:
        if group in _EXPLORED and error.option and _is_several(error.option, options):
            error.args += ("To try several values, use 'dpcalc explore'.",)
        raise


def _is_several(name: str, options: Mapping[str, object]) -> bool:
    """Whether `explore` would take the value of that option as a list."""
    from dpcalc.options.grids import ExploreOptions  # Only a mistake pays for this import.

    own = {key: value for key, value in options.items() if main_names(ExploreOptions).get(key) == name}
    try:
        return len(read(ExploreOptions, own).get(name, ())) > 1
    except InputError:
        return False


def read_run(stages: object, values: Values, *, gate: bool = False) -> Run:
    """The run of `stages` or, where that is None, of the one training that `values` describe."""
    if stages is not None:
        return _composed(read_items(listed_stages(stages, values), gate=gate), values)
    if gate:
        require_stated(values)
    if values.get("max_batch_size") == "auto":
        from dpcalc.accounting.least_cap import least_cap  # Only this needs NumPy to read a run.

        uncut = read_run(None, values | {"max_batch_size": int(limits.RECORDS.most)})
        cap = least_cap(uncut, values.get("delta") or default_delta(uncut.least_records))
        values = values | {"max_batch_size": cap}
    return _composed([describe_dp_sgd(values)], values)


def read_open_run(stages: object, values: Values, unknown: Sequence[str]) -> tuple[Run, int]:
    """A run in which one stage has none of the keys `unknown`, and its index. There, the unknown is 1."""
    if stages is None:
        return read_run(None, values | {unknown[0]: 1}), 0
    items = listed_stages(stages, values)
    open_items = {
        index: item
        for index, item in enumerate(items)
        if isinstance(item, Mapping)
        and all(item.get(key) is None for key in unknown)
        and _own_keys(item, unknown)
    }
    if len(open_items) != 1:
        labels = [stage_label(index, item.get("name")) for index, item in islice(open_items.items(), 2)]
        found = f"{' and '.join(labels)} both leave it out" if labels else "No stage leaves it out"
        keys = " and ".join(f"`{key}`" for key in unknown if key not in ("noise_multiplier", "scale"))
        raise InputError(f"Leave {keys} out of exactly one stage, the one to solve for. {found}.")
    [(index, item)] = open_items.items()
    items[index] = {**item, _own_keys(item, unknown)[0]: 1}
    # An event makes any number of stages.
    return _composed(read_items(items), values), len(read_items(items[:index]))


def read_items(items: Sequence[object], *, gate: bool = False) -> list[Stage]:
    """The stages that mappings and events make."""
    stages = []
    for index, item in enumerate(items):
        if kind_of(item):
            stages += describe_event(item)
        elif isinstance(item, Mapping):
            with within(stage_label(index, item.get("name"))):
                stages.append(read_stage(item, gate=gate))
        else:
            raise InputError(
                f"Stage {index + 1} must be a dictionary of its keys or a DpEvent, not {shown(item)}."
            )
    return stages


def _own_keys(item: Mapping[str, object], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in main_names(MECHANISMS[mechanism_of(item)].keys)]


def listed_stages(stages: object, values: Values) -> list[object]:
    """The items of `stages`, unread."""
    if misplaced := sorted(values.keys() & main_names(Training)):
        raise InputError(
            f"`{misplaced[0]}` cannot stand beside `stages`. Give it in each stage that it is for."
        )
    if kind_of(stages):
        return [stages]
    if isinstance(stages, str | bytes | Mapping) or not isinstance(stages, Iterable):
        raise InputError(
            f"`stages` must be a list of stages or a DpEvent, not {shown(stages)}. "
            "Give the options of a single run as keywords."
        )
    items = list(islice(stages, limits.MOST_STAGES + 1))
    require_stage_count(len(items))
    return items


def _composed(stages: Sequence[Stage], values: Values) -> Run:
    return compose(stages, values.get("adjacency"), values.get("group_size"), tuning=describe_tuning(values))
