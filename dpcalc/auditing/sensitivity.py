"""What one record adds to an update, found by comparing updates whose noise is held fixed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dpcalc.auditing import ranks
from dpcalc.auditing.batches import TensorBatch, extreme_records
from dpcalc.auditing.bench import SILENT, Bench, JobError, Update
from dpcalc.auditing.controls import Control
from dpcalc.auditing.findings import Finding

LOUD = Control(gain=1e4)
"""Every gradient is far above any clip norm, which tokens alone may not achieve."""
MUTE = Control(gain=1e-12)
_COMPANY = 6
_COUPLING = 0.02
"""The share of the sensitivity by which one record may seem to move another's contribution."""


@dataclass(frozen=True, kw_only=True)
class Contribution:
    record: TensorBatch
    control: Control
    norms: Tensor
    """For each tensor."""
    rounding: float

    @property
    def norm(self) -> float:
        return float(self.norms.norm())


class Contributions:
    """Probes with single records. Where a batch's size is public, a step may rely on it, so it is kept."""

    def __init__(self, bench: Bench, *, keeps_size: bool) -> None:
        self.bench, self.keeps_size = bench, keeps_size
        self.company = bench.pool.take(bench.batch_size - 1 if keeps_size else _COMPANY, start=_COMPANY)
        self.found: list[Contribution] = []
        self.moved = torch.zeros(sum(bench.sizes), dtype=torch.bool)
        """The weights that some record changed."""
        self._stand_in = bench.pool.take(1, start=_COMPANY - 1)
        self._without: dict[Control, tuple[Update, float]] = {}
        self.levels_off = False
        """Whether the step clips gradients that the audit has made larger."""

    @property
    def largest(self) -> Contribution:
        return max(self.found, key=lambda each: each.norm)

    def search(self) -> None:
        """Try ordinary and extreme records among others, and the worst of them alone and in a full batch."""
        pool = self.bench.pool
        self.found = [self._among_others(pool.take(1), SILENT)]
        records = [*extreme_records(pool), *(pool.take(1, start) for start in range(1, 4))]
        self._try(records, SILENT)
        gains = [0.1, 3.0, 10.0, 100.0]
        with suppress(JobError):
            loud = self._among_others(pool.take(1), LOUD)
            louder = self._among_others(pool.take(1), Control(gain=30 * LOUD.gain))
            # A step that takes its norms from a formula does not see the gain, which then proves nothing.
            self.levels_off = louder.norm <= 1.05 * loud.norm and self._hears_gain(loud)
            if louder.norm < 0.9 * loud.norm:  # As with a squared norm, the worst gradient is a middling one.
                gains = [1.2**power for power in range(-25, 26)]
        if self.levels_off:
            self._try(records, LOUD)
            for gain in gains:
                self._try([pool.take(1)], Control(gain=gain))
        if not self.keeps_size:
            worst = self.largest
            for size in (0, self.bench.batch_size - 1):
                with suppress(JobError):
                    others = pool.take(size, start=1)
                    both = [
                        self.bench.update(each, worst.control) for each in (worst.record + others, others)
                    ]
                    self.found.append(self._contribution(worst.record, worst.control, *both, share=1))

    def has_found_the_bound(self) -> bool:
        """Whether contributions stopped growing, as they do at a clip norm."""
        near = [each for each in self.found if each.norm > 0.995 * self.largest.norm]
        return self.levels_off or len({id(each.record) for each in near}) > 2

    def independence(self) -> Finding:
        """Swapping one record for another must change the update alike, whatever else is in the batch."""
        worst = 0.0
        unrefuted = Finding("independence", True, "A record's contribution is the same in any company.")
        for batches, control in self._swaps():
            try:
                a, b, c, d = (self.bench.update(batch, control) for batch in batches)
            except JobError as error:
                unrefuted = Finding("independence", None, f"With a record in other company, {error.cause}")
                continue
            rounding = 2 * max(each.rounding for each in (a, b, c, d))
            worst = max(worst, float((a.values - b.values - c.values + d.values).norm()) - rounding)
        share = worst / ranks.count() / self.largest.norm
        if share <= _COUPLING:
            return unrefuted
        layers = [name for name, each in self.bench.build().model.named_modules() if _mixes_records(each)]
        return Finding(
            "independence",
            False,
            f"Other records changed a record's contribution, by {share:.0%} of the largest one.",
            f"{layers[0]} is a batch norm. Use a group norm or a layer norm."
            if layers
            else "The step clips a batch or a part of one, divides by its true size, or has a loss or a "
            "layer that mixes records. Clip each record's own gradient, and divide by a constant.",
        )

    def _hears_gain(self, loud: Contribution) -> bool:
        batch = self.company + loud.record
        change = self.bench.update(batch, LOUD).values - self.bench.update(batch, MUTE).values
        return bool(change.norm() > 0.1 * loud.norm)

    def _swaps(self) -> Iterator[tuple[list[TensorBatch], Control]]:
        pool, worst, company = self.bench.pool, self.largest, self.company
        ordinary, other = pool.take(1), pool.take(1, start=1)
        strangers = pool.take(len(company), start=_COMPANY + len(company) // 2 + 1)
        wild = (worst.record + strangers).take(len(company))
        for record, others, control in ((worst.record, strangers, worst.control), (ordinary, wild, SILENT)):
            yield [company + record, company + other, record + others, other + others], control
        if not self.keeps_size:
            yield [company + ordinary, company, other + other + ordinary, other + other], SILENT

    def _try(self, records: list[TensorBatch], control: Control) -> None:
        for record in records:
            with suppress(JobError):  # A step may refuse a record that no data set would hold.
                self.found.append(self._among_others(record, control))

    def _among_others(self, record: TensorBatch, control: Control) -> Contribution:
        if control not in self._without:
            self._without[control] = self._without_a_record(control)
        without, share = self._without[control]
        update = self.bench.update(self.company + record, control)
        return self._contribution(record, control, update, without, share=share)

    def _without_a_record(self, control: Control) -> tuple[Update, float]:
        """The update to compare with, and the share of the difference that one record must answer for."""
        if not self.keeps_size:
            return self.bench.update(self.company, control), 1
        update = self.bench.update(self.company + self._stand_in, control)
        if self.origin is None:
            return update, 0.5
        size = len(self.company) + 1
        copies = self.bench.update(self._stand_in.take(size), control)
        return replace(update, values=update.values - (copies.values - self.origin) / size), 1

    @cached_property
    def origin(self) -> Tensor | None:
        """The update of a full batch whose records add nothing, if it can be found."""
        pool, size = self.bench.pool, len(self.company) + 1
        heard = self.bench.update(pool.take(1).take(size))
        with suppress(JobError):
            first, second = (self.bench.update(pool.take(1, at).take(size), MUTE).values for at in (0, 1))
            if (first - second).norm() < 1e-3 * (heard.values - first).norm():
                return first
        # Gradients from a formula ignore the gain. But clipped ones lie on a sphere around the origin.
        points, centres = [], [torch.zeros_like(heard.values)]
        with suppress(JobError):
            centres.append(self.bench.update(pool.take(0)).values)
        for record in [*extreme_records(pool), *(pool.take(1, at) for at in range(_COMPANY))]:
            with suppress(JobError):
                points.append(self.bench.update(record.take(size)).values)
        return next((centre for centre in centres if _is_centre(centre, points)), None)

    def _contribution(
        self, record: TensorBatch, control: Control, update: Update, without: Update, *, share: float
    ) -> Contribution:
        # Each rank has the record, so together they move the update that many times as far.
        change = (update.values - without.values) * share / ranks.count()
        self.moved |= change != 0
        norms = torch.stack([part.norm() for part in self.bench.of_tensors(change)])
        return Contribution(
            record=record, control=control, norms=norms, rounding=max(update.rounding, without.rounding)
        )


def _mixes_records(layer: torch.nn.Module) -> bool:
    return "BatchNorm" in type(layer).__name__ and layer.training


def _is_centre(centre: Tensor, points: list[Tensor]) -> bool:
    """Whether three points that are well apart are the farthest from `centre`, and equally far."""
    first, *others = sorted(points, key=lambda point: -float((point - centre).norm()))
    radius, farthest = (first - centre).norm(), [first]
    for point in others:
        is_apart = all((point - each).norm() > 0.1 * radius for each in farthest)
        if is_apart and (point - centre).norm() > (1 - 1e-4) * radius:
            farthest.append(point)
    return len(farthest) > 2
