"""A result as a study saves it. A folder gets shared, so it names no person and no rare class."""

from dataclasses import replace

from dpcalc.calibration.results import Calibration
from dpcalc.calibration.subject import Subject


def anonymous(result: Calibration, subject: Subject) -> Calibration:
    """Number the rare classes and slices and a column's clients, and drop the notes that quote the data."""
    notes = [note for note in result.notes if note not in subject.quoting_notes]
    aliases = {name: f"rare class {number}" for number, name in enumerate(subject.rare_classes, start=1)}
    if aliases:
        notes.append("A saved study numbers the rare classes, since their names could point to a person.")
    rare = subject.slices.rare if subject.slices else ()
    hidden = {value: f"unnamed value {number}" for number, value in enumerate(rare, start=1)}
    if hidden:
        notes.append("A saved study numbers the slices whose values could point to a person.")
    federation = result.federation
    # Nothing in a column tells a hospital from a patient.
    if federation and federation.partition.startswith("column"):
        names = dict.fromkeys(row.client for row in federation.rows)
        numbers = {name: str(number) for number, name in enumerate(names, start=1)}
        federation = replace(
            federation, rows=tuple(replace(row, client=numbers[row.client]) for row in federation.rows)
        )
        notes.append("A saved study numbers the clients, in the order of their names, which may be people's.")
    return replace(
        result,
        classes=tuple(aliases.get(name, name) for name in result.classes),
        federation=federation,
        slices=tuple(replace(row, value=hidden.get(row.value, row.value)) for row in result.slices),
        notes=tuple(notes),
    )
