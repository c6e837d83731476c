"""The one way from a source to the three splits."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from dpcalc.errors import InputError
from dpcalc.training.data import people
from dpcalc.training.data.amounts import fit_scale
from dpcalc.training.data.inputs import Fit, Inputs, check_alike, fit_inputs
from dpcalc.training.data.labels import (
    check_classes,
    label_notes,
    listed,
    rare_classes,
    recode,
    spelling_notes,
)
from dpcalc.training.data.records import Array, Coded, Data, Examples, Source, Split
from dpcalc.training.data.scaling import chunks
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.slices import slices_of
from dpcalc.training.data.splitting import split, subset
from dpcalc.training.data.windows import check_trained, split_windows, window_starts

Targets = Callable[[Coded, Array], Array]

_FEW_VALIDATION_EXAMPLES = 50


def assemble(source: Source, settings: DataSettings, seed: int, fit: Fit = fit_inputs) -> Data:
    """Split, fit the scaling to the training split, and apply it to all three."""
    main, window = source.train, settings.window
    if settings.task != "next-token":
        check_classes(main.labels, "The data")
    if settings.task == "regression" and main.labels.amounts is None:
        raise InputError("This data's labels are classes, so `task` cannot be regression. Leave it out.")
    # Each choice has its own stream, so that a given test set cannot move the other splits.
    rng, val_rng, test_rng, people_rng = np.random.default_rng(seed).spawn(4)
    every = _positions(main, settings)
    parts, ids = people.split_people(source, every, settings, people_rng)
    if parts is None:
        parts = split_windows(source, window, settings, rng) if window else split(source, settings, rng)
    chosen = {
        "training": (main, parts.train),
        "validation": (main, parts.val)
        if source.val is None
        else _supplied(source.val, main, ids, settings, val_rng),
        "test": (main, parts.test)
        if source.test is None
        else _supplied(source.test, main, ids, settings, test_rng),
    }
    for name, (_, positions) in chosen.items():
        if len(positions) == 0:
            raise InputError(
                f"Too few {'windows' if window else 'examples'} to split: none is left for {name}. Give more "
                f"data, {'a shorter `window`, ' if window else ''}a higher `limit`, or other values of "
                "`val_fraction` and `test_fraction`."
            )
    if window:
        check_trained(main.labels, parts.train, window)
    targets = _fit_targets(main.labels, parts.train, window)
    inputs, input_notes = fit(main, parts.train, settings)
    group_names = () if main.groups is None else main.groups.names
    with np.errstate(over="ignore"):
        splits = {name: _split(*choice, inputs, targets, ids) for name, choice in chosen.items()}
        fingerprint = _checked_fingerprint(splits, (main.kind, main.labels.names, group_names))
    train, val, test = splits.values()
    slices = None
    if settings.slices:
        slices, indices = slices_of(settings.slices, main, *chosen["test"])
        test = replace(test, slices=indices)
        fingerprint += hashlib.sha256(indices.tobytes()).hexdigest()
    # Counted from the settings, since a subset overlaps less than the job that it stands for.
    overlap = 1 if window is None else math.ceil(window / (settings.stride or window))
    notes = [*main.notes, *label_notes(main.labels), *spelling_notes(source), *input_notes]
    notes += people.splitting_notes(main, ids)
    for name, (examples, _) in chosen.items():
        if examples is not main and examples.notes:
            notes.append(" ".join([f"For the {name} set:", *examples.notes]))
    lone = list(compress(main.labels.names, np.bincount(main.labels.codes) == 1))
    if len(val) < _FEW_VALIDATION_EXAMPLES:
        notes.append(f"The validation split has only {len(val)} examples, so its score is a rough guide.")
    return Data(
        train=train,
        val=val,
        test=test,
        classes=() if settings.task == "next-token" else main.labels.names,
        task="next-token" if settings.task == "next-token" else main.task,
        label=main.label,
        group_names=group_names,
        kind=main.kind,
        arguments=main.arguments,
        fingerprint=fingerprint,
        unit=_unit(main, window, overlap),
        examples_per_row=overlap,
        notes=tuple(notes),
        quoting_notes=(f"Classes with a single example, which may be slips: {listed(lone)}.",)
        if lone
        else (),
        slices=slices,
        rare_classes=rare_classes(main),
        person=people.person_of(main, every, ids[0], settings) if ids else None,
    )


def _positions(examples: Examples, settings: DataSettings) -> Array:
    """Where each example is or, as a window, starts."""
    if settings.window is None:
        return np.arange(len(examples))
    return window_starts(examples, settings.window, settings.stride or settings.window)


def _supplied(
    held_out: Examples, main: Examples, ids: list[str], settings: DataSettings, rng: np.random.Generator
) -> tuple[Examples, Array]:
    """A split that came with the data, under the training data's classes."""
    check_alike(main, held_out)
    if held_out.task != main.task:
        raise InputError("The training data's labels are amounts, but the held-out data's are classes.")
    labels = held_out.labels
    if labels.amounts is None:
        labels = Coded(codes=recode(labels, main.labels.names), names=main.labels.names)
    held_out, positions = people.strangers(held_out, _positions(held_out, settings), main, ids, settings)
    return replace(held_out, labels=labels, groups=None), subset(positions, labels.codes, settings.limit, rng)


def _fit_targets(labels: Coded, train: Array, window: int | None) -> Targets:
    """A window's amount is that of its last row."""
    if labels.amounts is None:
        return lambda part, positions: part.codes[positions]
    last = (window or 1) - 1
    scale = fit_scale(labels.amounts[train + last])
    return lambda part, positions: scale(np.asarray(part.amounts)[positions + last])


def _split(examples: Examples, positions: Array, inputs: Inputs, targets: Targets, ids: list[str]) -> Split:
    whose = examples.ids.get(ids[0]) if ids else None
    return Split(
        x=inputs(examples, positions),
        y=torch.from_numpy(targets(examples.labels, positions)),
        people=None if whose is None else torch.from_numpy(people.owners(whose)[positions]),
        groups=None if examples.groups is None else torch.from_numpy(examples.groups.codes[positions]),
    )


def _unit(examples: Examples, window: int | None, overlap: int) -> str:
    if window is None:
        return "one row" if examples.kind == "table" else f"one {examples.kind}"
    unit = f"one window of {window:,} rows"
    return unit if overlap == 1 else f"{unit} (windows overlap: one row is in up to {overlap:,} of them)"


def _checked_fingerprint(splits: dict[str, Split], names: object) -> str:
    """One pass over the values both hashes them and finds any that overflowed."""
    digest = hashlib.sha256(ascii(names).encode())
    for name, part in splits.items():
        for tensor in (part.x, part.y, part.groups, part.people):
            if tensor is None:
                continue
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            for stretch in chunks(len(tensor), tensor.shape[1:].numel()):
                values = tensor[stretch].numpy()
                if not np.isfinite(values).all():
                    raise InputError(
                        f"The {name} split holds a value too large for float32. Correct or rescale it."
                    )
                digest.update(values.data)
    return digest.hexdigest()
