"""Whom a sweep's epsilon protects, and what it spends on a person where it protects less."""

from dataclasses import replace

from dpcalc import rounding
from dpcalc.calibration.jobs import Sweep
from dpcalc.calibration.results import Calibration
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.subject import Subject
from dpcalc.errors import InputError
from dpcalc.runs.limits import GROUP_SIZE


def protecting(settings: Settings, subject: Subject) -> tuple[Settings, Subject]:
    """The settings with the group size of a protected person, and the subject with its unit."""
    person, group = subject.person, settings.group_size
    if person and person.protected:
        if not person.at_one_client:
            raise InputError(
                "A `person` has rows at several clients, and no client's epsilon covers them all. Choose a "
                "`partition` that keeps each person at one client, or use fewer `clients`."
            )
        if settings.protects_clients:
            return settings, subject
        if person.examples > (group if group > 1 else GROUP_SIZE.most):
            most = f"`group_size` is {group:,}" if group > 1 else f"the limit is {GROUP_SIZE.most:,.0f}"
            raise InputError(
                f"One `person` has {person.examples:,} examples, and {most}. Keep fewer rows a person."
            )
        group = max(group, person.examples)
        unit = f"one person ({person.column}), with up to {rounding.counted(group, 'example')}"
        return replace(settings, group_size=group), replace(subject, unit=unit)
    if group > 1:
        where = " at one client" if settings.federation else ""
        subject = replace(subject, unit=f"a group of up to {group:,} examples{where}, each {subject.unit}")
    if subject.examples_per_row > group:
        note = (
            "Windows overlap, so epsilon does not protect one row. For that, set `group_size` "
            f"{subject.examples_per_row:,}, or leave out `stride`."
        )
        subject = replace(subject, notes=(*subject.notes, note))
    return settings, subject


def with_person_epsilon(
    result: Calibration, settings: Settings, subject: Subject, sweep: Sweep
) -> Calibration:
    """Each row with the epsilon of the person who has the most examples, where those are not protected."""
    result, person = replace(result, group_size=settings.group_size), subject.person
    if not person or person.examples <= settings.group_size:
        return result
    if settings.protects_clients or not settings.is_private:
        return result
    note = f"Up to {person.examples:,} examples share a value of {person.column}"
    if not person.at_one_client or person.examples > GROUP_SIZE.most:
        why = "are too many to account" if person.at_one_client else "can be at several clients"
        note += f", and no epsilon here covers them all: they {why}."
        return replace(result, notes=(*result.notes, note))
    rows = tuple(
        replace(row, person_epsilon=max(each.planned.for_group(person.examples).epsilons(), default=None))
        for row, each in zip(result.rows, sweep.candidates, strict=True)
    )
    if all(row.person_epsilon is None for row in rows):
        note += ", and no epsilon here covers them all: this `sampling` has no proven bound for a group."
        return replace(result, notes=(*result.notes, note))
    note += ", and the person's epsilon is for all of them. To choose by it, name that column as `person`."
    return replace(result, rows=rows, person_examples=person.examples, notes=(*result.notes, note))
