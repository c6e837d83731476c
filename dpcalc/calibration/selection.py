"""The rules that choose a sigma. They read validation data only, and never pick a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from dpcalc import rounding
from dpcalc.calibration.results import Choice, Row
from dpcalc.calibration.scores import METRICS, Metric
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.subject import Subject

_USUAL_DROP = 0.05
_STANDARD_ERRORS = 2
# Random weights sort examples by their likeness too, and so reach this share of the baseline's lead by luck.
_LUCKY_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Rules:
    epsilon: float | None
    max_drop: float | None
    scorer: Metric = METRICS["accuracy"]
    trivial_score: float | None = None
    """That of a model which ignores its inputs."""
    searched: bool = False
    """Whether each row is the best of several rates, and so more likely to be lucky."""
    untuned: bool = False
    """Whether it is instead that of the model before training, which errs on the same examples."""

    def choices(self, rows: Sequence[Row]) -> tuple[Choice, ...]:
        """What each rule picks."""
        if reason := self.nothing_learnt(rows):
            return tuple(Choice(rule=rule, reason=reason) for rule in ("budget", "tolerance", "max-snr"))
        picks = self._budget(rows), self._tolerance(rows), _max_snr(rows)
        return tuple(self._with_doubt(choice, rows) for choice in picks)

    def own_choice(self, rows: Sequence[Row], rule: str) -> tuple[int, bool]:
        """The row that one client picks, and whether `rule` found it. A client cannot pick nothing."""
        choice = next(each for each in self.choices(rows) if each.rule == rule)
        return (self._fallback(rows), False) if choice.row is None else (choice.row, True)

    def among_own_choices(self, rows: Sequence[Row], rule: str) -> Choice:
        """The best of the federations in which each client has already picked by `rule`."""
        best = rows[self._fallback(rows)]
        if best.diverged:
            return Choice(rule=rule, reason="The federation diverged at the levels that the clients picked.")
        if reason := self.nothing_learnt(rows):
            return Choice(rule=rule, reason=reason)
        reason = (
            f"Each client picked from a sweep on its own data, by the {rule} rule. "
            f"Together they reach a validation {self.scorer.title} of {self._shown(best)}."
        )
        return self._with_doubt(_picked(rule, reason, best, rows), rows)

    def nothing_learnt(self, rows: Sequence[Row]) -> str | None:
        """Why the levels cannot be told apart, if even the baseline is as good as a guess."""
        baseline, trivial = self._baseline(rows), self.trivial_score
        if baseline is None:
            return None
        if baseline.val_score is None:
            return (
                f"The validation labels are too alike to measure {self.scorer.title}. "
                "Raise `val_fraction`, or choose another `metric`."
            )
        if self.untuned and trivial is not None:
            if any(self._lead(row) > 0 for row in rows if not row.diverged):
                return None
            return (
                f"Even the baseline learns nothing: no trial beats the validation {self.scorer.title} of the "
                f"pretrained model, {self.scorer.show(trivial)}. Train for longer, or try more data."
            )
        margin = _STANDARD_ERRORS + (0.5 if self.searched else 0)
        if trivial is None or self._lead(baseline) > margin * (baseline.val_error or 0):
            return None
        # A baseline can overfit where noise does not. The best of many levels needs a wider margin.
        if any(
            self._lead(row) > 2 * _STANDARD_ERRORS * (row.val_error or math.inf) for row in _eligible(rows)
        ):
            return None
        return (
            f"Even the baseline learns nothing: its validation {self.scorer.title}, {self._shown(baseline)}, "
            f"is not clearly better than the {self.scorer.show(trivial)} of a model that ignores its inputs. "
            "Train for longer, or try more data, another `model` or, for a rare class, `class_weight`."
        )

    def _with_doubt(self, choice: Choice, rows: Sequence[Row]) -> Choice:
        """The best level can still be worthless, where the noise undoes all that the baseline learns."""
        if choice.row is None or self.trivial_score is None or self._learns(row := rows[choice.row], rows):
            return choice
        other = "the pretrained model" if self.untuned else "a model that ignores its inputs"
        doubt = f"is not clearly better than the {self.scorer.show(self.trivial_score)} of {other}."
        score = self._shown(row)
        if row.nearby_score is not None and self._is_clear(row.val_score, row, rows):
            score += f", but {self.scorer.show(row.nearby_score)} at nearby learning rates"
        if choice.rule == "budget":
            top = max([row, *self._inside_budget(rows)], key=self._merit)
            if top is not row:
                score = f"{self._shown(top)}, which may be luck: with less noise it is {score}"
            best = f"The best validation {self.scorer.title} within the budget is {score}"
            return Choice(rule="budget", reason=f"{best}. That {doubt} Try more data or a larger `epsilon`.")
        level = f"At sigma {rounding.exact(row.sigma)}, which the rule would pick"
        reason = f"{level}, the validation {self.scorer.title} is {score}. That {doubt}"
        return Choice(rule=choice.rule, reason=f"{reason} Try more data or less noise.")

    def _learns(self, row: Row, rows: Sequence[Row]) -> bool:
        """A row is the best of several rates. If that was luck, those near it are as good as a guess."""
        if self.untuned:
            return self._lead(row) > 0
        scores = [score for score in (row.val_score, row.nearby_score) if score is not None]
        return bool(scores) and all(self._is_clear(score, row, rows) for score in scores)

    def _is_clear(self, score: float | None, row: Row, rows: Sequence[Row]) -> bool:
        """Whether a score of this row leads by more than the split's luck, and the training's."""
        baseline = self._baseline(rows)
        lucky = _LUCKY_SHARE * self._lead(baseline) if baseline else 0
        lead = self.scorer.merit(score) - self.scorer.merit(self.trivial_score)
        return lead > max(_STANDARD_ERRORS * (row.val_error or 0), lucky)

    def _inside_budget(self, rows: Sequence[Row]) -> list[Row]:
        budget = self.epsilon or math.inf
        return [row for row in _eligible(rows) if row.epsilon is not None and row.epsilon <= budget]

    def _fallback(self, rows: Sequence[Row]) -> int:
        """The best level, of those with a guarantee inside the budget if there are any."""

        def merit(place: int) -> tuple[bool, bool, float]:
            row = rows[place]
            inside = row.epsilon is not None and row.epsilon <= (self.epsilon or math.inf)
            return inside, not row.diverged, self._merit(row)

        return max((place for place, row in enumerate(rows) if row.sigma), key=merit)

    def _budget(self, rows: Sequence[Row]) -> Choice:
        """More noise in the same recipe does not help, so it must win by more than chance to be picked."""
        if self.epsilon is None:
            return Choice(rule="budget", reason="No budget was given.")
        budget = f"epsilon {rounding.exact(self.epsilon)}"
        inside = self._inside_budget(rows)
        if not inside:
            return Choice(
                rule="budget", reason=f"No level both meets {budget} and trained without diverging."
            )
        champions = []
        for series in dict.fromkeys(row.series for row in inside):
            levels = sorted((row for row in inside if row.series == series), key=lambda row: row.sigma)
            top = max(levels, key=self._merit)
            # Levels of different lengths, as under `until_spent`, have no such order.
            ordered = len({row.steps for row in levels}) == 1
            champions.append(next(row for row in levels if not self._beats(top, row)) if ordered else top)
        best = max(champions, key=self._merit)
        reason = (
            f"Its validation {self.scorer.title} is {self._shown(best)}, and no level that meets {budget} "
            "is clearly better."
        )
        return _picked("budget", reason, best, rows)

    def _tolerance(self, rows: Sequence[Row]) -> Choice:
        baseline, scorer = self._baseline(rows), self.scorer
        if baseline is None:
            return Choice(rule="tolerance", reason="The baseline diverged, so there is nothing to stay near.")
        max_drop, lead = self.max_drop, self._lead(baseline)
        if max_drop is None:
            # Where there is little to learn, the usual drop would admit a model that has learnt nothing.
            max_drop = min(_USUAL_DROP, lead / 2) if lead > 0 else _USUAL_DROP
        allowed = f"{max_drop * 100:.3g} points" if scorer.percent else f"{max_drop:.3g}"
        near = f"within {allowed} of the baseline's {self._shown(baseline)}"
        if any(row.spread.val_score is not None for row in rows):
            near += ", after taking off its spread"
        # Where the sweep has levels with a guarantee, one without must not win for being gentler.
        private = any(row.epsilon is not None for row in rows)
        levels = [row for row in _eligible(rows) if row.epsilon is not None or not private]
        drops = [
            (self._merit(baseline) - self._without_luck(row, levels) + (row.spread.val_score or 0), row)
            for row in levels
        ]
        passing = [row for drop, row in drops if drop <= max_drop + 1e-12]
        if not passing:
            reason = f"No {'private level' if private else 'level'}'s validation {scorer.title} is {near}."
            if drops:
                drop, nearest = min(drops, key=lambda pair: pair[0])
                reason += (
                    f" The nearest, sigma {rounding.exact(nearest.sigma)}, passes a `max_drop` of "
                    f"{rounding.up(drop, 2)}. Allow that, try less noise, or give a budget as `epsilon`."
                )
            return Choice(rule="tolerance", reason=reason)
        best = max(passing, key=lambda row: (self._learns(row, rows), _protection(row), self._merit(row)))
        reason = f"The most noise whose validation {scorer.title}, {self._shown(best)}, is {near}."
        return _picked("tolerance", reason, best, rows)

    def _without_luck(self, row: Row, levels: Sequence[Row]) -> float:
        """A level that outscores those with less noise was lucky, and counts as their mean with it."""
        gentler = [each for each in levels if each.series == row.series and each.sigma <= row.sigma]
        merits = map(self._merit, sorted(gentler, key=lambda each: -each.sigma))
        return min(total / count for count, total in enumerate(accumulate(merits), start=1))

    def _baseline(self, rows: Sequence[Row]) -> Row | None:
        baselines = [row for row in rows if row.mechanism == "none" and not row.diverged]
        return max(baselines, key=self._merit, default=None)

    def _beats(self, first: Row, second: Row) -> bool:
        error = math.hypot(first.val_error or 0, second.val_error or 0)
        return self._merit(first) - self._merit(second) > _STANDARD_ERRORS * error

    def _merit(self, row: Row) -> float:
        return self.scorer.merit(row.val_score)

    def _lead(self, row: Row) -> float:
        """Over a model that ignores its inputs; infinite where its score is not known."""
        return self._merit(row) - self.scorer.merit(self.trivial_score)

    def _shown(self, row: Row) -> str:
        return "unknown" if row.val_score is None else self.scorer.show(row.val_score, row.val_error)


def rules_for(settings: Settings, subject: Subject) -> Rules:
    return Rules(
        epsilon=settings.epsilon,
        max_drop=settings.max_drop,
        scorer=subject.scorer,
        trivial_score=subject.trivial_score,
        searched=not settings.lr,
        untuned=subject.task == "next-token",
    )


def _max_snr(rows: Sequence[Row]) -> Choice:
    measured = [(row.snr_db, row) for row in _eligible(rows) if row.snr_db is not None]
    if not measured:
        return Choice(rule="max-snr", reason="No level has an SNR and trained without diverging.")
    snr, best = max(measured, key=lambda pair: (pair[0], _protection(pair[1])))
    return _picked("max-snr", f"The highest SNR on the validation data, {snr:.2f} dB.", best, rows)


def _eligible(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.mechanism != "none" and not row.diverged and row.val_score is not None]


def _protection(row: Row) -> tuple[float, float]:
    """Sigmas of different mechanisms or batch sizes do not compare, so a guarantee ranks first."""
    return -(math.inf if row.epsilon is None else row.epsilon), row.sigma


def _picked(rule: str, reason: str, row: Row, rows: Sequence[Row]) -> Choice:
    if row.epsilon is None:
        reason += " It carries no privacy guarantee."
    return Choice(
        rule=rule,
        reason=reason,
        sigma=row.sigma,
        mechanism=row.mechanism,
        epsilon=row.epsilon,
        row=next(position for position, other in enumerate(rows) if other is row),
        batch_size=row.batch_size,
        sampling=row.sampling,
        steps=row.steps,
        lr=row.lr,
        clip=row.clip,
    )
