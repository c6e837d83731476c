"""A folder of IDX files, MNIST's format, gzipped or not."""

import gzip
import math
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.arrays import read_arrays
from dpcalc.training.data.labels import listed
from dpcalc.training.data.records import Array, Examples, Source
from dpcalc.training.data.settings import DataSettings

_NAME = re.compile(r"(?P<set>.*?)(?P<role>images|labels)[-._]idx\d[-._]\w+(\.gz)?", re.IGNORECASE)
_TEST_SET = re.compile("t10k|test", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_sets(folder: Path) -> dict[str, dict[str, Path]]:
    """The folder's IDX files, by set and by role. An unpacked file is preferred to its gzipped copy."""
    sets: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if (match := _NAME.fullmatch(path.name)) and path.is_file() and not path.name.startswith("."):
            sets.setdefault(match["set"].lower(), {}).setdefault(match["role"].lower(), path)
    return sets


def read_idx(folder: Path, settings: DataSettings) -> Source:
    sets = idx_sets(folder)
    tests = [name for name in sets if _TEST_SET.search(name) and len(sets) > 1]
    trains = [name for name in sets if name not in tests]
    if len(trains) != 1 or len(tests) > 1:
        raise InputError(
            f"{folder} holds the IDX sets {listed(sets)}. Keep one training set and one test set."
        )
    train, *test = (_examples(sets[name], settings) for name in trains + tests)
    return Source(train=train, test=test[0] if test else None)


def _examples(files: dict[str, Path], settings: DataSettings) -> Examples:
    if len(files) == 1:
        ((role, path),) = files.items()
        raise InputError(
            f"{path} has no file of {'labels' if role == 'images' else 'images'} beside it. Add it."
        )
    images, labels = _array(files["images"]), _array(files["labels"])
    if len(images) != len(labels):
        raise InputError(
            f"{files['images']} has {len(images):,} images, but {files['labels']} has {len(labels):,} labels."
        )
    return read_arrays(
        images[:, None] if images.ndim == 3 else images,
        labels,
        replace(settings, task=settings.task or "classification"),
    )


def _array(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Download or copy it again.") from None
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or not content[3]:
        raise InputError(f"{path} is not in the IDX format. If it is gzipped, end its name in .gz.")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[offset : offset + 4]) for offset in range(4, start, 4)]
    if len(content) != (promised := start + math.prod(shape) * dtype.itemsize):
        raise InputError(
            f"{path} has {len(content):,} bytes where its header promises {promised:,}. "
            "Download or copy it again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
