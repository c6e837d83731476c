"""From the settings and the sizes of the data to the rows that a sweep will have."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from dpcalc import rounding
from dpcalc.calibration import accounting, lengths, solving
from dpcalc.calibration.jobs import Candidate, Job, Sweep, centralized
from dpcalc.calibration.rates import USUAL_TRIALS
from dpcalc.calibration.settings import Settings
from dpcalc.errors import InputError, UnreachableError
from dpcalc.options.calibration import PRIVATE, ROUNDS, Mechanism

_PRIVATE_SIGMAS = (0.7, 1.0, 1.5, 2.5, 4.0, 8.0, 16.0)
_OTHER_SIGMAS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
_AROUND_SOLVED = (0.7, 1.0, 1.4, 2.0)
_MOST_STEPS_UNTIL_SPENT = 1_000_000
_MOST_TRIALS = 10_000
_BATCH_FACTORS = (1, 4, 16)


@dataclass(frozen=True, kw_only=True)
class Planner:
    settings: Settings

    def outlines(self, sizes: tuple[int, ...]) -> list[Candidate]:
        """One for each batch size and sampling to be tried, on holders of these `sizes`."""
        found = lengths.outlines(self.settings, sizes)
        if not self._searches_batch:
            return found
        usual, largest = found[0].trial.batch_size, max(found[0].planned.sizes)
        if self.settings.federation:
            largest = min(largest, max(sizes))
        else:  # The job may be far larger than its proxy.
            usual = max(usual, lengths.near_root(largest))
        batches = [usual * factor for factor in _BATCH_FACTORS if 2 * usual * factor <= largest] or [usual]
        return lengths.outlines(replace(self.settings, batch_size=tuple(batches)), sizes)

    @property
    def _aims_at_budget(self) -> bool:
        """Whether to try only what can win: any more noise than the budget needs cannot."""
        settings = self.settings
        alone = settings.federation is not None and settings.federation.per_client
        return settings.rule == "budget" and not (
            settings.lr or settings.sigmas or settings.until_spent or alone
        )

    @property
    def _searches_batch(self) -> bool:
        """With `steps`, a larger batch is simply more work. At client level, it changes no epsilon."""
        settings = self.settings
        private = settings.mechanism == ("dp-sgd",)
        return (
            self._aims_at_budget
            and private
            and not (settings.batch_size or settings.steps or settings.protects_clients)
        )

    def sweep(self, outlines: Sequence[Candidate], copies: int = 1) -> Sweep:
        """Each combination of the settings' lists with the `outlines`. `copies` such sweeps will run."""
        settings = self.settings
        pairs = [mechanism for outline in outlines for mechanism in self._mechanisms(outline)]
        lists = (pairs, settings.lr, settings.clip, settings.sigmas or _PRIVATE_SIGMAS)
        each_row = settings.seeds if settings.lr else max(USUAL_TRIALS, 2 * settings.seeds)
        count = copies * each_row * math.prod(len(values) or 1 for values in lists)
        if count > _MOST_TRIALS:
            sources = "The lists, the `clients` and `seeds`" if copies > 1 else "The lists and `seeds`"
            raise InputError(f"{sources} make {count:,} trials; the limit is {_MOST_TRIALS:,}. Shorten one.")
        candidates: list[Candidate] = []
        notes: list[str] = []
        for outline in outlines:
            private = [
                each
                for mechanism in self._mechanisms(outline)
                if mechanism in PRIVATE
                for each in self._private(outline, mechanism, notes)
            ]
            has_baselines = settings.lr and outline.trial.sampling == settings.samplings[0]
            for lr in settings.lr or (0,):
                noisy = list(self._noisy(outline, private, lr))
                # A rate that is searched for makes up for the batch, so one baseline is enough.
                if noisy and (has_baselines or not candidates):
                    longest = max(noisy, key=lambda each: each.trial.steps)
                    candidates.append(self._finished(longest.baseline()))
                candidates += noisy
        if not candidates:
            raise UnreachableError(
                f"At every sigma, one {self._unit} spends more than `epsilon`. Raise `sigmas` or the budget."
            )
        return Sweep(
            candidates=tuple(candidates),
            seeds=settings.each_seed,
            centralized=tuple(centralized(candidates)),
            notes=tuple(notes),
        )

    @property
    def _unit(self) -> str:
        return "round" if self.settings.federation else "step"

    def _mechanisms(self, outline: Candidate) -> list[Mechanism]:
        """Those that draw their batches as the outline does."""
        settings = self.settings
        return [each for each in settings.mechanism if outline.trial.sampling in settings.samplings_of(each)]

    def _private(self, outline: Candidate, mechanism: Mechanism, notes: list[str]) -> Iterator[Candidate]:
        """The outline under a mechanism with a guarantee, at each of its sigmas."""
        settings = self.settings
        pca_sigma = settings.pca_sigma if settings.pca else 0.0
        outline = outline.changed(mechanism=mechanism, clipping=settings.clipping, pca_sigma=pca_sigma)
        if mechanism == "dp-ftrl":
            outline = outline.changed(column=solving.column_for(outline, settings.epsilon))
        accounting.run_of(outline.planned.exposures[:1])  # What has no bound is refused before it trains.
        most = int(ROUNDS.most) if settings.federation else _MOST_STEPS_UNTIL_SPENT
        for sigma in sorted(set(self._private_sigmas(outline.planned)) - {0}):
            noisy = outline.changed(sigma=sigma)
            if not (settings.until_spent and settings.epsilon):
                yield noisy
            elif (length := solving.longest(noisy.planned, settings.epsilon)) > most:
                raise InputError(
                    f"At sigma {rounding.exact(sigma)} the budget lasts {length:,} {self._unit}s, and "
                    f"`until_spent` takes at most {most:,}. Lower `sigmas` or `epsilon`."
                )
            elif length:
                job = noisy.planned.of_length(length)
                yield Candidate(tried=job, planned=job)
            else:
                notes.append(
                    f"Sigma {rounding.exact(sigma)} at batch {noisy.trial.batch_size} is left out: "
                    f"one {self._unit} spends more than the budget."
                )

    def _private_sigmas(self, planned: Job) -> Sequence[float]:
        settings = self.settings
        if settings.epsilon is None or (settings.until_spent and settings.sigmas):
            return settings.sigmas or _PRIVATE_SIGMAS
        solved = solving.least_sigma(planned, settings.epsilon)
        if settings.until_spent:
            return [max(float(rounding.up(solved * factor, 3)), 0.05) for factor in _AROUND_SOLVED]
        return [solved] if self._aims_at_budget else [*(settings.sigmas or _PRIVATE_SIGMAS), solved]

    def _noisy(self, outline: Candidate, private: Sequence[Candidate], lr: float) -> Iterator[Candidate]:
        settings = self.settings
        for mechanism in self._mechanisms(outline):
            if mechanism in PRIVATE:
                for clip, each in product(settings.clip, private):
                    yield self._finished(each.changed(lr=lr, clip=clip))
                continue
            layers = settings.noise_layers if mechanism == "hidden" else None
            for sigma in sorted(set(settings.sigmas or _OTHER_SIGMAS) - {0}):
                yield self._finished(
                    outline.changed(lr=lr, mechanism=mechanism, sigma=sigma, noise_layers=layers)
                )

    def _finished(self, candidate: Candidate) -> Candidate:
        """With its schedule, and a series that names the mechanism and the settings that the sweep varies."""
        trial = candidate.trial
        words: list[str] = ["baseline" if trial.mechanism == "none" else trial.mechanism]
        if len(self.settings.samplings) > 1 and trial.mechanism != "none":
            words.append(trial.sampling)
        for name, word in (("clip", "clip"), ("lr", "lr"), ("batch_size", "batch")):
            varies = len(getattr(self.settings, name)) > 1
            if name == "batch_size" and not self.settings.lr:
                varies = (varies or self._searches_batch) and trial.mechanism != "none"
            if varies and (value := getattr(trial, name)) is not None:
                words.append(f"{word} {value if isinstance(value, str) else rounding.exact(value)}")
        return replace(candidate.changed(decay_steps=self._decay_steps(candidate)), series=", ".join(words))

    def _decay_steps(self, candidate: Candidate) -> int:
        trial, epochs = candidate.trial, self.settings.decay_epochs
        if self.settings.lr_decay == 1:
            return 0
        if epochs is None:
            return trial.steps
        if trial.rounds:
            all_epochs = trial.rounds.count * Fraction(trial.rounds.local_epochs)
            return math.ceil(trial.steps * epochs / all_epochs)
        return math.ceil(epochs * accounting.epoch_steps(trial, candidate.planned.sizes[0]))
