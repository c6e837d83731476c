"""CIFAR-10's binary files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dpcalc.errors import InputError
from dpcalc.training.data.labels import code_array
from dpcalc.training.data.records import Examples, Source

_SHAPE = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32
_CLASSES = 10


def cifar_batches(folder: Path) -> list[Path]:
    return sorted(folder.glob("data_batch*.bin"))


def read_cifar(path: Path) -> Source:
    """One batch, or a folder of training batches with test_batch.bin."""
    if path.is_file():
        return Source(train=_examples([path]))
    test = path / "test_batch.bin"
    return Source(train=_examples(cifar_batches(path)), test=_examples([test]) if test.exists() else None)


def _examples(batches: list[Path]) -> Examples:
    parts = []
    for path in batches:
        content = np.fromfile(path, dtype=np.uint8)
        if not len(content) or len(content) % _RECORD_BYTES or content[::_RECORD_BYTES].max() >= _CLASSES:
            raise InputError(
                f"{path} is no CIFAR-10 batch, whose records are a label from 0 to 9 and 3,072 pixels. "
                "Download or copy the binary version again."
            )
        parts.append(content.reshape(-1, _RECORD_BYTES))
    records = np.concatenate(parts)
    labels = code_array(records[:, 0], "label")
    meta = batches[0].with_name("batches.meta.txt")
    words = meta.read_text(encoding="utf-8-sig", errors="replace").split() if meta.exists() else []
    if len(set(words)) == len(words) == _CLASSES:
        labels = replace(labels, names=tuple(words[int(name)] for name in labels.names))
    return Examples(features=records[:, 1:].reshape(-1, *_SHAPE), labels=labels, kind="image")
