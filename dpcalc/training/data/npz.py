"""NumPy archives."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import read_arrays
from dpcalc.training.data.labels import listed
from dpcalc.training.data.records import Array, Examples, Source
from dpcalc.training.data.settings import DataSettings

_FEATURES = ("x", "features", "images", "data", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "target", "targets", "arr_1")
_PARTS = {"train": "(train|training)", "val": "(val|valid|validation)", "test": "test"}


def read_npz(path: Path, settings: DataSettings) -> Source:
    """Arrays named x and y, or x_train, y_test and so on, as Keras and MedMNIST name them."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            train = _part(path, archive, "train", settings)
            if train is None:
                raise InputError(
                    f"{path} holds {listed(archive.files) or 'no arrays'}. Name the features x and the "
                    "labels y, or x_train and y_train, or name the labels' array with `label`."
                )
            alike = settings.for_held_out(train.task)
            val, test = (_part(path, archive, part, alike) for part in ("val", "test"))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is no whole .npz archive ({error}). Save it again with numpy.savez."
        ) from None
    return Source(train=train, val=val, test=test)


def _part(path: Path, archive: np.lib.npyio.NpzFile, part: str, settings: DataSettings) -> Examples | None:
    def find(*stems: str) -> Array | None:
        for stem in map(re.escape, stems):
            pattern = f"{stem}_?{_PARTS[part]}|{_PARTS[part]}_?{stem}" + (
                f"|{stem}" if part == "train" else ""
            )
            for name in archive.files:
                if re.fullmatch(pattern, name, re.IGNORECASE):
                    try:
                        return np.asarray(archive[name])
                    except ValueError as error:
                        raise InputError(
                            f"{path}, array {listed([name])} cannot be read ({error}). dpcalc never "
                            "unpickles objects: save numbers, or text with astype(str)."
                        ) from None
        return None

    x, y = find(*_FEATURES), find(settings.label) if settings.label else find(*_LABELS)
    if x is None or y is None:
        if part != "train" and (x is not None or y is not None):
            raise InputError(f"{path} has {part} features or {part} labels, but not both. Add the other.")
        return None

    def named(name: str | None, option: str) -> Array | None:
        found = find(name) if name else None
        if name and part == "train" and found is None:
            raise InputError(
                f"{path} has no array {listed([name])} ({option}): only {listed(archive.files)}."
            )
        return found

    return read_arrays(
        x, y, settings, named(settings.group, settings.group_option), named(settings.person, "`person`")
    )
