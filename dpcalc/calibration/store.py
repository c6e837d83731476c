"""A study's folder: one JSON file a trial, the published tables, and a list of what dpcalc wrote."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dpcalc.calibration.saved_records import as_saved, record_from
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import InputError
from dpcalc.files import write_atomically

FORMAT = 1
METHOD = 1
"""Raise it when a change to training or scoring would give the same trial another record."""

PUBLISHED = ("results.json", "results.csv", "report.html")
_MANIFEST = "dpcalc-study.json"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class Study:
    """Opening one makes the folder, and refuses at once a folder where publishing would destroy a file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._damaged: list[Path] = []
        self._unsaved: dict[Path, str] = {}
        with self._explained():
            written = self._written()
            for name in PUBLISHED:
                self._require_ours(name, written)
            (folder / "trials").mkdir(parents=True, exist_ok=True)
            self._remember(written)

    @property
    def notes(self) -> tuple[str, ...]:
        if not self._damaged:
            return ()
        others = f" and {len(self._damaged) - 1:,} more" if len(self._damaged) > 1 else ""
        return (
            f"Warning: trained again, since the saved trial was damaged: {self._damaged[0].name}{others}.",
        )

    def find(self, trial: Trial, fingerprint: str, subject: Subject | None = None) -> TrialRecord | None:
        """The saved record of this trial on this data and model. A damaged one is noted and ignored."""
        path = self._path(trial, fingerprint)
        if not os.path.lexists(path):
            return None
        try:
            record = read_record(path, subject)
            if record.trial == trial:
                return replace(record, trial=trial)
        except InputError:
            raise
        except (OSError, *_MALFORMED):
            pass
        self._damaged.append(path)
        return None

    def keep(self, record: TrialRecord, fingerprint: str) -> None:
        """A full disk does not stop the sweep: `publish` tries again, and tells."""
        path = self._path(record.trial, fingerprint)
        text = json.dumps({"format": FORMAT, **as_saved(record)}, allow_nan=False) + "\n"
        try:
            _write(path, text)
        except OSError:
            self._unsaved[path] = text

    def publish(self, texts: Mapping[str, str]) -> None:
        """Write the `PUBLISHED` files, over nothing but dpcalc's own."""
        with self._explained():
            written = self._written()
            for name in texts:
                self._require_ours(name, written)
            stale = set(texts)
            try:
                for path, text in self._unsaved.items():
                    _write(path, text)
                for name, text in texts.items():
                    # The list comes first, so that a kill between the two writes disowns neither version.
                    written[name] = list(dict.fromkeys([*written.get(name, []), _digest(_encoded(text))]))
                    self._remember(written)
                    _write(self.folder / name, text)
                    stale.remove(name)
            except OSError:
                for name in stale:  # An earlier sweep's file must not pass for this one's.
                    (self.folder / name).unlink(missing_ok=True)
                raise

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
        except InputError:
            raise
        except _MALFORMED:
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
                "Free some space, or name a folder that can be written to."
            ) from error


def read_record(path: Path, subject: Subject | None = None) -> TrialRecord:
    return record_from(_read(path), subject)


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
