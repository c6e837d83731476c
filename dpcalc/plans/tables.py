"""One table of a plan: its references are followed, and its faults traced to their files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.options.kinds import Several
from dpcalc.options.option import Group, main_names, options_of, require_known
from dpcalc.plans.keys import SECTION
from dpcalc.plans.references import Reference, Resolver
from dpcalc.runs.parsing import shown

_SOURCES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Resolved:
    """A table's values, with no reference left."""

    values: dict[str, object]
    references: dict[str, list[Reference]]
    """The config keys behind each value, under its key as the plan spells it."""
    group: Group

    @property
    def sources(self) -> dict[str, str]:
        return {name: " and ".join(map(str, read[:_SOURCES_SHOWN])) for name, read in self.references.items()}

    @contextmanager
    def traced(self) -> Iterator[None]:
        """End a message with the config key behind its option or, if it is about several, behind each."""
        try:
            yield
        except InputError as error:
            for name, source in self.sources.items():
                if error.option in (None, main_names(self.group)[name]):
                    error.args += (f"`{name}` comes from {source}.",)
            raise


def resolve_table(table: Mapping[str, object], group: Group, resolver: Resolver) -> Resolved:
    """Follow the references of a table whose keys are those of `group`."""
    names, resolved = main_names(group), Resolved(values={}, references={}, group=group)
    require_known(table, names)
    for name, value in table.items():
        if isinstance(value, float | int):  # Most values, and thousands of stages wait for them.
            resolved.values[name] = value
            continue
        kind = options_of(group)[names[name]].kind
        if kind is SECTION:
            resolved.values[name] = value
            continue
        resolved.values[name], references = resolver.resolve(name, value, several=isinstance(kind, Several))
        if references:
            resolved.references[name] = references
    return resolved


def require_table(name: str, value: object) -> Mapping[str, object]:
    """`value`, if it is a table."""
    if not isinstance(value, Mapping):
        raise InputError(f"`{name}` must be a table of keys, not {shown(value)}.")
    return value
