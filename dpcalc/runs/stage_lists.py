"""The `stages` keyword of the Python functions: mappings and events, with the options that they share."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Protocol

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.runs import limits
from dpcalc.runs.composition import Composition, compose, require_stage_count
from dpcalc.runs.events import describe_event, kind_of
from dpcalc.runs.parsing import shown
from dpcalc.runs.stage_options import KEY_NAMES, DescribedStage, describe_stage, mechanism_of, stage_label


class DpEvent(Protocol):
    """An event of dp-accounting."""

    def to_named_tuple(self) -> object: ...


Stages = DpEvent | Iterable[Mapping[str, object] | DpEvent]
"""One event, or a list in which each item is an event or a mapping of a stage's keys."""


def listed(stages: object) -> list[object]:
    """The items of `stages`, of which there must be some and not too many."""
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


def describe_stages(items: list[object], options: Mapping[str, object]) -> Composition:
    """Validate `listed` items, under the `adjacency` and `group_size` among the `given` options."""
    if misplaced := sorted(options.keys() & KEY_NAMES["dp-sgd"]):
        raise InputError(
            f"`{misplaced[0]}` cannot stand beside `stages`. Give it in each stage that it is for."
        )
    stages = [stage for index in range(len(items)) for stage in describe_item(items, index)]
    return compose(stages, adjacency=options.get("adjacency"), group_size=options.get("group_size"))


def describe_item(items: list[object], index: int) -> list[DescribedStage]:
    """The stages that one item makes."""
    item = items[index]
    if kind_of(item):
        return describe_event(item)
    if not isinstance(item, Mapping):
        raise InputError(
            f"Stage {index + 1} must be a dictionary of its keys or a DpEvent, not {shown(item)}."
        )
    with within(stage_label(index, item.get("name"))):
        return [describe_stage(item)]


def with_unknown(
    items: list[object],
    options: Mapping[str, object],
    unknown: Collection[str],
    stand_in: Mapping[str, object],
) -> tuple[Composition, int]:
    """The stages with `stand_in` in the one that could have an `unknown` key and has none, and its index."""
    open_items = {
        index: item
        for index, item in enumerate(items)
        if isinstance(item, Mapping)
        and all(item.get(key) is None for key in unknown)
        and stand_in.keys() <= KEY_NAMES[mechanism_of(item)]
    }
    if len(open_items) != 1:
        labels = [stage_label(index, item.get("name")) for index, item in islice(open_items.items(), 2)]
        found = f"{labels[0]} and s{labels[1][1:]} both leave it out" if labels else "No stage leaves it out"
        raise InputError(
            f"Leave `{next(iter(unknown))}` out of exactly one stage, the one to solve for. {found}."
        )
    [(index, item)] = open_items.items()
    filled = [*items[:index], {**item, **stand_in}, *items[index + 1 :]]
    composed = describe_stages(filled, options)
    # An event makes any number of stages.
    return composed, sum(len(describe_event(each)) if kind_of(each) else 1 for each in items[:index])
