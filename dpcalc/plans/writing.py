"""Writing a commented plan, for `init` and for `calibrate --write-plan`."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.files import writable_path, write_text
from dpcalc.options.commands import PlanOptions
from dpcalc.options.kinds import Kind, Real, Several
from dpcalc.options.option import Group, given, options_of
from dpcalc.options.stages import StageKeys, mechanism_of, require_stated
from dpcalc.plans import keys
from dpcalc.plans.locating import PYPROJECT
from dpcalc.plans.reading import plan_from
from dpcalc.plans.values import quoted
from dpcalc.runs import parsing

Values = Mapping[str, object]

_OPENING = """\
# A privacy budget. 'dpcalc check' fails unless all stages together are proven to stay inside it.
# Point a value at the job's own config, so that the two cannot drift apart:
#   sigma = { file = "train.yaml", key = "dp.noise_multiplier" }"""
_CLOSING = "# Add a [[stage]] for everything else that reads the same data."
_STATEMENT = """\
# For 'dpcalc statement':
# [statement]
# title = "Digit classifier"
# record = "one image with its label"
# unit = "person"  # if no person has more records than group_size, which is 1 by default"""
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class Toml(str):
    """A value that is already written as TOML."""


def plan_path(name: str, value: object, *, force: bool = False) -> Path:
    """The file that the option `name` asks for, once it is clear that a plan may be written there.

    Call it before any long work. The message for a file that exists names the option `force`.
    """
    path = writable_path(name, value)
    if path.name.lower() == PYPROJECT.name:
        raise InputError(
            f"A plan would replace all else in {path}. Write privacy.toml, and move its tables under "
            "[tool.dpcalc] if you prefer them there."
        )
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} exists. Name another file, or give `force` to replace it.")
    return path


def write_plan(
    path: Path,
    stages: Sequence[Values],
    budget: Values,
    *,
    force: bool = False,
    remark: str = "",
    unit: str = "",
) -> None:
    """Write `stages` and `budget`, whose keys are those of a plan, to a path from `plan_path`.

    A value of None is left out, and `remark` becomes a comment. Nothing is written unless it reads back.
    """
    text = plan_text(stages, budget, remark, unit)
    plan_from(tomllib.loads(text), path)
    write_text(path, text, overwrite=force)


def plan_text(stages: Sequence[Values], budget: Values, remark: str = "", unit: str = "") -> str:
    """The plan as TOML, with each key's meaning beside it."""
    lines = [f"# {_CONTROL.sub(' ', line)}".rstrip() for line in remark.splitlines()]
    lines += [_OPENING, f"version = {keys.VERSION}", "", "[budget]", *_lines(budget, keys.BudgetKeys)]
    for stage in stages:
        lines += ["", "[[stage]]", *_lines(stage, keys.STAGE_KEYS[mechanism_of(stage, keys.PLAN_MECHANISMS)])]
    statement = ["[statement]", *_lines({"unit": unit}, keys.StatementKeys)] if unit else [_STATEMENT]
    return "\n".join([*lines, "", _CLOSING, "", *statement, ""])


def stage_and_budget(options: Values) -> tuple[dict[str, object], dict[str, object]]:
    """The two tables of the plan that `PlanOptions` state."""
    typed = given(PlanOptions, options)
    require_stated(typed)
    stage, budget = split_options(typed)
    return {"name": "training", "sampling": "poisson"} | stage, budget


def split_options(typed: Values) -> tuple[dict[str, object], dict[str, object]]:
    """The options that belong to a stage, and those that belong to the budget."""
    # Tuning stays with the stage, so that stages that are added later are not part of each trial.
    shared = options_of(keys.BudgetKeys).keys() - options_of(StageKeys).keys()
    budget = {name: value for name, value in typed.items() if name in shared}
    return {name: value for name, value in typed.items() if name not in shared}, budget


def _lines(values: Values, group: Group) -> Iterator[str]:
    typed = given(group, values)
    for name, option in options_of(group).items():
        if name in typed:
            yield f"{f'{name} = {_toml(option.kind, typed[name])}':<26} # {option.help}"


def _toml(kind: Kind, value: object) -> str:
    if isinstance(value, Toml):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(kind, Several) and isinstance(value, Mapping):
        return (
            "{ " + ", ".join(f"{quoted(name)} = {_toml(kind, item)}" for name, item in value.items()) + " }"
        )
    if isinstance(value, list | tuple):
        return f"[{', '.join(_toml(kind, item) for item in value)}]"
    if isinstance(value, str) and ("/" in value or not isinstance(kind, Real)):
        return quoted(value)
    # A rate such as 1/3 stays exact, as its rounding could add a step.
    exact = parsing.fraction("value", value)
    text = rounding.exact(float(exact))
    return quoted(exact) if Fraction(text) != exact and exact.denominator <= 10**10 else text
