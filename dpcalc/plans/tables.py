"""One table of a plan: its references are followed, and its faults traced to their files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.plans.keys import ListKey
from dpcalc.plans.references import Reference, Resolver
from dpcalc.runs.options import ALIASES
from dpcalc.runs.parsing import shown
from dpcalc.runs.stage_options import Key

_SOURCES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table's values, with no reference left."""

    values: dict[str, object]
    references: dict[str, list[Reference]]

    @property
    def sources(self) -> dict[str, str]:
        """For each key that was read from another file, where."""
        return {name: " and ".join(map(str, read[:_SOURCES_SHOWN])) for name, read in self.references.items()}

    @contextmanager
    def traced(self) -> Iterator[None]:
        """End a message with the config key behind each value that it names."""
        try:
            yield
        except InputError as error:
            origins = (
                f" `{name}` comes from {source}."
                for name, source in self.sources.items()
                if f"`{name}`" in str(error) or f"`{ALIASES.get(name)}`" in str(error)
            )
            raise InputError(f"{error}{''.join(origins)}") from None


def read_table(table: Mapping[str, object], keys: Mapping[str, Key], resolver: Resolver) -> Table:
    """Resolve the values of a table whose keys are all among `keys`."""
    read = Table(values={}, references={})
    for name, value in table.items():
        read.values[name], sources = resolver.resolve(name, value, several=isinstance(keys[name], ListKey))
        if sources:
            read.references[name] = sources
    return read


def require_table(name: str, value: object) -> Mapping[str, object]:
    """`value`, if it is a table."""
    if not isinstance(value, Mapping):
        raise InputError(f"`{name}` must be a table of keys, not {shown(value)}.")
    return value


def text(name: str, value: object) -> str:
    """`value`, if it is text that says something."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"`{name}` must be text that is not empty, not {shown(value)}.")
    return value
