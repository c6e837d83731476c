"""The steps that an Opacus accountant recorded, from a checkpoint or from its state as JSON."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dpcalc import rounding
from dpcalc.errors import InputError, MissingExtraError
from dpcalc.files import require_file, within
from dpcalc.runs.composition import require_stage_count
from dpcalc.runs.parsing import choice, either, shown
from dpcalc.runs.sampling import SAMPLINGS
from dpcalc.runs.stage_options import DescribedStage, describe_stage
from dpcalc.runs.stages import DpSgd, Sampling

_IN_CHECKPOINT = "privacy_accountant_state_dict"
_ACCOUNTANTS = ("prv", "rdp", "gdp", "dpcalc")
_SAVE_AS_JSON = "Save the accountant alone: json.dump(privacy_engine.accountant.state_dict(), file)."


def sampling_of(value: object) -> Sampling:
    """The sampler that a plan names, if a history holds enough to account for it."""
    sampling = choice("sampling", value, SAMPLINGS)
    if sampling not in ("poisson", "shuffle"):
        raise InputError(
            f"`sampling` {sampling} cannot be accounted from an Opacus history, which holds 1/len(loader) "
            "and not the batch's true share of the data. Give `dataset_size`, `batch_size`, `sigma` and "
            "`steps` in place of `opacus`."
        )
    return sampling


def load_checkpoint(path: Path) -> object:
    """A checkpoint's content. Nothing in the file is run, and its tensors stay on disk."""
    import zipfile

    require_file(path)
    try:
        import torch
    except ImportError:
        raise MissingExtraError(f"Reading the checkpoint {path}", "train") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, weights_only=True, map_location="cpu", mmap=zipfile.is_zipfile(path))
    except Exception:  # A damaged file can fail in any way, and torch's advice is to load it unsafely.
        raise InputError(
            f"{path} is not a checkpoint that loads with weights_only=True. It is damaged, or holds objects "
            f"(NumPy numbers too) that only an unsafe load could rebuild. {_SAVE_AS_JSON}"
        ) from None


def stages(saved: object, sampling: Sampling) -> list[DescribedStage]:
    """A stage for each entry of the history.

    >>> [each.stage.passes for each in stages({"history": [[2, 0.1, 20], [1, 0.1, 10]]}, "shuffle")]
    [2, 1]
    """
    described = []
    at_epoch_start = True
    for number, entry in enumerate(_history(saved), start=1):
        with within(f"Entry {number} of `history`"):
            if not isinstance(entry, list | tuple) or len(entry) != 3 or any(item is None for item in entry):
                raise InputError(f"It must be [noise_multiplier, sample_rate, steps], not {shown(entry)}.")
            sigma, q, steps = (item.item() if getattr(item, "ndim", None) == 0 else item for item in entry)
            stage = describe_stage({"sigma": sigma, "q": q, "steps": steps, "sampling": sampling})
            if sampling == "shuffle":
                stage, at_epoch_start = _shuffled(stage, at_epoch_start)
        described.append(stage)
    return described


def _history(saved: object) -> list[object]:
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


def _shuffled(described: DescribedStage, at_epoch_start: bool) -> tuple[DescribedStage, bool]:
    """The entry with the most epochs that it can touch, and whether it surely ends with an epoch."""
    stage = described.stage
    assert isinstance(stage, DpSgd)
    batches = round(1 / stage.q)
    if not math.isclose(batches * stage.q, 1, rel_tol=1e-12):
        # Gradients that accumulate across the end of an epoch can hold one record twice.
        raise InputError(
            f"A rate of {rounding.exact(stage.q)} is no whole number of steps to an epoch, so under "
            "`sampling` shuffle the epochs are unknown. Give `q`, `sigma` and `epochs` in place of `opacus`."
        )
    # After a part of an epoch, the loader may have gone on or started again: allow for any offset.
    offset = 0 if at_epoch_start else batches - 1
    passes = -(-(offset + stage.steps) // batches)
    return replace(
        described, stage=replace(stage, passes=passes)
    ), at_epoch_start and not stage.steps % batches
