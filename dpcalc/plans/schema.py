"""The JSON Schema of a plan, for editors. It checks single keys; `check` also checks how they combine."""

import json
from collections.abc import Collection
from typing import Any

from dpcalc.options.kinds import SWITCH, Choice, Count, Kind, Named, OrAuto, Real, Several
from dpcalc.options.option import Group, options_of
from dpcalc.options.run import Target
from dpcalc.plans import keys
from dpcalc.plans.references import MOST_FACTORS, PLACE_KEYS
from dpcalc.plans.requirements import MOST_REQUIREMENTS
from dpcalc.runs import limits
from dpcalc.runs.dp_sgd import DpSgd

Schema = dict[str, Any]

_TEXT = {"type": "string", "pattern": r"\S"}
_TERM = "[-+\N{MINUS SIGN}]?[0-9_.]+([eE][-+\N{MINUS SIGN}]?[0-9]+)?"
_POWER = rf" *{_TERM} *([%kKM]|(\^|\*\*) *{_TERM})? *"

_IN_A_CONFIG = [
    {"oneOf": [{"required": ["file"]}, {"required": ["hydra"]}]},
    {"anyOf": [{"required": ["key"]}, {"required": ["flag"]}]},
]
_ALSO_REQUIRED = {DpSgd.mechanism: ("sampling",), **dict.fromkeys(keys.SAVED_KEYS, ())}
"""What a plan's stage needs although a command can do without it. Other kinds also name their mechanism."""


def schema_text() -> str:
    """The content of the published file."""
    return json.dumps(schema(), indent=1) + "\n"


def schema() -> Schema:
    """Draft 7, the latest that TOML editors all read."""
    budget = _table(keys.BudgetKeys) | _exactly_one(options_of(Target))
    stage = {"anyOf": [_stage(kind) for kind in keys.STAGE_KEYS]}
    exact_keys = {"type": "array", "minItems": 1, "items": {"type": ["string", "integer"]}}
    place = dict.fromkeys(PLACE_KEYS, _TEXT) | {
        "key": {"anyOf": [_TEXT, exact_keys]},
        "overrides": {"type": "array", "items": _TEXT},
    }
    factor = {"anyOf": [{"type": "integer", "minimum": 1}, _defined("number"), _defined("reference")]}
    factors = {"type": "array", "minItems": 1, "maxItems": MOST_FACTORS, "items": factor}
    tables = {
        "version": {"description": "The version of the format.", "const": keys.VERSION},
        "budget": budget,
        "stage": {"type": "array", "minItems": 1, "maxItems": limits.MOST_STAGES, "items": stage},
        "require": {"type": "array", "maxItems": MOST_REQUIREMENTS, "items": _requirement(place)},
        "statement": _table(keys.StatementKeys),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dpcalc plan",
        **_object(tables, ["budget", "stage"]),
        "definitions": {
            "number": {"type": "string", "pattern": f"^{_POWER}(/{_POWER})?$"},
            "reference": _object(place | {"map": {"type": "object"}}, []) | {"allOf": _IN_A_CONFIG},
            "section": _object(place, []) | _IN_A_CONFIG[0],
            "product": _object({"product": factors}, ["product"]),
        },
    }


def _requirement(place: Schema) -> Schema:
    bound = {"anyOf": [{"type": "number"}, _defined("number")]}
    conditions = {
        "equals": {"description": "The value that the key must have."},
        "at_most": {"description": "The largest number that the key may have.", **bound},
        "at_least": {"description": "The smallest number that the key may have.", **bound},
        "absent": {"description": "The key must be missing or empty.", "const": True},
    }
    return _object(place | conditions, []) | {"allOf": [*_IN_A_CONFIG, _exactly_one(keys.CONDITIONS)]}


def _stage(kind: str) -> Schema:
    mechanism = DpSgd.mechanism if kind in keys.SAVED_KEYS else kind
    table = _table(keys.STAGE_KEYS[kind], _ALSO_REQUIRED.get(kind, ("mechanism", "sigma")))
    table["properties"]["mechanism"]["anyOf"] = _forms(Choice([mechanism]))
    if kind == DpSgd.mechanism:
        noise = [["sigma"], ["noise_multiplier"], ["target_epsilon", "target_delta"]]
        table["allOf"].append({"anyOf": [{"required": names} for names in noise]})
    return {"title": kind, **table}


def _table(group: Group, also_required: Collection[str] = ()) -> Schema:
    properties: Schema = {}
    required = []
    for name, option in options_of(group).items():
        names = (name, *option.aliases)
        properties |= {
            each: {"description": option.help, "anyOf": _forms(option.kind.in_gate)} for each in names
        }
        if option.required or name in also_required:
            required.append({"anyOf": [{"required": [each]} for each in names]})
    return _object(properties, []) | ({"allOf": required} if required else {})


def _forms(kind: Kind) -> list[Schema]:
    """The ways in which a plan can write a value of this kind."""
    forms: list[Schema]
    if isinstance(kind, OrAuto):
        return _forms(kind.other)  # A plan says what the job does, and leaves nothing to be chosen.
    if kind is keys.SECTION:
        return [_defined("section")]
    if isinstance(kind, Several):
        # Text can be a whole list, with commas.
        each = {"anyOf": [*_forms(kind.each), _TEXT]}
        forms = [each, {"type": "array", "minItems": 1, "maxItems": kind.most, "items": each}]
        return (
            [*forms, {"type": "object", "additionalProperties": each}] if isinstance(kind, Named) else forms
        )
    if isinstance(kind, Real):
        number = {
            "type": "integer" if isinstance(kind, Count) else "number",
            "exclusiveMinimum" if kind.limit.above else "minimum": kind.limit.least,
            "exclusiveMaximum" if kind.limit.below else "maximum": kind.limit.most,
        }
        forms = [number, _defined("number"), _defined("reference"), _defined("product")]
        return [*forms, {"const": 0}] if kind.limit.or_zero else forms
    if isinstance(kind, Choice):
        any_spelling = "|".join("".join(map(_either_case, word)) for word in kind.choices)
        return [
            {"enum": list(kind.choices)},
            {"type": "string", "pattern": f"^ *({any_spelling}) *$"},
            _defined("reference"),
        ]
    return [{"type": "boolean"} if kind is SWITCH else _TEXT, _defined("reference")]


def _either_case(letter: str) -> str:
    return "[-_]" if letter == "-" else f"[{letter}{letter.upper()}]"


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _exactly_one(names: Collection[str]) -> Schema:
    return {"oneOf": [{"required": [name]} for name in names]}


def _defined(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
