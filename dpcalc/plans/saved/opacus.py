"""The steps that an Opacus accountant recorded, from a checkpoint or from its state as JSON."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any

from dpcalc import rounding
from dpcalc.errors import InputError, MissingExtraError
from dpcalc.files import require_file, within
from dpcalc.options.stages import read_stage
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.history import History
from dpcalc.runs.parsing import either, shown
from dpcalc.runs.run import require_stage_count

_IN_CHECKPOINT = "privacy_accountant_state_dict"
_CLASSES = {"prv": "PRVAccountant", "rdp": "RDPAccountant", "gdp": "GaussianAccountant"}
_ACCOUNTANTS = (*_CLASSES, "dpcalc")
_SAVE_AS_JSON = (
    'Save the history alone, in a .json file: json.dump({"history": privacy_engine.accountant.history}, '
    "file, default=float)."
)
_DESCRIBE_THE_RUN = "Give `q`, `sigma` and `epochs` in place of `opacus`."


def load_checkpoint(path: Path) -> object:
    """A checkpoint's content. Nothing in the file is run, and its tensors stay on disk."""
    import zipfile

    require_file(path)
    try:
        import torch
    except ImportError:
        raise MissingExtraError(
            "Under pre-commit, add additional_dependencies: [torch] to the hook. "
            f"Elsewhere, reading the checkpoint {path}",
            "train",
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_stand_ins()):
            return torch.load(path, weights_only=True, map_location="cpu", mmap=zipfile.is_zipfile(path))
    except Exception:  # A damaged file can fail in any way, and torch's advice is to load it unsafely.
        raise InputError(
            f"{path} is not a checkpoint that loads with weights_only=True. It is damaged, or holds objects "
            f"(NumPy numbers too) that only an unsafe load could rebuild. {_SAVE_AS_JSON}"
        ) from None


def _stand_ins() -> list[Any]:
    """Opacus 1.5.4 saves its method `mechanism`, as getattr(class, "mechanism"). These make that a name."""

    def mechanism_of(accountant: type, _: str) -> str:
        return accountant.__name__

    classes = [(type(name, (), {}), f"opacus.accountants.{name}.{cls}") for name, cls in _CLASSES.items()]
    return [(mechanism_of, "builtins.getattr"), *classes]


def history(saved: object, sampling: str, epochs: Fraction | None = None) -> History:
    """`epochs` is how many a loader that shuffles has started.

    >>> [each.passes for each in history({"history": [[2, 0.1, 20], [1, 0.1, 10]]}, "shuffle", 3).entries]
    [2, 1]
    """
    if epochs is not None and sampling != "shuffle":
        raise InputError("`epochs` has no place beside `opacus` unless the loader shuffles. Take it out.")
    entries = []
    for number, entry in enumerate(_entries(saved), start=1):
        with within(f"Entry {number} of `history`"):
            if not isinstance(entry, list | tuple) or len(entry) != 3 or any(item is None for item in entry):
                raise InputError(f"It must be [noise_multiplier, sample_rate, steps], not {shown(entry)}.")
            sigma, q, steps = (item.item() if getattr(item, "ndim", None) == 0 else item for item in entry)
            entries.append(read_stage({**_drawn(q, sampling), "sigma": sigma, "steps": steps}, gate=True))
    if sampling == "shuffle":
        # A loader that drops its last batch may read a record less often than the history shows.
        trainings = [entry for entry in entries if isinstance(entry, DpSgd)]
        return History(entries=tuple(_shuffled(trainings, epochs)), stand_in=True)
    # An epoch of dpcalc's samplers is stored at its least noise.
    return History(entries=tuple(entries), stand_in=sampling != "poisson")


def _drawn(rate: object, sampling: str) -> Mapping[str, object]:
    """The keys that say how an entry's batches were drawn. A sampler of dpcalc's has left its own."""
    if not isinstance(rate, Mapping):
        if sampling in ("poisson", "shuffle"):
            return {"q": rate, "sampling": sampling}
        raise InputError(
            f"It has only a rate, which does not show `sampling` {sampling}. Train with dpcalc.samplers and "
            'PrivacyEngine(accountant="dpcalc"), or give the `sampling` that ran.'
        )
    if rate.get("sampling") != sampling:
        raise InputError(
            f"It was drawn with `sampling` {shown(rate.get('sampling'))}. Give the plan that one."
        )
    return rate


def _entries(saved: object) -> list[object]:
    state = saved.get(_IN_CHECKPOINT, saved) if isinstance(saved, Mapping) else None
    if not isinstance(state, Mapping) or not isinstance(state.get("history"), list | tuple):
        raise InputError(
            f"There is no list `history`, at the top or under `{_IN_CHECKPOINT}`. {_SAVE_AS_JSON}"
        )
    if not isinstance(mechanism := state.get("mechanism", "prv"), str) or mechanism not in _ACCOUNTANTS:
        raise InputError(
            f"`mechanism` is {shown(mechanism)}, whose history may mean something else. "
            f"Use the accountant {either(_ACCOUNTANTS)}."
        )
    if not state["history"]:
        raise InputError(
            "`history` is empty, so the accountant saw no step. Save it after training, "
            "from the engine that made the optimiser."
        )
    require_stage_count(len(state["history"]))
    return list(state["history"])


def _shuffled(entries: list[DpSgd], epochs: Fraction | None) -> list[DpSgd]:
    """Each entry with the most epochs that it can touch."""
    lengths = [Fraction(entry.steps, _steps_an_epoch(entry.q)) for entry in entries]
    if epochs is None:
        # Skipped steps and epochs that end early leave no trace, so any step may be a whole epoch.
        passes = [entry.steps for entry in entries]
    else:
        passes = _epochs_touched(lengths, math.ceil(epochs))
    return [
        replace(entry, stated_epochs=min(count, entry.steps))
        for entry, count in zip(entries, passes, strict=True)
    ]


def _steps_an_epoch(q: float) -> int:
    steps = round(1 / q)
    if not math.isclose(steps * q, 1, rel_tol=1e-12):
        # Gradients that accumulate across the end of an epoch can hold one record twice.
        raise InputError(
            f"A rate of {rounding.exact(q)} is no whole number of steps to an epoch, so under "
            f"`sampling` shuffle the epochs are unknown. {_DESCRIBE_THE_RUN}"
        )
    return steps


def _epochs_touched(lengths: list[Fraction], epochs: int) -> list[int]:
    total = sum(lengths)
    if math.ceil(total) != epochs:
        raise InputError(
            f"The history's steps come to {math.ceil(total)} epochs, but `epochs` is {epochs}. Updates that "
            f"add up batches, and epochs that end early, hide epochs from it. {_DESCRIBE_THE_RUN}"
        )
    if total != epochs:
        # Some epoch ended early, so an entry can start anywhere in one.
        return [min(math.ceil(length) + 1, epochs) for length in lengths]
    ends = list(accumulate(lengths))
    return [math.ceil(end) - math.floor(end - length) for end, length in zip(ends, lengths, strict=True)]
