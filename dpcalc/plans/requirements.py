"""[[require]]: what a plan says must hold in the job's config."""

from collections.abc import Mapping
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.files import within
from dpcalc.options.option import require_known
from dpcalc.plans.keys import CONDITIONS
from dpcalc.plans.references import PLACE_KEYS, Reference, Resolver, names_a_value
from dpcalc.plans.tables import require_table
from dpcalc.plans.values import as_number, as_toml, described, same
from dpcalc.runs.parsing import either, number

MOST_REQUIREMENTS = 1000


@dataclass(frozen=True, kw_only=True)
class Requirement:
    """One [[require]] table, and whether the config meets it."""

    file: str
    key: str
    condition: str
    """As the plan writes it, such as "at_most = 4"."""
    holds: bool
    found: str
    """What the config has. Text that could be a secret is not repeated."""

    def __str__(self) -> str:
        return f"{self.key} in {self.file} is {self.found}, and the plan requires {self.condition}."


def read_requirements(tables: object, resolver: Resolver) -> list[tuple[Requirement, Reference]]:
    """Each requirement, with the key that it is about."""
    if not isinstance(tables, list | tuple):
        raise InputError(
            "`require` must be a list of tables. Start each with [[require]], in double brackets."
        )
    if len(tables) > MOST_REQUIREMENTS:
        raise InputError(f"There are over {MOST_REQUIREMENTS:,} [[require]] tables. Keep those that matter.")
    read = []
    for place, table in enumerate(tables, start=1):
        with within(f"Requirement {place}"):
            read.append(_requirement(require_table("require", table), resolver))
    return read


def _requirement(table: Mapping[str, object], resolver: Resolver) -> tuple[Requirement, Reference]:
    require_known(table, (*PLACE_KEYS, *CONDITIONS))
    if not names_a_value(table):
        raise InputError('Give `file` and `key`, as in file = "train.yaml" and key = "privacy.enabled".')
    conditions = [name for name in CONDITIONS if name in table]
    if len(conditions) != 1:
        raise InputError(f"Give exactly one of {either(CONDITIONS)}. A range takes two [[require]] tables.")
    condition = conditions[0]
    written = resolver.find(table, may_be_absent=True)
    # A requirement can also be on the text of an alias.
    reference = written if same(written.value, table[condition]) else resolver.followed(written)
    requirement = Requirement(
        file=str(reference.path),
        key=".".join(map(str, reference.keys)),
        holds=_holds(condition, table[condition], reference.value),
        condition=f"{condition} = {as_toml(table[condition])}",
        found=described(reference.value),
    )
    return requirement, reference


def _holds(condition: str, expected: object, found: object) -> bool:
    if condition == "absent":
        if expected is not True:
            raise InputError(
                "`absent` can only be true. To require a value, use equals, at_most or at_least."
            )
        return found is None
    if condition == "equals":
        if expected is None:
            raise InputError("`equals` is empty. Give a value, or use `absent`.")
        return same(found, expected)
    bound, value = number(condition, expected), as_number(found)
    if value is None:
        return False
    return value <= bound if condition == "at_most" else value >= bound
