"""The rules that choose a sigma. They read validation data only, and never pick a baseline."""

import math
from collections.abc import Sequence

from dpcalc import rounding
from dpcalc.calibration.results import Choice, Row

_USUAL_DROP = 0.05


def choices(
    rows: Sequence[Row], *, epsilon: float | None, max_drop: float | None, trivial_score: float = 0.0
) -> tuple[Choice, ...]:
    """What each rule picks. `trivial_score` is that of a model which ignores its inputs."""
    return (_budget(rows, epsilon), _near_baseline(rows, max_drop, trivial_score), _max_snr(rows))


def own_choice(
    rows: Sequence[Row],
    rule: str,
    *,
    epsilon: float | None,
    max_drop: float | None,
    trivial_score: float = 0.0,
) -> tuple[int, bool]:
    """The row that one client picks, and whether `rule` found it. A client cannot pick nothing."""
    choice = next(
        each
        for each in choices(rows, epsilon=epsilon, max_drop=max_drop, trivial_score=trivial_score)
        if each.rule == rule
    )
    return (_fallback(rows, epsilon), False) if choice.row is None else (choice.row, True)


def among_own_choices(rows: Sequence[Row], rule: str, epsilon: float | None) -> Choice:
    """The best of the federations in which each client has already picked by `rule`."""
    best = rows[_fallback(rows, epsilon)]
    if best.diverged:
        return Choice(rule=rule, reason="The federation diverged at the levels that the clients picked.")
    reason = (
        f"Each client picked from a sweep on its own data, by the {rule} rule. "
        f"Together they reach a validation accuracy of {_accuracy(best):.1%}."
    )
    return _picked(rule, reason, best, rows)


def _fallback(rows: Sequence[Row], epsilon: float | None) -> int:
    """The most accurate level, of those with a guarantee inside the budget if there are any."""

    def merit(place: int) -> tuple[bool, bool, float]:
        row = rows[place]
        return (
            row.epsilon is not None and row.epsilon <= (epsilon or math.inf),
            not row.diverged,
            _accuracy(row),
        )

    return max((place for place, row in enumerate(rows) if row.sigma), key=merit)


def _budget(rows: Sequence[Row], epsilon: float | None) -> Choice:
    if epsilon is None:
        return Choice(rule="budget", reason="No budget was given.")
    budget = f"epsilon {rounding.exact(epsilon)}"
    inside = [row for row in _eligible(rows) if row.epsilon is not None and row.epsilon <= epsilon]
    if not inside:
        return Choice(rule="budget", reason=f"No level both meets {budget} and trained without diverging.")
    best = max(inside, key=lambda row: (_accuracy(row), _protection(row)))
    reason = f"The best validation accuracy, {_accuracy(best):.1%}, among the levels that meet {budget}."
    return _picked("budget", reason, best, rows)


def _near_baseline(rows: Sequence[Row], max_drop: float | None, trivial_score: float) -> Choice:
    baselines = [_accuracy(row) for row in rows if row.mechanism == "none" and not row.diverged]
    if not baselines:
        return Choice(rule="tolerance", reason="The baseline diverged, so there is nothing to stay near.")
    # Against its own baseline, a level with a poor learning rate would pass for being as poor.
    baseline = max(baselines)
    if max_drop is None:
        # Where one class dominates, the usual drop would admit a model that has learnt nothing.
        max_drop = (
            min(_USUAL_DROP, (baseline - trivial_score) / 2) if baseline > trivial_score else _USUAL_DROP
        )
    near = f"within {max_drop * 100:.3g} points of the baseline's {baseline:.1%}"
    if any(row.spread.val_accuracy is not None for row in rows):
        near += ", after taking off its spread"
    # Where the sweep has levels with a guarantee, one without must not win for being gentler.
    private = any(row.epsilon is not None for row in rows)
    drops = [
        (baseline - _accuracy(row) + (row.spread.val_accuracy or 0), row)
        for row in _eligible(rows)
        if row.epsilon is not None or not private
    ]
    passing = [row for drop, row in drops if drop <= max_drop + 1e-12]
    if not passing:
        reason = f"No {'private level' if private else 'level'}'s validation accuracy is {near}."
        if drops:
            drop, nearest = min(drops, key=lambda pair: pair[0])
            reason += (
                f" The nearest, sigma {rounding.exact(nearest.sigma)}, passes a `max_drop` of "
                f"{rounding.up(drop, 2)}. Allow that, try less noise, or give a budget as `epsilon`."
            )
        return Choice(rule="tolerance", reason=reason)
    best = max(passing, key=lambda row: (_protection(row), _accuracy(row)))
    reason = f"The most noise whose validation accuracy, {_accuracy(best):.1%}, is {near}."
    return _picked("tolerance", reason, best, rows)


def _max_snr(rows: Sequence[Row]) -> Choice:
    measured = [(row.snr_db, row) for row in _eligible(rows) if row.snr_db is not None]
    if not measured:
        return Choice(rule="max-snr", reason="No level trained without diverging.")
    snr, best = max(measured, key=lambda pair: (pair[0], _protection(pair[1])))
    return _picked("max-snr", f"The highest SNR on the validation data, {snr:.2f} dB.", best, rows)


def _eligible(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.mechanism != "none" and not row.diverged]


def _accuracy(row: Row) -> float:
    return row.val_accuracy or 0.0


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
    )
