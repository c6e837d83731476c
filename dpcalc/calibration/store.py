"""A study's folder: one JSON file a trial, the published tables, and a list of what dpcalc wrote."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dpcalc.calibration.results import Curves, Metrics
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import InputError
from dpcalc.files import write_atomically

FORMAT = 1
METHOD = 1
"""Raise it when a change to training or scoring would give the same trial another record."""

PUBLISHED = ("results.json", "results.csv", "report.html")
_MANIFEST = "dpcalc-study.json"


class Study:
    """Opening one makes the folder, and refuses at once a folder where publishing would destroy a file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._explained():
            written = self._written()
            for name in PUBLISHED:
                self._require_ours(name, written)
            (folder / "trials").mkdir(parents=True, exist_ok=True)
            self._remember(written)

    def find(self, trial: Trial, fingerprint: str) -> TrialRecord | None:
        """The saved record of this trial on this data and model. A damaged file counts as none."""
        path = self._path(trial, fingerprint)
        with suppress(OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError):
            record = read_record(path)
            return record if record.trial == trial else None
        return None

    def keep(self, record: TrialRecord, fingerprint: str) -> None:
        text = json.dumps({"format": FORMAT, **_strict(asdict(record))}, allow_nan=False)
        with self._explained():
            _write(self._path(record.trial, fingerprint), text + "\n")

    def publish(self, texts: Mapping[str, str]) -> None:
        """Write the `PUBLISHED` files, over nothing but dpcalc's own."""
        with self._explained():
            written = self._written()
            for name, text in texts.items():
                self._require_ours(name, written)
                # The list comes first, so that a kill between the two writes disowns neither version.
                written[name] = list(dict.fromkeys([*written.get(name, []), _digest(_encoded(text))]))
                self._remember(written)
                _write(self.folder / name, text)

    def _path(self, trial: Trial, fingerprint: str) -> Path:
        key = _digest(f"{METHOD} {fingerprint} {trial.identity()}".encode())[:20]
        return self.folder / "trials" / f"{trial.mechanism}-{trial.sigma:g}-seed{trial.seed}-{key}.json"

    def _written(self) -> dict[str, list[str]]:
        """The digests of the versions of each file that dpcalc has published here."""
        path = self.folder / _MANIFEST
        if not os.path.lexists(path):
            return {}
        try:
            return {name: list(digests) for name, digests in _read(path)["written"].items()}
        except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{path} is damaged, or is not dpcalc's. Move it, or choose another `out`."
            ) from None

    def _remember(self, written: Mapping[str, list[str]]) -> None:
        _write(self.folder / _MANIFEST, json.dumps({"format": FORMAT, "written": written}, indent=2) + "\n")

    def _require_ours(self, name: str, written: Mapping[str, list[str]]) -> None:
        path = self.folder / name
        if os.path.lexists(path) and not (
            path.is_file() and _digest(path.read_bytes()) in written.get(name, [])
        ):
            raise InputError(
                f"{path} is not as dpcalc wrote it, and would be overwritten. "
                "Move it, or choose another `out`."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"`out` {self.folder} cannot hold a study ({error.strerror}). "
                "Name a folder that can be written to."
            ) from error


def read_record(path: Path) -> TrialRecord:
    saved = _read(path)
    return TrialRecord(
        trial=Trial.read(saved["trial"]),
        steps_taken=saved["steps_taken"],
        diverged=saved["diverged"],
        clip=saved["clip"],
        metrics=Metrics(**{name: math.inf if v == "inf" else v for name, v in saved["metrics"].items()}),
        curves=Curves(**{name: tuple(values) for name, values in saved["curves"].items()}),
        confusion=_tuples(saved["confusion"]),
        feature_maps=_tuples(saved["feature_maps"]),
    )


def _read(path: Path) -> Any:
    saved = json.loads(path.read_bytes())
    if saved["format"] > FORMAT:
        raise InputError(
            f"{path} is in format {saved['format']}, from a later dpcalc. Upgrade, or choose another `out`."
        )
    return saved


def _write(path: Path, text: str) -> None:
    write_atomically(path, _encoded(text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _strict(saved: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, which is the SNR of a perfect model."""
    return saved | {"metrics": {name: "inf" if v == math.inf else v for name, v in saved["metrics"].items()}}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
