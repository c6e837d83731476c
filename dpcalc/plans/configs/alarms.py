"""What else in a plan's configs could override or disable the values that it reads."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from dpcalc.plans.configs import hydra_layers
from dpcalc.plans.configs.conflicts import conflicts
from dpcalc.plans.configs.hydra_layers import Layer, Merge
from dpcalc.plans.configs.setting_roles import Role, is_unrelated, role_of
from dpcalc.plans.configs.settings import Setting, settings_of, words
from dpcalc.plans.plan import Alarm, StageTable
from dpcalc.plans.references import Keys, Reference, Resolver, alias_target, place_of
from dpcalc.plans.values import Hazard, Unclear, as_toml, described, is_harmless, quoted, same

_SWEEPS = words("sweep sweeps grid search matrix parameters override overrides")
_TEMPLATES = words("base default defaults common shared template tpl x")
_HYDRA_SWEEPS = (("hydra", "sweeper", "params"), ("hydra", "sweeper", "search_space"))
_NOISE_KEYS = ("sigma", "noise_multiplier", "scale", "target_epsilon")


@dataclass(frozen=True, kw_only=True)
class _Use:
    """A key that the plan reads."""

    reference: Reference
    stage: int | None = None
    """None for the budget and for a requirement."""
    name: str


@dataclass(frozen=True, kw_only=True)
class _Finding:
    seen: Reference
    reason: str
    is_file_name: bool = False


def find_alarms(
    stages: Sequence[StageTable],
    budget: Sequence[Reference],
    required: Sequence[Reference],
    resolver: Resolver,
) -> tuple[Alarm, ...]:
    """The alarms on keys that no requirement is about. Where there is one, it decides."""
    uses = [_Use(reference=each, name="budget") for each in budget]
    uses += [_Use(reference=each, name="require") for each in required]
    for index, stage in enumerate(stages):
        for name, references in stage.references.items():
            uses += [_Use(reference=each, stage=index, name=name) for each in references]
    uses += [
        replace(use, reference=replace(use.reference, keys=keys))
        for use in uses
        for keys in use.reference.aliased
    ]
    real = cache(os.path.realpath)

    def place(reference: Reference) -> tuple[object, Keys]:
        return reference.composition or real(reference.path), reference.keys

    by_config = defaultdict(list)
    for use in uses:
        by_config[place(use.reference)[0]].append(use)
    findings: list[_Finding] = []
    roles: dict[int, list[tuple[Setting, Role]]] = defaultdict(list)
    for of_config in by_config.values():
        path, composition = of_config[0].reference.path, of_config[0].reference.composition
        if composition:
            layer = Layer(
                path=path, package=(), document=resolver.composed[composition], composition=composition
            )
        for merge in [Merge(layers=[layer])] if composition else hydra_layers.merges_around(path, resolver):
            findings += _in_merge(path, merge, of_config, roles, stages)
    # A key that a stage reads is accounted for. The budget's epsilon is the job's only if it is a target.
    read = {
        place(use.reference)
        for use in uses
        if use.stage is not None or "target" not in words(str(use.reference.keys[-1]))
    }
    for index, of_stage in roles.items():
        for setting, reason in conflicts(stages[index], of_stage):
            if place(setting.written) not in read:
                findings.append(_Finding(seen=setting.written, reason=reason))
    unsettled = {place(each.seen): each for each in reversed(findings)}
    for reference in required:
        unsettled.pop(place(reference), None)
    return tuple(_alarm(finding, resolver.folder) for finding in reversed(unsettled.values()))


def _in_merge(
    path: Path,
    merge: Merge,
    uses: list[_Use],
    roles: dict[int, list[tuple[Setting, Role]]],
    stages: Sequence[StageTable],
) -> Iterator[_Finding]:
    """What Hydra or a sweep changes. The settings that concern each stage are added to `roles`."""
    place = hydra_layers.position_of(path, merge)
    if place is None:
        for entry in hydra_layers.choices_beside(path, merge):
            yield _Finding(seen=entry, reason=f"so by default Hydra does not use {path}", is_file_name=True)
        return
    for gap in merge.layers:
        if isinstance(gap, Reference):
            reason = f"which dpcalc cannot follow, and which may change the job beside {path}"
            yield _Finding(seen=gap, reason=reason, is_file_name=True)
    own = merge.layers[place]
    assert isinstance(own, Layer)
    layers = [layer for layer in merge.layers if isinstance(layer, Layer)]
    settings = settings_of(layers)
    uses = [
        replace(use, reference=replace(use.reference, keys=(*own.package, *use.reference.keys)))
        for use in uses
    ]
    if len(layers) > 1:
        yield from _overrides(own, settings, uses)
    yield from _sweeps(settings, uses)
    yield from _abbreviations(settings, uses)
    # A release that reads from a section must not hide that section from the trainings.
    trainings = {index for index, stage in enumerate(stages) if stage.is_training}
    for among in (trainings, set(range(len(stages))) - trainings):
        for stage, setting, role in _concerns(settings, uses, among):
            roles[stage].append((setting, role))


def _prefixes(keys: Keys) -> list[Keys]:
    return [keys[:length] for length in range(len(keys) + 1)]


def _overrides(own: Layer, settings: dict[Keys, Setting], uses: list[_Use]) -> Iterator[_Finding]:
    """The settings of other files that take the place of a key that the plan reads."""
    read = {use.reference.keys: use.reference.value for use in uses}
    on_the_way = {prefix for keys in read for prefix in _prefixes(keys)}
    for keys, setting in settings.items():
        if keys in read and same(setting.value, read[keys]):
            continue
        if setting.written.path == own.path:
            if keys in read and alias_target(keys, setting.written.value):
                yield _Finding(seen=setting.written, reason="which is another value once Hydra has composed")
        elif keys in on_the_way or any(prefix in read for prefix in _prefixes(keys)):
            yield _Finding(seen=setting.written, reason=f"which Hydra uses in place of what {own.path} says")


def _sweeps(settings: dict[Keys, Setting], uses: list[_Use]) -> Iterator[_Finding]:
    read_names = {words(str(use.reference.keys[-1]).rpartition(".")[2]) for use in uses}
    read_sections = {use.reference.keys[0] for use in uses}
    commands = {use.reference.keys[:-1] for use in uses}
    for keys, setting in settings.items():
        if isinstance(setting.value, Hazard) and keys[:-1] in commands:
            yield _Finding(seen=setting.written, reason=setting.value.reason)
        if not keys or any(isinstance(key, int) for key in keys) or setting.value is None:
            continue
        in_sweep = keys[0] not in read_sections and words(str(keys[0])) & _SWEEPS
        if keys[:3] in _HYDRA_SWEEPS or keys[-1] == "--multirun":
            yield _Finding(
                seen=setting.written, reason="so Hydra may run the job many times, with other values"
            )
        elif in_sweep and read_names.intersection(setting.names[1:]):
            yield _Finding(seen=setting.written, reason="which may replace a value that the plan reads")


def _abbreviations(settings: dict[Keys, Setting], uses: list[_Use]) -> Iterator[_Finding]:
    """argparse takes the start of a flag for the flag."""
    read = {use.reference.keys for use in uses}
    for *section, flag in read:
        for end in range(len("--x"), len(str(flag)) if str(flag).startswith("--") else 0):
            start = (*section, str(flag)[:end])
            if start in settings and start not in read and settings[start].written.path.suffix != ".py":
                yield _Finding(seen=settings[start].written, reason=f"which the job may take for {flag}")


def _concerns(
    settings: dict[Keys, Setting], uses: list[_Use], stages: set[int]
) -> Iterator[tuple[int, Setting, Role]]:
    """Each setting with a role, for the stages that read from the nearest section around it."""
    readers: dict[Keys, set[int]] = defaultdict(set)
    holds_noise: set[Keys] = set()
    for use in uses:
        for section in _prefixes(use.reference.keys[:-1]):
            if use.stage is not None and use.stage in stages:
                readers[section].add(use.stage)
            if use.name in _NOISE_KEYS and (section or len(use.reference.keys) == 1):
                holds_noise.add(section)
    noise_names = {
        words(str(use.reference.keys[-1])) for use in uses if use.name in ("sigma", "noise_multiplier")
    }
    if any(use.name == "budget" for use in uses):
        readers[()] |= stages
    if not any(readers.values()):
        return
    for keys, setting in settings.items():
        section = next((each for each in reversed(_prefixes(keys[:-1])) if each in readers), ())
        between = keys[len(section) : -1]
        # An item of a list, or a table under a pyproject's [tool], stands apart from its neighbours.
        if section == ("tool",) and between:
            continue
        if any(isinstance(key, int) for key in keys[len(section) :]):
            continue
        if any(is_unrelated(words(str(key))) for key in between):
            continue
        # Where a section that the plan reads has a template's key, that one counts.
        is_template = not section and between and words(str(keys[0])) <= _TEMPLATES
        if is_template and any((*each, *keys[1:]) in settings for each in readers if each):
            continue
        if isinstance(setting.value, Unclear) and setting.value.in_code:
            continue
        role = role_of(setting, beside_noise=keys[:-1] in holds_noise)
        # A subclass, a call or `args.noise = 0` sets a name of a Python file again, in another section.
        is_python = setting.written.path.suffix.lower() == ".py"
        if role is None and is_python and words(str(keys[-1])) in noise_names:
            role = Role.NOISE
        if role:
            yield from ((stage, setting, role) for stage in readers[section])


def _alarm(finding: _Finding, folder: Path) -> Alarm:
    seen = finding.seen
    key = ".".join(map(str, seen.keys))
    value = seen.value.text if isinstance(seen.value, Unclear) else seen.value
    printable = is_harmless(value) or (finding.is_file_name and hydra_layers.is_config_name(value))
    require = None
    if value is not None or seen.value is None:
        # The text of an expression stays text, even where it spells a number.
        written = quoted(value) if isinstance(seen.value, Unclear) else as_toml(value)
        condition = f"equals = {written if printable else quoted('ITS VALUE')}"
        lines = (f"{name} = {text}" for name, text in place_of(seen, folder).items())
        require = "\n".join(["[[require]]", *lines, "absent = true" if value is None else condition])
    said = as_toml(value) if printable else described(seen.value)
    return Alarm(
        file=str(seen.path),
        key=key,
        message=f"{key} in {seen.path} is {said}, {finding.reason}.",
        require=require,
    )
