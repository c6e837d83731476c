"""The checks of the training step."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch

from dpcalc.auditing import noise_tests, ranks, sigma
from dpcalc.auditing.batches import TensorBatch
from dpcalc.auditing.bench import SILENT, Bench, JobError
from dpcalc.auditing.controls import Control
from dpcalc.auditing.findings import Declaration, Finding, named
from dpcalc.auditing.noise import STEPS, NoiseSampler, free, held_noise, is_additive, relative_scales
from dpcalc.auditing.sensitivity import Contributions

_VALUES = 4000
"""They measure the noise to 1.1%, so that a shortfall of 10% stands far out."""
_NEVER = 1e-6
_NOT_REPLAYED = (
    "The noise cannot be replayed, as when it comes straight from the operating system. To check this, "
    "draw it from a generator of torch or NumPy, which the operating system may seed."
)
_FIXED_SEED = (
    "`build` fixes the seed of the noise, so every run adds the same. Whoever knows the seed can subtract "
    "it, and then no epsilon holds. Let the operating system seed the real job."
)
_NOT_ADDITIVE = (
    "The update is not the noisy sum times a constant, so neither its noise nor its clipping was checked. If "
    "the step applies Adam by hand or clips after the noise, give the noisy gradient to a torch optimiser."
)
_OTHER_TENSORS = (
    "An optimiser also trains tensors that the model lacks. Return a model that holds them all, such as an "
    "nn.ModuleList."
)


class StepAudit:
    """`sizes` are those of the loader's batches, where the declared sampler makes them public."""

    def __init__(self, bench: Bench, declared: Declaration, sizes: set[int] | None) -> None:
        self.bench, self.declared, self.sizes = bench, declared, sizes
        self.sigma: float | None = None
        self.is_unclipped = False
        self.notes: list[str] = []
        self.records = Contributions(bench, keeps_size=sizes is not None)
        self.full = bench.pool.take(bench.batch_size)
        self._read_where_the_noise_is()
        self.replays = not bench.update(self.full).differs_from(bench.update(self.full))
        self.usual = self.full if sizes else self._smallest_batch()
        """The batch on which the noise is sampled."""

    def findings(self) -> Iterator[Finding]:
        bench, records = self.bench, self.records
        yield self._buffers()
        if not self._is_readable():
            yield Finding("sigma", None, _NOT_ADDITIVE)
            return
        records.search()
        self.sampler = NoiseSampler(bench, records.moved)
        if self.replays:
            other = _led_by(self._unlike_record, self.usual)
            self.sampler.allow_for_memory(self.usual, other, records.largest.control)
        elif not bench.reads_gradients:
            self.sampler.steps = 1
        relative = relative_scales(bench, self.usual) if self.replays else None
        # Without known scales, the smallest tensor needs enough values of its own.
        rows = STEPS if relative is not None else max(STEPS, 200 // min(bench.sizes))
        self.noise = noise = self.sampler.sample(self.usual, _VALUES, rows)
        yield (coverage := self._coverage())
        yield noise_tests.fresh_across_steps(noise)
        if ranks.count() > 1:
            yield self._fresh_across_ranks()
        if not self.replays:
            yield Finding("independence", None, _NOT_REPLAYED)
        elif records.largest.norm:
            yield records.independence()
        if not noise.is_noisy.any():
            self.sigma = 0.0
            yield Finding("sigma", False, "No noise was found that differs between steps, so sigma is 0.")
            return
        first, second = (bench.update(self.usual, replace(free(None), build_seed=seed)) for seed in (1, 2))
        if not first.differs_from(second):
            self.notes.append(_FIXED_SEED)
        deviations, most = noise_tests.scales(noise, relative)
        yield noise_tests.gaussian(noise, deviations)
        yield noise_tests.fresh_across_weights(noise, bench.names, bench.shapes)
        yield self._noise_scale()
        if self.sizes is None:
            yield from self._empty_batch()
        if coverage.passed is False:
            self.sigma = 0.0
            yield Finding("sigma", False, "Some weights learn without noise, so sigma is 0.")
            return
        measure = sigma.replayed if self.replays else sigma.averaged
        measured = measure(records, deviations, most)
        self.sigma, self.is_unclipped = measured.estimate, self.replays and not measured.has_bound
        yield sigma.judge(measured, self.declared, noise.seen[0].gaussians / sum(bench.sizes))

    def _read_where_the_noise_is(self) -> None:
        """An optimiser's gradients hold no noise if it, or the code after it, adds that to the weights."""

        def varies() -> bool:
            first, second = (self.bench.update(self.full, Control(seed=seed, level=None)) for seed in (1, 2))
            return first.differs_from(second)

        if not set(self.bench.names) & self.bench.update(self.full).others.keys():
            self.bench.reads_gradients = False
        elif not varies():
            self.bench.reads_gradients = False
            if not varies():  # The weights show no noise either.
                self.bench.reads_gradients = True

    def _smallest_batch(self) -> TensorBatch:
        for size in (1, 2):
            with suppress(JobError):  # Batch norm, for one, refuses a single record.
                self.bench.update(batch := self.bench.pool.take(size))
                return batch
        return self.full

    @cached_property
    def _unlike_record(self) -> TensorBatch:
        """One that changes the usual batch's update, which the worst does not if it is already there."""
        records = [self.records.largest.record, *(self.bench.pool.take(1, start) for start in (1, 2))]
        return max(records, key=lambda record: self._change_by(record, self.usual))

    def _change_by(self, record: TensorBatch, batch: TensorBatch) -> float:
        control = self.records.largest.control
        first, second = (self.bench.update(each, control).values for each in (batch, _led_by(record, batch)))
        return float((first - second).norm())

    def _is_readable(self) -> bool:
        if self.replays:
            return is_additive(self.bench, self.usual, self.bench.pool.take(len(self.usual), start=1))
        # Adam's first update moves each weight equally far.
        moves = self.bench.update(self.usual).values.abs()
        return len(moves) == 1 or bool(moves.std() > 1e-3 * moves.mean())

    def _buffers(self) -> Finding:
        size = len(self.full) if self.sizes else len(self.full) // 2 + 2
        other = self.bench.pool.take(2, start=1).take(size)
        first, reseeded, changed = (
            self.bench.update(batch, Control(seed=seed, level=None)).others
            for batch, seed in ((self.full, 1), (self.full, 2), (other, 1))
        )

        def differs(name: str, others: dict[str, torch.Tensor]) -> float:
            if name not in others or others[name].shape != first[name].shape:
                return math.inf
            return float((others[name] - first[name]).nan_to_num().norm())

        # What is done to a weight is known only to that weight's precision.
        floors = dict.fromkeys(self.bench.names, 1e-6)
        leaks = [
            name
            for name in first
            if differs(name, changed) > 1e3 * differs(name, reseeded) + floors.get(name, 0)
        ]
        if not leaks:
            return Finding("buffers", True, "No buffer learns from the data without noise.")
        return Finding(
            "buffers",
            False,
            f"The data changed {named(leaks)}, and no noise did.",
            "A layer keeps running statistics, as batch norm does, or the step writes to the model itself, "
            "or sets the learning rate by the loss.",
        )

    def _coverage(self) -> Finding:
        noise, names = self.noise, self.bench.names
        bare = ~noise.is_noisy & self.records.moved[self.sampler.places].numpy()
        lacking = [name for name, columns in zip(names, noise.columns, strict=True) if bare[columns].any()]
        if lacking:
            return Finding(
                "every-tensor",
                False,
                f"Records move weights of {named(lacking)} that get no fresh noise.",
                "The noise skips a tensor, or the weights whose gradient is 0 or None. Add it to all.",
            )
        if self.bench.trains_other_tensors:
            return Finding("every-tensor", None, _OTHER_TENSORS)
        idle = [name for name, count in zip(names, noise.counts, strict=True) if not count]
        unused = f" No record moved {named(idle)}." if idle else ""
        return Finding(
            "every-tensor", True, f"Each tensor that learns gets noise ({len(names) - len(idle):,}).{unused}"
        )

    def _noise_scale(self) -> Finding:
        """The noise must be the same for any batch or, where sizes are public, in proportion to a record."""
        bench, usual = self.bench, self.usual
        batches = {"an extreme record": _led_by(self.records.largest.record, usual)} if self.replays else {}
        sizes = {min(self.sizes)} if self.sizes else {max(bench.batch_size // 2, 2), bench.batch_size}
        if self.replays or not self.sizes:
            batches |= {
                f"a batch of {size:,}": bench.pool.take(size) for size in sorted(sizes - {len(usual)})
            }
        for words, batch in batches.items():
            try:
                ratio = self._noise_ratio(batch)
            except JobError as error:
                return Finding("noise-scale", None, f"With {words}, {error.cause}")
            if ratio is not None and (ratio < 1 or not self.sizes or len(batch) == len(usual)):
                return Finding(
                    "noise-scale",
                    False,
                    f"With {words} the noise is {ratio:.3g} times that with "
                    f"an ordinary batch of {len(usual):,}.",
                    "The step divides by the batch's true size, adds noise to each part of a batch "
                    "before they are accumulated, or scales it by the gradients. Add it once, and divide by "
                    "a constant.",
                )
        return Finding("noise-scale", True, "The noise's scale does not follow the batch.")

    def _noise_ratio(self, batch: TensorBatch) -> float | None:
        """The noise with `batch` over the usual noise, or None if they cannot be told apart."""
        bench, weight = self.bench, 1.0
        if self.sizes and len(batch) != len(self.usual):
            record = self._unlike_record
            weight = self._change_by(record, batch) / (self._change_by(record, self.usual) or math.nan)
        if self.replays:
            usual, other = held_noise(bench, self.usual), held_noise(bench, batch) / weight
            if (other - usual).norm() < 0.01 * usual.norm():
                return None
        ratio, differs = noise_tests.ratio_of(self.sampler.sample(batch, 400, 4), self.noise, weight)
        return ratio if differs else None

    def _empty_batch(self) -> Iterator[Finding]:
        try:
            ratio = self._noise_ratio(self.bench.pool.take(0))
        except JobError as error:
            if math.exp(-(self.declared.batch_size or self.bench.batch_size)) > _NEVER:
                yield Finding("empty-batch", None, f"On an empty batch, {error.cause}")
            else:
                self.notes.append(
                    "The step fails on an empty batch, but under one batch in a million is empty."
                )
            return
        if ratio is None:
            yield Finding("empty-batch", True, "An empty batch gets the same noise.")
        else:
            amount = f"{ratio:.3g} times the usual" if ratio else "no"
            yield Finding(
                "empty-batch",
                False,
                f"An empty batch gets {amount} noise, which shows that it was empty.",
                "The step returns early. Make an update of noise alone.",
            )

    def _fresh_across_ranks(self) -> Finding:
        """Ranks may share noise that they add after their gradients are summed, but not before."""
        seen = self.bench.update(self.usual, free(None)).seen
        states = ranks.of_each(set(seen.states if seen.gaussians else seen.moved))
        plain = self.bench.update(self.usual, SILENT)
        adding = []
        for rank in range(ranks.count()):
            update = self.bench.update(
                self.usual, Control(seed=1, level=1) if rank == ranks.own() else SILENT
            )
            if plain.differs_from(update):
                adding.append(states[rank])
        if len(set().union(*adding)) < sum(map(len, adding)):
            return Finding(
                "fresh-ranks",
                False,
                "Ranks add the same noise, so the difference of their messages has none.",
                "Every rank sets one seed. Add the rank to it, or add the noise on one rank only.",
            )
        if not self.replays:
            return Finding("fresh-ranks", None, _NOT_REPLAYED)
        return Finding("fresh-ranks", True, f"No two of the {ranks.count()} ranks add the same noise.")


def _led_by(record: TensorBatch, batch: TensorBatch) -> TensorBatch:
    """The batch, with `record` in the place of its first."""
    return record + batch.take(len(batch) - 1, start=1)
