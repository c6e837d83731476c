"""The options of `explore`: those of the solvers, each of which may be a list or a range."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, product
from typing import Annotated, Any, TypedDict

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.kinds import PATH, Choice, Count, Kind, OrAuto, Real
from dpcalc.options.option import Group, Option, Values, main_names, options_of
from dpcalc.options.run import Accounting, Target, Training, Tuned
from dpcalc.options.stages import MECHANISMS, mechanism_of
from dpcalc.runs import parsing
from dpcalc.runs.stages import stage_label

MOST_CELLS = 10_000


class Choices(Kind):
    """One value of another kind or several. Each is checked, and kept as it was typed under what it means."""

    def __init__(self, each: Kind) -> None:
        super().__init__(self._read, "LIST", each.choices)
        self.each = each

    def _read(self, name: str, value: object) -> dict[object, object]:
        listed = parsing.numbers(name, value, lambda _, item: item)
        items = list(islice((each for item in listed for each in self._spread(name, item)), MOST_CELLS + 1))
        if len(items) > MOST_CELLS:
            raise InputError(f"`{name}` has over {MOST_CELLS:,} values, the limit on cells. Give fewer.")
        return {plain_value(self.each.read(name, item)): item for item in items}

    def _spread(self, name: str, item: object) -> Iterator[object]:
        if not isinstance(item, str) or ":" not in item:
            return iter([item])
        numbers = _range(name, item)
        # A factor such as 1.5 soon leaves the whole numbers.
        return map(round, numbers) if isinstance(self.each, Count) and "x" in item else numbers


def _range(name: str, text: str) -> Iterator[Fraction]:
    """The numbers of FIRST:LAST, FIRST:LAST:STEP or FIRST:LAST:xFACTOR, up to and with the last.

    >>> [float(each) for each in _range("sigma", "0.6:1:0.2")]
    [0.6, 0.8, 1.0]
    """
    start, _, rest = text.partition(":")
    stop, colon, stride = (part.strip() for part in rest.partition(":"))
    first, last = parsing.fraction(name, start), parsing.fraction(name, stop)
    step = parsing.fraction(name, stride.removeprefix("x")) if colon else Fraction(1)
    multiplies = stride.startswith("x")
    if first > last or (first * step <= first if multiplies else step <= 0) or first < 0:
        raise InputError(
            f"`{name}` has the range {parsing.shown(text)}, which does not rise to its end. "
            "Write it as 1:8, with a step as 1:8:0.5, or with a factor as 256:4096:x2."
        )

    def numbers() -> Iterator[Fraction]:
        number = first
        while number <= last:
            yield number
            # Exact powers would grow to thousands of digits.
            number = (number * step).limit_denominator(10**60) if multiplies else number + step

    return numbers()


def plain_value(value: object) -> object:
    """An option's value as a result has it."""
    number = value.value if isinstance(value, parsing.Ratio) else value
    return float(number) if isinstance(number, Fraction) else number


def can_vary(kind: Kind) -> bool:
    return isinstance(kind, Real | Choice | OrAuto)


class CellOptions(Target, Training, Accounting, Tuned):
    """Those of one cell."""


def _with_choices(annotation: Any) -> Any:
    [option] = annotation.__metadata__
    if not isinstance(option, Option) or not can_vary(option.kind):
        return annotation
    return Annotated[object, replace(option, kind=Choices(option.kind))]


_PLOT = Option(PATH, "Draw the grid, to a .png, .svg or .pdf file.", heading="Output")

ExploreOptions: Group = TypedDict(  # type: ignore[misc]
    "ExploreOptions",
    {name: _with_choices(annotation) for name, annotation in CellOptions.__annotations__.items()}
    | {"plot": Annotated[object, _PLOT]},
    total=False,
)


@dataclass(frozen=True, kw_only=True)
class GridAxis:
    """An option, or a key of one stage, with the values that it takes."""

    name: str
    key: str
    stage: int | None
    choices: Mapping[object, object]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One combination, as the keywords and the stages of a solver."""

    varied: dict[str, Any]
    """The values of the axes that have several, by their names."""
    options: dict[str, Any]
    stages: list[Any] | None


def axes_of(values: Values, stages: Sequence[object]) -> list[GridAxis]:
    """The axes of options that `ExploreOptions` has read, and of their stages."""
    axes = []
    mappings = {index: stage for index, stage in enumerate(stages) if isinstance(stage, Mapping)}
    labels = Counter(stage_label(index, stage.get("name")) for index, stage in mappings.items())
    for index, stage in mappings.items():
        label = stage_label(index, stage.get("name"))
        if labels[label] > 1:  # Two axes of one name would be shown as one.
            label = stage_label(index, None)
        with within(label):
            keys = MECHANISMS[mechanism_of(stage)].keys
            for key, value in stage.items():
                option = options_of(keys).get(main_names(keys).get(key, ""))
                if option and can_vary(option.kind) and value is not None and key != "mechanism":
                    # A release has an epsilon and a delta of its own.
                    is_clear = len(stages) == 1 and key not in {*values, "epsilon", "delta"}
                    name = key if is_clear else f"{label} {key}"
                    choices = Choices(option.kind).read(key, value)
                    axes.append(GridAxis(name=name, key=key, stage=index, choices=choices))
    for name, option in options_of(ExploreOptions).items():
        if name in values and name != "plot":
            choices = values[name] if isinstance(option.kind, Choices) else {values[name]: values[name]}
            axes.append(GridAxis(name=name, key=name, stage=None, choices=choices))
    if (cells := math.prod(len(axis.choices) for axis in axes)) > MOST_CELLS:
        raise InputError(f"The lists make {cells:,} cells, and the limit is {MOST_CELLS:,}. Shorten them.")
    # The target changes fastest, as a table is read.
    return sorted(axes, key=lambda axis: axis.stage is None and axis.key in main_names(Target))


def cells_of(axes: Sequence[GridAxis], stages: Sequence[object] | None) -> list[Cell]:
    """Every combination, with the last axis changing fastest."""
    cells = []
    for picks in product(*(axis.choices for axis in axes)):
        own: list[Any] = [dict(stage) if isinstance(stage, Mapping) else stage for stage in stages or ()]
        cell = Cell(varied={}, options={}, stages=None if stages is None else own)
        for axis, pick in zip(axes, picks, strict=True):
            (cell.options if axis.stage is None else own[axis.stage])[axis.key] = axis.choices[pick]
            if len(axis.choices) > 1:
                cell.varied[axis.name] = pick
        cells.append(cell)
    return cells
