"""From a table to examples: the label, the group, the features, and what to do about gaps."""

from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpcalc.errors import InputError
from dpcalc.training.data.amounts import are_amounts, coded_amounts, strata
from dpcalc.training.data.labels import FEW_CLASSES, check_classes, code, listed, plain_number, tidy
from dpcalc.training.data.records import Array, Coded, Examples
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables import columns, counters, ids
from dpcalc.training.data.tables.columns import Categories
from dpcalc.training.data.tables.copies import copies
from dpcalc.training.data.tables.numerals import Marks, decimal_marks
from dpcalc.training.data.tables.table import USUAL_LABELS, DataTable, fold, remarked

Features = dict[str, Array | Categories]


def table_examples(table: DataTable, settings: DataSettings, like: Examples | None = None) -> Examples:
    """One example for each row. A held-out table takes the columns and types of `like`."""
    table = _without_blank_rows(table)
    label = _only(table, settings.label or _usual_label(table), "`label`")
    group = _group(table, settings, held_out=like is not None)
    person = _only(table, settings.person, "`person`") if settings.person and like is None else None
    for option, name in ((settings.group_option, group), ("`person`", person)):
        if name == label:
            raise InputError(f"{option} and `label` both name {listed([label])}. Change one of them.")
    texts = [column.cast(pa.string()) for column in table.cells.columns if columns.is_text(column)]
    marks = decimal_marks(texts, table.separator, settings.decimal)
    amounts = _amounts(table, label, settings, marks)
    taken = [name for name in (label, group, person) if name is not None]
    named = {name: columns.categories(table, name) for name in taken if name != label or amounts is None}
    for name, column in named.items():
        _check_spelling(table, name, column)
    if like is None:
        classes = named[label].codes if amounts is None else strata(amounts)
        features, notes, likely_ids = _features(table, settings, marks, classes, set(taken))
    else:
        features, notes = _same_features(table, like.features, marks)
    chosen = "" if settings.label else ", by its name; `label` names another"
    notes = [f"The label is the column {listed([label])}{chosen}.", *table.notes, *notes]
    gaps = {name: columns.absent_names(column) for name, column in named.items()}
    if amounts is not None:
        gaps[label] = np.isnan(amounts)
    if settings.missing == "fill":
        notes += remarked(
            {name: "Gaps filled" for name, column in features.items() if _missing(column).any()}
        )
    else:
        gaps |= {name: _missing(column) for name, column in features.items()}
    incomplete = np.logical_or.reduce(list(gaps.values()))
    keep: Array | slice = slice(None)
    if incomplete.any():
        position = int(incomplete.argmax())
        name = next(name for name, gap in gaps.items() if gap[position])
        if settings.missing == "refuse" or incomplete.all():
            raise InputError(
                f"{table.cell(name, position)} has no value; rows with a gap: {incomplete.sum():,} of "
                f"{len(incomplete):,}. Fill them in, leave the column out with `drop`, or set `missing` to "
                "drop or fill."
            )
        keep = ~incomplete
        notes.append(f"Rows left out for a missing value: {incomplete.sum():,} of {len(incomplete):,}.")
    labels = _names(named[label], keep) if amounts is None else coded_amounts(amounts[keep])
    if like is None:
        if settings.task != "next-token":
            check_classes(labels, f"{table.title}, column {listed([label])}")
        # Every site must train, but clients that are people stand for others like them.
        if group and (
            not settings.clients_are_groups
            or (counters.names_people(group) and counters.is_id(group, table.cells[group]))
        ):
            likely_ids.insert(0, group)
        whose = {person: ids.coded(table, person, keep)} if person else {}
        whose |= ids.repeated(table, likely_ids, keep, settings.window)
    else:
        whose = ids.present(table, like.ids, keep)
    features = {name: _rows(column, keep) for name, column in features.items()}
    return Examples(
        features=features,
        copies=copies(list(features.values())) if like is None and not settings.window else None,
        labels=labels,
        label=label,
        groups=None if group is None else _names(named[group], keep),
        ids=whose,
        slices=ids.slices(table, _only(table, settings.slices, "`slices`"), keep)
        if settings.slices
        else None,
        kind="table" if settings.window is None else "window",
        rows=np.arange(len(incomplete))[keep],
        notes=tuple(notes),
    )


def _without_blank_rows(table: DataTable) -> DataTable:
    blank = np.ones(len(table.rows), dtype=bool)
    for column in table.cells.columns:
        if not blank.any():
            break
        if columns.is_text(column):
            column = pc.or_kleene(column.is_null(), pc.utf8_is_space(column.cast(pa.string())))
        else:
            column = column.is_null(nan_is_null=True)
        blank &= column.to_numpy()
    if blank.all():
        raise InputError(f"{table.title} has no rows.")
    return replace(table, cells=table.cells.filter(~blank), rows=table.rows[~blank]) if blank.any() else table


def _usual_label(table: DataTable) -> str:
    names = [fold(name) for name in table.cells.column_names]
    usual = [name for name in names if name in USUAL_LABELS]
    # "class" is also a passenger's or a pupil's, and "y" a coordinate.
    last = usual == names[-1:] and not (usual == ["y"] and "x" in names and len(names) > 2)
    if last or usual in (["label"], ["target"]):
        return usual[0]
    raise InputError(f"{table.title} needs `label`, the column to predict. {table.listing}")


def _amounts(table: DataTable, label: str, settings: DataSettings, marks: Marks) -> Array | None:
    """The label's numbers, with NaN for a gap, if the task is a regression."""
    if settings.task == "regression":
        return cast(Array, columns.feature(table, label, marks, numeric=True)[0])
    if settings.task or label in table.find_all(settings.categorical, "`categorical`"):
        return None
    if len(columns.categories(table, label).cells) <= FEW_CLASSES:
        return None
    try:
        values, _ = columns.feature(table, label, marks)
    except InputError:  # Names of classes may mix numbers and words.
        return None
    if isinstance(values, Categories) or not are_amounts(values, f"{table.title}, column {listed([label])}"):
        return None
    return values


def _check_spelling(table: DataTable, name: str, column: Categories) -> None:
    """Refuse "250" beside "250.00": they are one number, but two diagnoses."""
    seen: dict[str, str] = {}
    for index, cell in enumerate(map(tidy, column.cells.to_pylist())):
        other = seen.setdefault(plain_number(cell), cell)
        if other != cell and any(text.endswith((".00", ",00")) for text in (other, cell)):
            raise InputError(
                f"{table.cell(name, int((column.codes == index).argmax()))} repeats an earlier number with "
                "other zeros, as in 7 and 7.00. Write them alike if they are one, or start them with a "
                "letter if they are two codes."
            )


def _group(table: DataTable, settings: DataSettings, *, held_out: bool) -> str | None:
    """A test set needs no groups, but where it has them its windows must keep to them."""
    if not settings.group:
        return None
    if held_out and not (settings.window and fold(settings.group) in map(fold, table.cells.column_names)):
        return None
    return _only(table, settings.group, settings.group_option)


def _only(table: DataTable, wanted: str, option: str) -> str:
    name = table.find(wanted, option)
    if [text.strip() for text in table.header].count(name) > 1:
        raise InputError(
            f"{table.title} has two columns named {listed([name])} ({option}). Rename or remove one."
        )
    return name


def _features(
    table: DataTable, settings: DataSettings, marks: Marks, labels: Array, taken: set[str]
) -> tuple[Features, list[str], list[str]]:
    """The features, the notes on them, and the other columns that may say whose a row is."""
    chosen = table.find_all(settings.columns, "`columns`")
    categorical = set(table.find_all(settings.categorical, "`categorical`"))
    asked = {*chosen, *categorical, *table.find_all(settings.keep, "`keep`")}
    unwanted = taken | set(table.find_all(settings.drop, "`drop`"))
    features: Features = {}
    remarks, sorted_by, left_out = {}, {}, []
    others = [name for name in table.cells.column_names if name not in taken | asked]
    likely_ids = [name for name in others if counters.is_id(name, table.cells[name])]
    for name in chosen or table.cells.column_names:
        if name in unwanted:
            continue
        reason = None if name in asked else counters.why_no_feature(name, table.cells[name])
        if name in categorical:
            features[name] = columns.categories(table, name)
        elif reason is None:
            column, remark = columns.feature(table, name, marks)
            reason = None if name in asked else counters.why_no_measurement(name, column, labels)
            if reason is None:
                features[name], remarks[name] = column, remark
                if not isinstance(column, Categories) and counters.in_order(column):
                    sorted_by[name] = "Kept as a feature, though the rows are in its order"
            elif reason == counters.ONE_LABEL_EACH or (
                reason == counters.IN_ORDER and counters.never_returns(column)
            ):
                likely_ids.append(name)
        if reason is not None and not (reason == "empty" and name.startswith("Unnamed: ")):
            left_out.append(f"{listed([name])} ({reason})")
    notes = [f"Columns left out: {', '.join(left_out)}. To use one, name it in `keep`."] if left_out else []
    notes += remarked(remarks) + remarked(sorted_by)
    if not features:
        raise InputError(" ".join([f"{table.title} has no column left to learn from.", *notes]))
    return features, notes, likely_ids


def _same_features(table: DataTable, like: Features, marks: Marks) -> tuple[Features, list[str]]:
    features: Features = {}
    remarks = {}
    for wanted, column in like.items():
        name = table.find(wanted, "the training data has it")
        if isinstance(column, Categories):
            features[name] = columns.categories(table, name)
        else:
            features[name], remarks[name] = columns.feature(table, name, marks, numeric=True)
    return features, remarked(remarks)


def _missing(column: Array | Categories) -> Array:
    return column.missing if isinstance(column, Categories) else np.isnan(column)


def _rows(column: Array | Categories, keep: Array | slice) -> Array | Categories:
    return replace(column, codes=column.codes[keep]) if isinstance(column, Categories) else column[keep]


def _names(column: Categories, keep: Array | slice) -> Coded:
    return code(column.codes[keep], column.cells.to_pylist())
