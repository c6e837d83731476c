"""The JSON Schema of a plan, for editors. It checks single keys; `check` also checks how they combine."""

import json
from typing import Any

from dpcalc.plans import keys
from dpcalc.plans.references import MOST_FACTORS
from dpcalc.plans.requirements import MOST_REQUIREMENTS
from dpcalc.runs import limits
from dpcalc.runs.stage_options import DEFAULT_MECHANISM, Key

Schema = dict[str, Any]

_REFERENCE = {"$ref": "#/definitions/reference"}
_PRODUCT = {"$ref": "#/definitions/product"}
_TEXT = {"type": "string", "minLength": 1}
_NUMBER_AS_TEXT = {"type": "string", "pattern": "^[0-9 _.eE+/%-]+$"}


def schema_text() -> str:
    """The content of the published file."""
    return json.dumps(schema(), indent=1) + "\n"


def schema() -> Schema:
    """Draft 7, the latest that TOML editors all read."""
    budget = _table(keys.BUDGET_KEYS) | {"oneOf": [{"required": [name]} for name in keys.MEASURES]}
    stages = {"type": "array", "minItems": 1, "maxItems": limits.MOST_STAGES, "items": _stage()}
    exact_keys = {"type": "array", "minItems": 1, "items": {"type": ["string", "integer"]}}
    place = {"file": _TEXT, "key": {"anyOf": [_TEXT, exact_keys]}}
    factors = {"type": "array", "minItems": 1, "maxItems": MOST_FACTORS}
    factor = {"anyOf": [{"type": "integer", "minimum": 1}, _NUMBER_AS_TEXT, _REFERENCE]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dpcalc plan",
        **_object(
            {
                "version": {"description": "The version of the format.", "const": keys.VERSION},
                "budget": budget,
                "stage": stages,
                "require": {"type": "array", "maxItems": MOST_REQUIREMENTS, "items": _requirement(place)},
                "statement": _table(keys.STATEMENT_KEYS),
            },
            ["budget", "stage"],
        ),
        "definitions": {
            "reference": _object(place, ["file", "key"]),
            "product": _object({"product": factors | {"items": factor}}, ["product"]),
        },
    }


def _requirement(place: Schema) -> Schema:
    bound = {"anyOf": [{"type": "number"}, _NUMBER_AS_TEXT]}
    conditions = {
        "equals": {"description": "The value that the key must have."},
        "at_most": {"description": "The largest number that the key may have.", **bound},
        "at_least": {"description": "The smallest number that the key may have.", **bound},
        "absent": {"description": "The key must be missing or empty.", "const": True},
    }
    one_condition = {"oneOf": [{"required": [name]} for name in keys.CONDITIONS]}
    return _object(place | conditions, ["file", "key"]) | one_condition


def _stage() -> Schema:
    kinds = []
    for kind, stage_keys in keys.STAGE_KEYS.items():
        table = _table(stage_keys)
        if kind not in keys.SAVED_KINDS:
            table["properties"]["mechanism"]["anyOf"][0] = {"const": kind}
            if kind != DEFAULT_MECHANISM:
                table["required"].append("mechanism")
        kinds.append({"title": kind, **table})
    return {"anyOf": kinds}


def _table(table_keys: tuple[Key, ...]) -> Schema:
    properties = {
        name: {"description": key.meaning, "anyOf": _forms(key)}
        for name, key in keys.by_name(table_keys).items()
    }
    table = _object(properties, [key.name for key in table_keys if key.required and not key.aliases])
    either = [
        {"anyOf": [{"required": [name]} for name in (key.name, *key.aliases)]}
        for key in table_keys
        if key.required and key.aliases
    ]
    return table | ({"allOf": either} if either else {})


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _forms(key: Key) -> list[Schema]:
    if isinstance(key, keys.SwitchKey):
        return [{"type": "boolean"}, _REFERENCE]
    if key.limit is None:
        return [{"enum": list(key.choices)} if key.choices else _TEXT, _REFERENCE]
    number = {
        "type": "integer" if key.whole else "number",
        "exclusiveMinimum" if key.limit.above else "minimum": key.limit.least,
        "exclusiveMaximum" if key.limit.below else "maximum": key.limit.most,
    }
    zero: list[Schema] = [{"const": 0}] * key.limit.or_zero
    if isinstance(key, keys.ListKey):
        each = {"anyOf": [number, *zero, _TEXT, _REFERENCE]}
        by_name = {"type": "object", "additionalProperties": each}
        return [each, {"type": "array", "minItems": 1, "items": each}, by_name, _PRODUCT]
    return [number, *zero, _NUMBER_AS_TEXT, _REFERENCE, _PRODUCT]
