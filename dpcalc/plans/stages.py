"""One [[stage]] table, of any kind. A plan has no default that could understate a cost."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dpcalc.errors import InputError
from dpcalc.files import path_of, within
from dpcalc.plans import documents, flower, keys, opacus
from dpcalc.plans.faint_noise import FaintNoise
from dpcalc.plans.plan import PlanStage
from dpcalc.plans.references import Resolver, require_known
from dpcalc.plans.tables import read_table, text
from dpcalc.runs import limits
from dpcalc.runs.composition import compose
from dpcalc.runs.describe_federation import describe_federation
from dpcalc.runs.federation import Federation
from dpcalc.runs.parsing import choice, either
from dpcalc.runs.stage_options import DEFAULT_MECHANISM, describe_stage
from dpcalc.runs.state import State, read_state

_KEYS = {kind: keys.by_name(stage_keys) for kind, stage_keys in keys.STAGE_KEYS.items()}
_BUDGET_KEYS = keys.by_name(keys.BUDGET_KEYS)

NO_SAMPLING = (
    "Give `sampling`, as a gate never guesses how batches are drawn: poisson if each record joins each batch "
    "independently, as with Opacus's loader, or shuffle if the loader shuffles."
)


def read_stage(table: Mapping[str, object], index: int, resolver: Resolver) -> PlanStage:
    """The stage at `index`, which counts from 0."""
    faint = FaintNoise()
    stage = _stage(table, index, resolver, faint)
    return replace(stage, faint_noise=faint.least)


def _stage(table: Mapping[str, object], index: int, resolver: Resolver, faint: FaintNoise) -> PlanStage:
    kind = _kind(table, resolver)
    _require_keys(table, kind)
    read = read_table(table, _KEYS[kind], resolver)
    with read.traced():
        values = faint.zeroed(read.values)
        stage = PlanStage(
            name=text("name", values.pop("name", f"stage {index + 1}")),
            kind=kind,
            repeat=limits.REPEAT.count("repeat", values.pop("repeat", 1)),
            sources=read.sources,
            references=read.references,
        )
        if kind == keys.FEDERATED:
            return replace(stage, federation=_federation(values))
        if "sampling" in _KEYS[kind] and "sampling" not in values:
            raise InputError(NO_SAMPLING)
        if kind not in keys.SAVED_KINDS:
            return replace(stage, parts=(describe_stage(values),))
        path = resolver.folder / path_of(kind, values[kind])
        return _saved(
            replace(stage, sources={**read.sources, kind: str(path)}), path, values, resolver, faint
        )


def _kind(table: Mapping[str, object], resolver: Resolver) -> str:
    if saved := [kind for kind in keys.SAVED_KINDS if kind in table]:
        if len(saved) > 1:
            raise InputError(f"`{saved[0]}` and `{saved[1]}` are two histories. Give each its own stage.")
        return saved[0]
    if "mechanism" not in table:
        return DEFAULT_MECHANISM
    read = read_table({"mechanism": table["mechanism"]}, _KEYS[DEFAULT_MECHANISM], resolver)
    with read.traced():
        return choice("mechanism", read.values["mechanism"], keys.MECHANISM.choices)


def _require_keys(table: Mapping[str, object], kind: str) -> None:
    for name in table:
        if name in _KEYS[kind]:
            continue
        owners = [other for other in keys.MECHANISM.choices if name in _KEYS[other]]
        if name in _BUDGET_KEYS and (name == "delta" or not owners):
            raise InputError(f"`{name}` holds for all stages together. Move it under [budget].")
        if owners and kind in keys.SAVED_KINDS:
            raise InputError(f"`{name}` has no place beside `{kind}`, whose file says what ran. Take it out.")
        if owners:
            raise InputError(
                f"`{name}` is a key of `mechanism` {either(owners)}, and this stage is {kind}. "
                "Set `mechanism`, or take the key out."
            )
        require_known([name], [*_KEYS[kind], *(keys.SAVED_KINDS if kind == DEFAULT_MECHANISM else ())])


def _federation(values: dict[str, object]) -> Federation:
    federation = describe_federation({name: value for name, value in values.items() if name != "mechanism"})
    if federation.level == "client":
        if not values.keys() & {"client_sizes", "weights"}:
            raise InputError(
                'Give `client_sizes`, as FedAvg weights clients by size, or set `weights` to "equal".'
            )
    elif "sampling" not in values:
        raise InputError(NO_SAMPLING)
    elif not values.keys() & {"local_epochs", "local_steps"}:
        raise InputError("Give `local_epochs` or `local_steps`: how long a client trains in one round.")
    return federation


def _saved(
    stage: PlanStage, path: Path, values: Mapping[str, object], resolver: Resolver, faint: FaintNoise
) -> PlanStage:
    if stage.kind == "opacus":
        choice("mechanism", values.get("mechanism", DEFAULT_MECHANISM), [DEFAULT_MECHANISM])
        sampling = opacus.sampling_of(values["sampling"])
        saved = resolver.document(path) if documents.is_document(path) else opacus.load_checkpoint(path)
        with within(path):
            parts = opacus.stages(faint.within(saved), sampling, values.get("epochs"))
            return replace(stage, parts=tuple(parts))
    saved = faint.within(resolver.document(path))
    with within(path):
        if stage.kind == "flower":
            return replace(stage, parts=tuple(flower.stages(saved)))
        return _recorded(stage, read_state(saved))


def _recorded(stage: PlanStage, state: State) -> PlanStage:
    if not state.stages:
        raise InputError("`stages` is empty, so the accountant saw no step. Save it after training.")
    composed = compose(state.stages, adjacency=state.adjacency, group_size=state.group_size)
    # A release's sensitivity refers to the accountant's own unit, even where that was the default.
    has_release = not all(part.training for part in state.stages)
    assumes: dict[str, object] = {}
    if has_release or state.adjacency:
        assumes["adjacency"] = composed.adjacency
    if has_release or state.group_size > 1:
        assumes["group_size"] = composed.group_size
    return replace(stage, parts=state.stages, assumes=assumes)
