import pytest

import dpcalc
from dpcalc.calibration.results import Metrics, Row
from dpcalc.calibration.rows import stability
from dpcalc.calibration.selection import Rules


def row(sigma, accuracy, epsilon=None, spread=None, mechanism="dp-sgd", **values):
    return Row(
        mechanism=mechanism if sigma else "none",
        sigma=sigma,
        val_score=accuracy,
        epsilon=epsilon,
        spread=Metrics(val_score=spread),
        series=mechanism if sigma else "baseline",
        label="",
        lr=1,
        batch_size=1,
        q=1,
        steps=1,
        trial_steps=1,
        **{"snr_db": 10 * accuracy, **values},
    )


def choices(rows, **settings):
    return Rules(**settings).choices(rows)


def picks(*rows, epsilon=None):
    return {choice.rule: choice.sigma for choice in choices(rows, epsilon=epsilon, max_drop=0.05)}


def test_each_rule_and_never_the_baseline():
    rows = row(0, 0.9), row(0.5, 0.89, 9), row(1, 0.8, 3), row(2, 0.85, 1), row(4, 0.6, 0.4)
    assert picks(*rows, epsilon=3) == {"budget": 2, "tolerance": 0.5, "max-snr": 0.5}
    assert picks(*rows, epsilon=0.4)["budget"] == 4
    assert picks(*rows, epsilon=0.39)["budget"] is None


def test_a_diverged_row_is_never_picked():
    assert set(picks(row(0, 0.9), row(1, 0.99, 1, diverged=True), epsilon=2).values()) == {None}
    assert picks(row(0, 0.1, diverged=True), row(1, 0.5, 1))["tolerance"] is None


def test_tolerance_takes_off_the_spread():
    assert picks(row(0, 0.9), row(1, 0.88, 2, spread=0.01), row(2, 0.87, 1, spread=0.03))["tolerance"] == 1


def test_tolerance_holds_a_level_to_the_best_baseline():
    assert picks(row(0, 0.3), row(8, 0.29, 0.1), row(0, 0.9), row(1, 0.88, 2))["tolerance"] == 1


def test_a_guarantee_outranks_a_larger_sigma_without_one():
    rows = row(0, 0.9), row(1, 0.86, 2), row(5, 0.9, mechanism="input")
    assert picks(*rows, epsilon=100) == {"budget": 1, "tolerance": 1, "max-snr": 5}
    assert picks(row(0, 0.9), row(1, 0.5, 2), row(5, 0.9, mechanism="input"))["tolerance"] is None
    assert picks(row(0, 0.9), row(5, 0.9, mechanism="input"))["tolerance"] == 5
    assert "no privacy guarantee" in choices(rows, epsilon=None, max_drop=0.05)[2].reason


def test_a_series_is_stable_only_if_both_stay_flat_and_nothing_diverged():
    def stable(**last):
        return stability([row(1, 1, pos=1, poa=1), row(2, 1, pos=1, poa=1), row(3, 1, **last)])[0].stable

    assert stable(pos=0.95, poa=1.1)
    assert not stable(pos=0.8, poa=1)
    assert not stable(pos=1, poa=1.3)
    assert not stable(diverged=True)


def test_by_default_a_level_must_beat_guessing_where_one_class_dominates():
    rows = row(0, 0.99), row(1, 0.98, 2), row(16, 0.956, 0.1)
    assert choices(rows, epsilon=None, max_drop=None, trivial_score=0.956)[1].sigma == 1
    assert choices(rows, epsilon=None, max_drop=None, trivial_score=0.1)[1].sigma == 16
    assert choices(rows, epsilon=None, max_drop=0.05, trivial_score=0.956)[1].sigma == 1


def test_when_nothing_qualifies_the_reason_names_a_drop_that_would():
    rows = row(0, 0.9), row(1, 0.7749, 2), row(2, 0.6, 1)
    assert "sigma 1, passes a `max_drop` of 0.13" in choices(rows, epsilon=None, max_drop=None)[1].reason
    assert choices(rows, epsilon=None, max_drop=0.13)[1].sigma == 1


def test_more_noise_must_win_by_more_than_chance():
    def budget(lead):
        rows = row(0, 0.95), row(2, 0.85, 1.03, val_error=0.02), row(2.05, 0.85 + lead, 1, val_error=0.02)
        return picks(*rows, epsilon=2)["budget"]

    assert [budget(lead) for lead in (0, 0.03, 0.07)] == [2, 2, 2.05]


def test_a_level_that_learns_clearly_outweighs_a_baseline_that_does_not():
    def pick(score):
        rows = row(0, 0.52, val_error=0.02), row(1, score, 1, val_error=0.02)
        return choices(rows, epsilon=1, max_drop=None, trivial_score=0.5)[0].sigma

    assert (pick(0.56), pick(0.7)) == (None, 1)


@pytest.mark.parametrize("rule", ["budget", "tolerance", "max-snr"])
def test_a_pick_that_is_no_better_than_a_guess_is_withheld(rule):
    def pick(score, **settings):
        rows = row(0, 0.9, val_error=0.02), row(8, score, 1, val_error=0.02)
        found = choices(rows, epsilon=1, max_drop=0.5, trivial_score=0.5, **settings)
        return next(each.sigma for each in found if each.rule == rule)

    assert [pick(score) for score in (0.46, 0.51, 0.53, 0.55)] == [None, None, None, 8]
    assert (pick(0.49, untuned=True), pick(0.51, untuned=True)) == (None, 8)


@pytest.mark.parametrize("rule", [0, 1, 2])
def test_a_lucky_training_is_withheld(rule):
    def choice(score, nearby):
        rows = row(0, 0.9, val_error=0.01), row(8, score, 1, val_error=0.01, nearby_score=nearby)
        return choices(rows, epsilon=1, max_drop=0.9, trivial_score=0.1)[rule]

    cases = {(0.17, None): None, (0.19, None): 8, (0.3, 0.12): None, (0.3, 0.2): 8}
    assert {case: choice(*case).sigma for case in cases} == cases
    assert "30.0% ± 1.0, but 12.0% at nearby learning rates. That is not" in choice(0.3, 0.12).reason


@pytest.mark.parametrize(("epsilon", "learns"), [(0.001, False), (0.5, True)])
def test_the_best_of_a_search_through_pure_noise_is_not_recommended(epsilon, learns):
    """With two classes that lie apart, some random weights tell them apart well."""
    data = pytest.importorskip("sklearn.datasets").load_breast_cancer(return_X_y=True)
    result = dpcalc.calibrate(data, epsilon=epsilon, seed=1, jobs=1, device="cpu")
    assert result.rows[1].val_score > 0.75
    assert (result.recommended.sigma is not None) == learns


def test_a_budget_that_learns_nothing_names_its_best_score():
    scores = {0: (0.9, None), 1: (0.8, 3), 4: (0.5, 1), 8: (0.53, 0.5)}
    rows = [row(sigma, *values, val_error=0.02) for sigma, values in scores.items()]
    reason = choices(rows, epsilon=1, max_drop=None, trivial_score=0.5)[0].reason
    assert "within the budget is 53.0% ± 2.0, which may be luck: with less noise it is 50.0% ± 2.0" in reason
    assert "larger `epsilon`" in reason
