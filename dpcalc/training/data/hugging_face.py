"""A Hugging Face `Dataset`: a table, labelled images, or the inputs of a model."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import as_array, read_arrays
from dpcalc.training.data.images import ImageFiles
from dpcalc.training.data.labels import listed
from dpcalc.training.data.records import Examples
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables import counters, ids
from dpcalc.training.data.tables.table import DataTable


@dataclass(frozen=True)
class _StoredImage:
    """The bytes of an image, which open as a path does."""

    content: bytes
    row: int

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return f"Row {self.row} of the Dataset"


def parts_of(data: Any) -> tuple[Any, Any, Any]:
    """The training set and, from a `DatasetDict`, any validation and test sets."""
    import datasets

    parts = data if isinstance(data, datasets.DatasetDict) else {"train": data}
    if not isinstance(parts.get("train"), datasets.Dataset):
        raise InputError(
            f"`data` cannot be a {type(data).__name__} like this one. Give a Dataset that is not streamed, "
            'or a DatasetDict with "train".'
        )
    return parts["train"], parts.get("validation"), parts.get("test")


def read_hugging_face(dataset: Any, settings: DataSettings, like: Examples | None) -> DataTable | Examples:
    """A table, unless it has a column of images or of lists."""
    import datasets

    cells = dataset.with_format("arrow")[:]
    for name, feature in dataset.features.items():
        if isinstance(feature, datasets.ClassLabel):  # Its -1 marks an example without a label.
            codes = cells[name].fill_null(-1).to_numpy()
            names = pa.array(feature.names).take(pa.array(codes, mask=codes < 0))
            cells = cells.set_column(cells.column_names.index(name), name, names)
    table = DataTable(
        title="The Dataset", header=tuple(cells.column_names), cells=cells, rows=np.arange(len(cells))
    )
    used = table.find_all(settings.columns, "`columns`") or cells.column_names
    used = [name for name in used if name not in table.find_all(settings.drop, "`drop`")]
    images = [name for name in used if isinstance(dataset.features[name], datasets.Image)]
    lists = [name for name in used if pa.types.is_nested(cells[name].type)]
    if settings.text_column or not lists:
        return table
    if settings.window:
        raise InputError("`window` is for plain columns, not for a Dataset of images or lists. Leave it out.")
    if len(images) > 1:
        raise InputError(f"The Dataset has images in {listed(images)}. Name one as `columns`.")
    label = table.find(settings.label or ("labels" if "labels" in used else "label"), "`label`")
    labels = cells[label].to_numpy()
    groups, people = (
        cells[table.find(name, option)].to_numpy() if name and like is None else None
        for name, option in ((settings.group, "`group`"), (settings.person, "`person`"))
    )
    inputs = images or [name for name in lists if name != label]
    if images:
        # All but the features is as for arrays.
        examples = read_arrays(np.zeros((len(cells), 1, 1, 1)), labels, settings, groups, people)
        files = [_file(cell, row) for row, cell in enumerate(cells[images[0]].to_pylist())]
        examples = replace(examples, features=ImageFiles(paths=files))
    else:
        arrays = {name: torch.from_numpy(as_array(cells[name].to_pylist(), "features")) for name in inputs}
        examples = read_arrays(
            arrays if len(arrays) > 1 else arrays[inputs[0]], labels, settings, groups, people
        )
    note = f"The label is the column {listed([label])}, and the model gets {listed(inputs)}."
    examples = replace(examples, label=label, notes=(note, *examples.notes))
    return _with_people(examples, table, settings, like)


def _with_people(
    examples: Examples, table: DataTable, settings: DataSettings, like: Examples | None
) -> Examples:
    """With the IDs and the slices that the plain columns hold, as for a table."""
    every = slice(None)
    if like is None:
        named = [name for name in (examples.label, settings.person, settings.group) if name]
        taken = table.find_all((*settings.keep, *named), "`keep`")
        others = [name for name in table.header if name not in taken]
        likely = [name for name in others if counters.is_id(name, table.cells[name])]
        whose = {**examples.ids, **ids.repeated(table, likely, every, None)}
        if not settings.person:
            whose = {name: whose[name] for name in ids.people_first(whose)}
    else:
        whose = ids.present(table, like.ids, every)
    slices = ids.slices(table, table.find(settings.slices, "`slices`"), every) if settings.slices else None
    return replace(examples, ids=whose, slices=slices)


def _file(cell: dict[str, Any] | None, row: int) -> Any:
    """A path is read as a file on this machine. The Dataset itself would fetch one that is a URL."""
    if cell and not cell["bytes"] and cell["path"]:
        return Path(cell["path"])
    return _StoredImage((cell and cell["bytes"]) or b"", row)
