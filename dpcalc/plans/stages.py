"""One [[stage]] table, of any kind. A plan has no default that could understate a cost."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.option import Values, main_names, read
from dpcalc.options.stages import (
    NO_SAMPLING,
    StageKeys,
    describe,
    mechanism_of,
    require_keys_of,
    require_stated,
)
from dpcalc.plans import documents
from dpcalc.plans.keys import PLAN_MECHANISMS, SAVED_KEYS, STAGE_KEYS
from dpcalc.plans.plan import StageTable
from dpcalc.plans.references import Reference, Resolver
from dpcalc.plans.tables import Resolved, resolve_table
from dpcalc.plans.values import as_number
from dpcalc.runs.dp_sgd import DpSgd, describe_dp_sgd
from dpcalc.runs.history import History


def read_stage_table(table: Mapping[str, object], index: int, resolver: Resolver) -> StageTable:
    """The stage at `index`, which counts from 0."""
    kind = _kind(table, resolver)
    resolved = resolve_table(table, STAGE_KEYS[kind], resolver)
    sources = resolved.sources
    with resolved.traced():
        values = {"name": f"stage {index + 1}"} | read(STAGE_KEYS[kind], resolved.values, gate=True)
        if kind in SAVED_KEYS:
            path = resolver.folder / values[kind]
            stage = describe(partial(_history, kind, path, resolver), values)
            return StageTable(
                stage=stage, kind=kind, references=resolved.references, sources=sources | {kind: str(path)}
            )
        if kind == DpSgd.mechanism:
            return _training(values, resolved, resolver)
        described = describe(PLAN_MECHANISMS[kind].describe, values)
        require_stated(values)
    return StageTable(stage=described, kind=kind, references=resolved.references, sources=sources)


def _training(values: Values, resolved: Resolved, resolver: Resolver) -> StageTable:
    trainer, notes = None, list[str]()
    if "huggingface" in values:
        from dpcalc.plans.huggingface import read_trainer

        trainer = read_trainer(values["huggingface"], values, resolver)
        values = values | trainer.values()
        resolved.references.update(trainer.references)
    elif "devices" in values:
        raise InputError("`devices` is for `huggingface`. Without that, multiply them into `batch_size`.")
    target = {name: values[name] for name in values if name.startswith("target_")}
    if not target and "sigma" not in values:
        raise InputError(
            "Give `sigma`: the noise's standard deviation divided by the clip norm. If the job's library "
            "chooses it, give `target_epsilon` and `target_delta`."
        )
    stage = describe(describe_dp_sgd, values | {"sigma": 1} if target else values)
    if "sampling" not in values:
        raise InputError(NO_SAMPLING)
    if trainer:
        stage, notes = trainer.adjusted(stage)
    if target:
        from dpcalc.plans.target_noise import with_target_noise

        if trainer:
            values, parts = values | {"epochs": trainer.epochs}, [trainer.device_batch]
        else:
            parts = _batch_parts(resolved.references.get("batch_size", []))
        stage, note = with_target_noise(stage, values, parts)
        notes.append(note)
    return StageTable(
        stage=stage,
        kind=stage.mechanism,
        references=resolved.references,
        sources=resolved.sources,
        target=target,
        devices=values.get("devices"),
        notes=tuple(notes),
    )


def _batch_parts(factors: list[Reference]) -> list[int]:
    """The factors of a batch that can be the batch of a loader: by their names, or else all."""
    names = [str(factor.keys[-1]).lower() for factor in factors]
    named = [each for each, name in zip(factors, names, strict=True) if "batch" in name and "acc" not in name]
    return [int(size) for each in named or factors if 1 <= (size := as_number(each.value) or 0) < math.inf]


def _kind(table: Mapping[str, object], resolver: Resolver) -> str:
    """What the table describes, once it is clear that its keys belong to that."""
    mechanism = DpSgd.mechanism
    if "mechanism" in table:
        named = resolve_table({"mechanism": table["mechanism"]}, StageKeys, resolver)
        with named.traced():
            mechanism = mechanism_of(named.values, PLAN_MECHANISMS)
    saved = [kind for kind in SAVED_KEYS if kind in table]
    if not saved:
        require_keys_of(mechanism, table, PLAN_MECHANISMS, also=SAVED_KEYS)
        return mechanism
    own = main_names(SAVED_KEYS[saved[0]])
    for name in table:
        is_misplaced = name not in own and any(name in main_names(keys) for keys in STAGE_KEYS.values())
        if is_misplaced or (name == "mechanism" and mechanism != DpSgd.mechanism):
            raise InputError(
                f"`{name}` has no place beside `{saved[0]}`, whose file says what ran. Take it out."
            )
    return saved[0]


def _history(kind: str, path: Path, resolver: Resolver, values: Values) -> History:
    from dpcalc.plans.saved import accountant, flower, opacus

    is_checkpoint = kind == "opacus" and not documents.is_document(path)
    saved = opacus.load_checkpoint(path) if is_checkpoint else resolver.document(path)
    with within(path):
        if kind == "opacus":
            return opacus.history(saved, values["sampling"], values.get("epochs"))
        return flower.history(saved) if kind == "flower" else accountant.history(saved)
