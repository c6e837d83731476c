"""From the records of a candidate's seeds to its row, and what the rows show together."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, replace

import numpy as np

from dpcalc import rounding
from dpcalc.calibration import metrics
from dpcalc.calibration.accounting import run_of
from dpcalc.calibration.jobs import Candidate, Sweep
from dpcalc.calibration.rates import merit
from dpcalc.calibration.results import Curves, FeatureMaps, Metrics, Row, SliceRow, Stability
from dpcalc.calibration.scores import Metric
from dpcalc.calibration.subject import Subject
from dpcalc.calibration.trials import Records, TrialRecord

_FLAT = 0.1


def rows_of(
    candidates: Sequence[Candidate], seeds: Sequence[int], records: Records, subject: Subject
) -> tuple[tuple[Row, ...], int]:
    """The rows, and the position of the best baseline, against which all of them are measured."""
    trained = [[records[replace(each.trial, seed=seed)] for seed in seeds] for each in candidates]
    baselines = [place for place, each in enumerate(candidates) if each.trial.mechanism == "none"]
    best = max(baselines, key=lambda place: merit(trained[place], subject.scorer), default=0)
    pairs = zip(candidates, trained, strict=True)
    return tuple(_row(each, own, trained[best], records, subject) for each, own in pairs), best


def _row(
    candidate: Candidate,
    own: list[TrialRecord],
    baselines: list[TrialRecord],
    records: Records,
    subject: Subject,
) -> Row:
    scorer = subject.scorer
    measured = [_against(record, baseline, scorer) for record, baseline in zip(own, baselines, strict=True)]
    means = _mean_with_errors(measured, subject)
    if not any(baseline.diverged for baseline in baselines):
        # Ratios of the means, so that the table's columns agree with each other.
        means = _with_ratios(
            means, _over_seeds([record.metrics for record in baselines], statistics.fmean), scorer
        )
    trial, diverged = candidate.trial, any(record.diverged for record in own)
    clips = [record.clip for record in own if record.clip is not None]
    maps = FeatureMaps(clean=baselines[0].feature_maps, noisy=own[0].feature_maps)
    has_maps = maps.clean and maps.noisy and trial.sigma and not diverged
    planned = candidate.planned.exposures[candidate.worst]
    rounds = [len(record.curves.rounds) for record in own]
    noise = "own sigmas" if trial.rounds and trial.rounds.sigmas else f"sigma {rounding.exact(trial.sigma)}"
    return Row(
        **asdict(means),
        mechanism=trial.mechanism,
        sampling=trial.sampling,
        adjacency=run_of([planned]).adjacency if trial.is_private else None,
        sigma=trial.sigma,
        series=candidate.series,
        label=f"{candidate.series}, {noise}" if trial.sigma else candidate.series,
        lr=trial.lr,
        batch_size=trial.batch_size,
        clip=statistics.mean(clips) if clips else None,
        q=planned.q,
        steps=planned.steps,
        epsilon=max(candidate.epsilons, default=None),
        trial_steps=candidate.tried.exposures[candidate.worst].steps,
        trial_rounds=statistics.fmean(rounds) if trial.rounds else None,
        diverged=diverged,
        spread=_over_seeds(measured, _deviation),
        nearby_score=_middle_score([records[each] for each in candidate.nearby], scorer),
        curves=_mean_curves([record.curves for record in own]),
        confusion=_summed([record.confusion for record in own]),
        feature_maps=maps if has_maps else None,
    )


def _middle_score(records: Sequence[TrialRecord], scorer: Metric) -> float | None:
    """Of two in the middle, the better: the rates above a good one may all be too high."""
    scores = sorted((each.metrics.val_score for each in records if not each.diverged), key=scorer.merit)
    return scores[len(scores) // 2] if scores else None


def slice_rows(sweep: Sweep, baseline_row: int, records: Records, subject: Subject) -> Iterator[SliceRow]:
    def measured(candidate: Candidate, place: int) -> Metrics:
        own = [records[replace(candidate.trial, seed=seed)].slices for seed in sweep.seeds]
        seeds = [
            Metrics(test_score=each[place][0], test_error=each[place][1]) if each else Metrics()
            for each in own
        ]
        return _mean_with_errors(seeds, subject)

    sizes, merit_of = subject.slices.sizes if subject.slices else {}, subject.scorer.merit
    clean = [measured(sweep.candidates[baseline_row], place).test_score for place in range(len(sizes))]
    for row, candidate in enumerate(sweep.candidates):
        for place, (value, size) in enumerate(sizes.items()):
            own = measured(candidate, place)
            drop = merit_of(clean[place]) - merit_of(own.test_score)
            yield SliceRow(
                row=row,
                value=value,
                test_size=size,
                test_score=own.test_score,
                test_error=own.test_error,
                drop=drop if math.isfinite(drop) else None,
            )


def stability(rows: Sequence[Row]) -> tuple[Stability, ...]:
    """For each series with two levels or more that could be measured."""
    found = []
    for series in dict.fromkeys(row.series for row in rows if row.sigma):
        members = [row for row in rows if row.series == series]
        pos = [row.pos for row in members if row.pos is not None and not row.diverged]
        poa = [row.poa for row in members if row.poa is not None and not row.diverged]
        if min(len(pos), len(poa)) > 1:
            flat = all(max(values) - min(values) <= _FLAT * max(values) for values in (pos, poa))
            found.append(
                Stability(
                    series=series,
                    pos_min=min(pos),
                    pos_max=max(pos),
                    poa_min=min(poa),
                    poa_max=max(poa),
                    stable=flat and not any(row.diverged for row in members),
                )
            )
    return tuple(found)


def correlations(rows: Sequence[Row]) -> tuple[tuple[float | None, ...], ...]:
    return tuple(tuple(metrics.correlation(*_in_step(a.curves, b.curves)) for b in rows) for a in rows)


def _in_step(first: Curves, second: Curves) -> tuple[Sequence[float], Sequence[float]]:
    """Two validation score curves. Federations that stopped apart are compared on the rounds of both."""
    shared = min(len(first.rounds), len(second.rounds)) or None
    return first.val_score[:shared], second.val_score[:shared]


def _against(record: TrialRecord, baseline: TrialRecord, scorer: Metric) -> Metrics:
    """One seed's metrics, with those that compare it to its baseline."""
    if baseline.diverged:
        return record.metrics
    clean, noisy = _in_step(baseline.curves, record.curves)
    comparable = record.trial.sigma and clean and len(clean) == len(noisy)
    return replace(
        _with_ratios(record.metrics, baseline.metrics, scorer),
        snr_curve_db=metrics.snr_db(clean, noisy) if comparable else None,
    )


def _with_ratios(own: Metrics, baseline: Metrics, scorer: Metric) -> Metrics:
    """Whatever the metric, a PoS above 1 means that the noise helped."""
    scores = (own.test_score, baseline.test_score)
    return replace(
        own,
        pos=metrics.ratio(*scores) if scorer.higher_is_better else metrics.ratio(*reversed(scores)),
        poa=metrics.ratio(own.test_loss, baseline.test_loss),
    )


def _mean_with_errors(seeds: Sequence[Metrics], subject: Subject) -> Metrics:
    """All seeds are scored on the same examples, so more of them shrink only their own part of the error."""
    means, spread, errors = _over_seeds(seeds, statistics.fmean), _over_seeds(seeds, _deviation), {}
    for split, size in (("val", subject.val_size), ("test", subject.test_size)):
        score, error = getattr(means, f"{split}_score"), getattr(means, f"{split}_error")
        if score is not None:
            if error is None:  # A saved study can have an accuracy without it.
                error = math.sqrt(score * (1 - score) / size)
            errors[f"{split}_error"] = math.hypot(
                error, (getattr(spread, f"{split}_score") or 0) / math.sqrt(len(seeds))
            )
    return replace(means, **errors)


def _over_seeds(seeds: Sequence[Metrics], combine: Callable[[list[float]], float | None]) -> Metrics:
    """A metric that one seed lacks is missing: a mean of the other seeds would flatter the level."""
    columns = {field.name: [getattr(seed, field.name) for seed in seeds] for field in fields(Metrics)}
    return Metrics(**{name: None if None in values else combine(values) for name, values in columns.items()})


def _deviation(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 and all(map(math.isfinite, values)) else None


def _mean_curves(seeds: Sequence[Curves]) -> Curves:
    """Up to the last checkpoint that every seed reached."""
    return Curves(
        **{
            field.name: tuple(
                map(statistics.fmean, zip(*(getattr(s, field.name) for s in seeds), strict=False))
            )
            for field in fields(Curves)
        }
    )


def _summed(matrices: Sequence[tuple[tuple[int, ...], ...]]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, np.sum(matrices, axis=0).tolist())) if all(matrices) else ()
