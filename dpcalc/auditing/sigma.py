"""Noise over sensitivity. Tensors can have unlike noise, so each one's change is counted in its own noise."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special

from dpcalc.auditing import ranks
from dpcalc.auditing.batches import TensorBatch, extreme_records
from dpcalc.auditing.bench import SILENT, JobError
from dpcalc.auditing.controls import Control
from dpcalc.auditing.findings import ALPHA, Declaration, Finding
from dpcalc.auditing.noise import Array
from dpcalc.auditing.sensitivity import LOUD, MUTE, Contribution, Contributions

_SLACK = 0.99
"""Rounding inside a step can let a record pass its clip norm a little."""
_COARSE = 0.3
_COPIES = 256
_REPEATS = 3


@dataclass(frozen=True, kw_only=True)
class Measured:
    estimate: float | None = None
    most: float = math.inf
    """The true sigma is above this with a chance of at most 2 ALPHA."""
    doubt: str | None = None
    """Why the sensitivity may be larger than was found."""
    has_bound: bool = False
    """Whether contributions were seen to stop growing."""
    cause: str | None = None


def replayed(records: Contributions, deviations: Array, most: Array) -> Measured:
    """From single records, with the noise held fixed."""

    def signal(found: Contribution, scales: Array) -> float:
        return float(np.linalg.norm(found.norms.numpy()[scales > 0] / scales[scales > 0]))

    def surely(found: Contribution) -> float:
        share = min(found.rounding / found.norm, 1) if found.norm else 1
        return signal(found, most) * math.sqrt(1 - share**2)

    worst = max(records.found, key=surely)
    if not surely(worst):
        return Measured(doubt="No record moved the update by more than rounding.")
    doubt = None
    if worst.rounding > _COARSE * worst.norm:
        doubt = "Rounding hides much of the update. Train in float32, or raise the learning rate."
    elif records.keeps_size and records.origin is None:
        doubt = "Records could only be swapped for others, so one may add more than was seen."
    return Measured(
        estimate=1 / signal(worst, deviations),
        most=1 / surely(worst),
        doubt=doubt,
        has_bound=records.has_found_the_bound(),
        cause=_cause_in_clipping(records, worst),
    )


def averaged(records: Contributions, deviations: Array, most: Array) -> Measured:
    """For noise that cannot be held: many copies of one record stand out of it, and bound what one adds."""
    bench = records.bench
    doubt = "The noise cannot be replayed, so the sensitivity was measured only on many copies of one record."
    size = bench.batch_size
    if not records.keeps_size:
        size = max(size, min(_COPIES, 2**24 // sum(bench.sizes)))
    scales = torch.from_numpy(np.repeat(np.where(most > 0, most, np.inf), bench.sizes))

    def mean(batch: TensorBatch, control: Control) -> torch.Tensor:
        updates = (bench.update(batch, control).values for _ in range(_REPEATS))
        return sum(updates, torch.zeros(())) / _REPEATS / scales

    def signal(record: TensorBatch, control: Control) -> torch.Tensor:
        if records.keeps_size:
            return (mean(record.take(size), control) - mean(record.take(size), MUTE)) / size / ranks.count()
        return (mean(record.take(size + 2), control) - mean(record.take(2), control)) / size / ranks.count()

    def roughly(record: TensorBatch) -> float:
        try:
            return float((bench.update(record.take(size)).values / scales).norm())
        except JobError:
            return 0.0

    try:
        record, control = bench.pool.take(1), LOUD
        loud, louder = (bench.update(record.take(size), Control(gain=gain)).values for gain in (1e4, 1e8))
        if louder.norm() > 10 * loud.norm() or not bench.update(record.take(size)).seen.has_backward:
            record, control = max(extreme_records(bench.pool), key=roughly), SILENT
        direction, again = signal(record, control), signal(record, control)
    except JobError:
        return Measured(doubt=doubt)
    # The direction comes from other runs than the length along it, which is then Gaussian.
    error = math.sqrt(2 / _REPEATS) / size
    surely = float(direction @ again / direction.norm()) + special.ndtri(ALPHA) * error
    if not surely > 0:
        return Measured(doubt=doubt)
    widening = float(np.median(most[most > 0] / deviations[most > 0]))
    return Measured(estimate=1 / math.sqrt(direction @ again) / widening, most=1 / surely, doubt=doubt)


def judge(measured: Measured, declared: Declaration, draws_per_weight: float) -> Finding:
    if measured.estimate is None:
        return Finding("sigma", None, str(measured.doubt))
    ratio = measured.estimate / declared.sigma
    said = f"The noise is {measured.estimate:.3g} times the most that a record adds"
    against = f"{said}, and {declared.sigma:g} is declared."
    if measured.most < _SLACK * declared.sigma:
        return Finding("sigma", False, against, measured.cause or _cause_in_noise(ratio, declared))
    draws = round(draws_per_weight)
    if draws > 1 and abs(ratio / math.sqrt(draws) - 1) < 0.06:
        return Finding(
            "sigma",
            False,
            f"{against} Each weight gets the declared noise {draws} times in one update.",
            "Noise is added before the gradients are accumulated. Add it once, to their sum.",
        )
    if measured.doubt:
        return Finding("sigma", None, f"{against} {measured.doubt}")
    if measured.most > 1.1 * measured.estimate and measured.estimate < 1.1 * declared.sigma:
        return Finding("sigma", None, f"{against} There were too few values to rule out a shortfall of 10%.")
    if ratio > 1.05 and not measured.has_bound:
        return Finding(
            "sigma", None, f"{against} But no record reached a clip norm, so a worse one may exist."
        )
    return Finding("sigma", True, against)


def _cause_in_clipping(records: Contributions, worst: Contribution) -> str | None:
    if not records.has_found_the_bound():
        return (
            "Contributions do not stop at one norm: a record is not clipped, a tensor is left out of its "
            "norm, or a ghost norm is wrong."
        )
    norms = worst.norms[worst.norms > 0.99 * worst.norms.max()]
    if len(norms) > 1 and norms.min() > 0.9999 * norms.max():
        return (
            f"Each of {len(norms)} tensors is clipped by itself, so a record adds "
            f"{math.sqrt(len(norms)):.3g} clip norms. Clip the whole gradient, or scale the noise to that."
        )
    loud = [each.norm for each in records.found if each.control == LOUD and each.norm]
    if loud and np.median(loud) < 0.97 * worst.norm:
        return (
            "Some records pass the norm to which others are clipped: the norm leaves out a tensor or is "
            "wrong for sequences, or records are not clipped one by one."
        )
    return None


def _cause_in_noise(ratio: float, declared: Declaration) -> str:
    size = declared.batch_size or 1
    if size > 2 and abs(math.log(ratio * size)) < 0.25:
        return "That is off by the batch size: the noise is divided by it once more often than the gradients."
    return (
        f"The noise is {ratio:.3g} of what it should be. Its deviation must be sigma times the norm that "
        "records are really clipped to, and any divisor must apply to both."
    )
