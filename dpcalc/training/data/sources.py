"""Which reader a value or a path needs. Arrow and Pillow load only for the sources that use them."""

import os
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import GROUPS, read_arrays
from dpcalc.training.data.cifar import cifar_batches, read_cifar
from dpcalc.training.data.digits import read_digits
from dpcalc.training.data.idx import idx_sets, read_idx
from dpcalc.training.data.labels import is_number, listed
from dpcalc.training.data.npz import read_npz
from dpcalc.training.data.records import Examples, Source
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.torch_dataset import read_dataset

if TYPE_CHECKING:
    from dpcalc.training.data.tables.table import DataTable

_TABLE_OPTIONS = (
    "label",
    "text",
    "group",
    "person",
    "columns",
    "drop",
    "categorical",
    "keep",
    "slices",
    "window",
    "decimal",
    "no_header",
    "sheet",
)
_CONVERT = {
    (".numbers", ".feather"): "Convert it to CSV or Parquet.",
    (
        ".npy",
        ".pt",
        ".pth",
        ".pkl",
        ".pickle",
        ".h5",
        ".mat",
    ): "Save the arrays with numpy.savez, as x and y.",
    (".zip", ".tar", ".tgz", ".tar.gz", ".xz"): "Unpack it first.",
    ("ubyte", "ubyte.gz", ".png", ".jpg", ".jpeg"): "Give the folder of the whole data set.",
}


def read(data: Any, settings: DataSettings, seed: int, like: Examples | None = None) -> Source:
    """Read any source. Held-out data is read `like` the training data."""
    if isinstance(data, str | os.PathLike):
        if not os.fspath(data):
            raise InputError("The path of the data is empty. Name a file or a folder.")
        try:
            path = Path(os.path.expanduser(data))  # noqa: PTH111 (Path's own raises for an unknown user)
            source = _read_path(path, settings, like)
        except OSError as error:
            raise InputError(f"{error.filename or data} cannot be read: {error.strerror or error}.") from None
        # The folders above it may name the user.
        notes = (f"The data is {listed([path.absolute().name])}.", *source.train.notes)
        return replace(source, train=replace(source.train, notes=notes))
    if type(data).__module__.startswith("datasets."):
        return _read_hugging_face(data, settings, like)
    if settings.task == "next-token" and _are_texts(data):
        return _read_texts(data, None, settings, like)
    arrays = isinstance(data, tuple | list) and len(data) in (2, 3)
    if arrays and len(data) == 2 and _are_texts(data[0]):
        return _read_texts(data[0], data[1], settings, like)
    if _is_frame(data) or (arrays and len(data) == 2 and _is_frame(data[0])):
        return _read_table(data, settings, like)
    if arrays and settings.person and like is None and (settings.person, len(data)) != (GROUPS, 3):
        raise InputError(f"With arrays, give (features, labels, people) and set `person` to '{GROUPS}'.")
    _refuse_table_options(
        replace(settings, person=None) if arrays else settings,
        "the built-in digits, which are used without `data`" if data is None else "arrays",
    )
    if data is None:
        return read_digits()
    if arrays:
        groups = data[2] if len(data) == 3 else None
        people = groups if settings.person else None
        return Source(train=read_arrays(data[0], data[1], settings, groups, people))
    if isinstance(data, Dataset):
        return Source(train=read_dataset(data, settings, seed))
    raise InputError(
        f"`data` cannot be a {type(data).__name__} like this one. Give a path, a pair (features, labels), "
        "a DataFrame, or a Dataset of torch or Hugging Face; for a DataLoader, give its dataset."
    )


def _read_path(path: Path, settings: DataSettings, like: Examples | None) -> Source:
    name = path.name.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a data file or folder on this machine.")
    if path.is_dir() and _is_parquet_folder(path):
        return _read_table(path, settings, like)
    if path.is_dir() or name.endswith(".bin"):
        _refuse_table_options(settings, f"the images of {path}")
        if path.is_file() or cifar_batches(path):
            return read_cifar(path)
        if idx_sets(path):
            return read_idx(path, settings)
        from dpcalc.training.data.images import read_images

        return read_images(path)
    if name.endswith(".npz"):
        _refuse_table_options(replace(settings, label=None, group=None, person=None), f"the arrays of {path}")
        return read_npz(path, settings)
    for endings, advice in _CONVERT.items():
        if name.endswith(endings):
            raise InputError(f"dpcalc does not read files like {path}. {advice}")
    return _read_table(path, settings, like)


def _read_table(data: Any, settings: DataSettings, like: Examples | None) -> Source:
    """From a file, a DataFrame, or a DataFrame and its labels."""
    from dpcalc.training.data.tables.formats import read_file
    from dpcalc.training.data.tables.frame import GIVEN_LABELS, read_frame, read_frame_and_labels

    if isinstance(data, Path):
        table = read_file(data, settings)
    elif _is_frame(data):
        table = read_frame(data)
    else:
        table, settings = read_frame_and_labels(*data), replace(settings, label=GIVEN_LABELS)
    return Source(train=_examples(table, settings, like))


def _examples(table: "DataTable", settings: DataSettings, like: Examples | None) -> Examples:
    from dpcalc.training.data.tables.examples import table_examples
    from dpcalc.training.data.texts import text_examples

    return (text_examples if settings.text_column else table_examples)(table, settings, like)


def _read_texts(texts: Any, labels: Any, settings: DataSettings, like: Examples | None) -> Source:
    import pandas as pd

    settings = replace(settings, text=settings.text or "text")
    frame = pd.DataFrame({settings.text: list(texts)})
    return _read_table(frame if labels is None else (frame, labels), settings, like)


def _read_hugging_face(data: Any, settings: DataSettings, like: Examples | None) -> Source:
    from dpcalc.training.data.hugging_face import parts_of, read_hugging_face

    def examples(dataset: Any, like: Examples | None) -> Examples:
        own = settings if like is None else settings.for_held_out(like.task)
        found = read_hugging_face(dataset, own, like)
        return found if isinstance(found, Examples) else _examples(found, own, like)

    training, *held_out = parts_of(data)
    train = examples(training, like)
    val, test = (None if part is None else examples(part, like or train) for part in held_out)
    return Source(train=train, val=val, test=test)


def _are_texts(values: Any) -> bool:
    """Whether they are a list or an array of strings, and not of numbers that are written out."""
    if not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1):
        return False
    return any(isinstance(each, str) and not is_number(each) for each in islice(values, 100))


def _is_parquet_folder(folder: Path) -> bool:
    """Whether it holds nothing else, but for what Arrow skips, such as Spark's _SUCCESS."""
    files = (path for path in folder.rglob("[!._]*") if path.is_file())
    first = next(files, folder)
    return first.suffix in (".parquet", ".pq") and all(path.suffix == first.suffix for path in files)


def _is_frame(data: object) -> bool:
    # Whoever has a DataFrame has imported pandas; everyone else is spared the import.
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _refuse_table_options(settings: DataSettings, source: str) -> None:
    for option in _TABLE_OPTIONS:
        if getattr(settings, option):
            raise InputError(f"`{option}` is for tables, not for {source}. Leave it out, or give a table.")
