"""Tuning by a random number of trials, against exact enumeration, and through every front end."""

import itertools
import math

import numpy as np
import pytest
from dp_accounting import dp_event
from scipy import optimize, stats

import dpcalc
from dpcalc.accounting import tuning
from dpcalc.accounting.pairs import guarantees
from dpcalc.accounting.pld import search
from dpcalc.report import statement
from dpcalc.runs.tuning import SHAPES, Tuning

RUN = {"q": 0.01, "sigma": 4, "steps": 10_000}
TUNED = RUN | {"tuning_trials": 10}


def law(distribution, mean):
    if distribution == "logarithmic":
        return stats.logser(optimize.brentq(lambda p: stats.logser.mean(p) - mean, 1e-6, 1 - 1e-9))
    return stats.geom(1 / mean) if distribution == "geometric" else stats.poisson(mean)


def chances_of_counts(distribution, mean):
    chances = law(distribution, mean).pmf(np.arange(5000))
    assert chances.sum() == pytest.approx(1, abs=1e-11)
    return chances


def best_of(outcomes, counts):
    """The law of the best outcome, where later ones are better. No trial at all is the first outcome."""
    at_most = np.append(0, np.cumsum(outcomes))[:, None] ** np.arange(len(counts)) @ counts
    return np.diff(at_most, prepend=0)


def exact_delta(one, other, epsilon):
    return max(np.maximum(p - math.exp(epsilon) * q, 0).sum() for p, q in ((one, other), (other, one)))


@pytest.mark.parametrize("distribution", SHAPES)
def test_the_curve_bound_holds_for_random_mechanisms_in_every_order(distribution):
    rng, closest = np.random.default_rng(1), 0
    for mean in (1.05, 3, 20) * 3:
        one, other = rng.dirichlet(np.full(3, rng.choice([1, 30])), size=2)
        knots = np.unique(np.append(np.linspace(0, 3, 60), abs(np.log(one / other))))
        curve = np.array([exact_delta(one, other, knot) + 1e-15 for knot in knots])
        pair = guarantees.under(*tuning._best_of(knots, curve, Tuning(mean=mean, shape=SHAPES[distribution])))
        counts = chances_of_counts(distribution, mean)
        orders = map(list, itertools.permutations(range(3)))
        bests = [(best_of(one[order], counts), best_of(other[order], counts)) for order in orders]
        for epsilon in (0, 0.1, 0.5, 2):
            bound = search.delta([(pair, 1)], epsilon, 1e-3).upper
            truth = max(exact_delta(*best, epsilon) for best in bests)
            assert truth <= bound + 1e-13
            closest = max(closest, truth / max(bound, 1e-6))
    assert closest > 0.5


@pytest.mark.parametrize("distribution", SHAPES)
@pytest.mark.parametrize(
    ("epsilon", "delta", "mean"), [(0.1, 0, 30), (1, 0, 2), (0.5, 1e-3, 5), (3, 1e-6, 10)]
)
def test_a_tuned_guarantee_is_never_under_the_truth_alone_or_composed(distribution, epsilon, delta, mean):
    truthful = (1 - delta) / (1 + math.exp(-epsilon))
    one = np.array([0, 1 - delta - truthful, truthful, delta])
    counts = chances_of_counts(distribution, mean)
    orders = map(list, itertools.permutations(range(4)))
    bests = [(best_of(one[order], counts), best_of(one[::-1][order], counts)) for order in orders]
    composed = [(np.outer(p, one), np.outer(q, one[::-1])) for p, q in bests]
    release = {"mechanism": "epsilon-delta", "epsilon": epsilon, "delta": delta}
    tuned = release | {"tuning_trials": mean, "tuning_distribution": distribution}
    for stages, truths in ([tuned], bests), ([tuned, release], composed):
        for asked in (0.02, 0.3):
            result = dpcalc.epsilon(stages, delta=asked)
            assert max(exact_delta(*truth, result.epsilon) for truth in truths) <= asked
            assert result.epsilon_lower is None
        assert max(exact_delta(*truth, 0) for truth in truths) <= dpcalc.gdp(stages).advantage


def test_a_pure_guarantee_doubles():
    stage = {"mechanism": "epsilon-delta", "epsilon": 1, "delta": 0, "tuning_trials": 1000}
    assert dpcalc.epsilon([stage], delta=1e-20).epsilon == pytest.approx(2, rel=2e-3)


@pytest.mark.parametrize(
    ("mean", "distribution", "least", "by_rdp"),
    [
        (10, "logarithmic", 1.642, 1.822),
        (10, "geometric", 1.899, 2.197),
        (10, "poisson", 2.095, 2.399),
        (100, "logarithmic", 2.006, 2.176),
        (100, "geometric", 2.506, 2.772),
        (100, "poisson", 8.567, 8.567),
    ],
)
def test_it_is_the_lesser_of_the_two_bounds(mean, distribution, least, by_rdp):
    options = RUN | {"tuning_trials": mean, "tuning_distribution": distribution}
    result = dpcalc.epsilon(**options)
    assert result.epsilon == pytest.approx(least, rel=5e-4)
    assert dpcalc.epsilon(**options, method="rdp").epsilon == pytest.approx(by_rdp, rel=5e-4)
    assert (result.tuning_trials, result.tuning_distribution, result.sigma) == (mean, distribution, 4)
    assert "keep the number secret" in result.notes[0]


@pytest.mark.parametrize("delta", [1e-5, 1e-30])
@pytest.mark.parametrize(
    "trial",
    [
        RUN | {"group_size": 3},
        RUN | {"adjacency": "replace"},
        {
            "stages": [
                {
                    "mechanism": "dp-ftrl",
                    "coefficients": [1, 0.5],
                    "sigma": 9,
                    "steps": 9,
                    "min_separation": 3,
                }
            ]
        },
        {"q": 0.1, "sigma": 5, "epochs": 2, "sampling": "shuffle", "group_size": 2},
        {"stages": [{"mechanism": "gaussian", "sigma": 9}], "group_size": 2},
    ],
)
def test_exactly_one_trial_costs_what_the_trial_does(trial, delta):
    once = dpcalc.epsilon(**trial, delta=delta, tuning_trials=1)
    assert once.epsilon == pytest.approx(dpcalc.epsilon(**trial, delta=delta).epsilon, rel=2e-3)
    assert once.epsilon_lower is None


def test_every_way_to_state_it_agrees(tmp_path):
    spent = pytest.approx(dpcalc.epsilon(**TUNED).epsilon, rel=1e-3)
    budget, stage = {"epsilon": 2, "delta": 1e-5}, RUN | {"sampling": "poisson"}
    assert dpcalc.epsilon([TUNED]).epsilon == spent
    assert dpcalc.epsilon([RUN | {"steps": 5000}] * 2, tuning_trials=10).epsilon == spent
    assert dpcalc.gdp(**TUNED).epsilon == spent
    assert dpcalc.init(tmp_path / "plan.toml", **TUNED).epsilon == spent
    assert dpcalc.check(tmp_path / "plan.toml").epsilon == spent
    assert dpcalc.check({"budget": budget | {"tuning_trials": 10}, "stage": [stage]}).epsilon == spent
    answers = {row.method: row.epsilon for row in dpcalc.compare(**TUNED).rows if row.epsilon}
    assert (answers.keys(), answers["pld"]) == ({"rdp", "pld"}, spent)
    federation = {
        "client_sizes": [1000, 2000],
        "batch_size": 10,
        "sigma": 4,
        "rounds": 100,
        "local_epochs": 1,
    }
    assert dpcalc.federated(**federation, tuning_trials=10).epsilon == spent

    accountant = dpcalc.Accountant()
    accountant.step(**RUN)
    accountant.save(tmp_path / "state.json")
    saved = {"accountant": str(tmp_path / "state.json")}
    for each in stage, saved, federation | {"mechanism": "federated", "sampling": "poisson"}:
        result = dpcalc.statement({"budget": budget, "stage": [each | {"tuning_trials": 10}]})
        assert result.epsilon == spent
        assert result.epsilon_if_shuffled is None or result.epsilon_if_shuffled > 17
        text = " ".join(statement.write(result).split())
        assert "random number of trials is counted" in text
        assert "covers only the best" in text


def test_an_accountant_counts_each_search_and_no_step_is_one(tmp_path):
    accountant = dpcalc.Accountant()
    accountant.record(**TUNED)
    accountant.record(**TUNED)
    accountant.save(path := tmp_path / "state.json")
    twice = dpcalc.epsilon([TUNED | {"repeat": 2}]).epsilon
    assert twice > dpcalc.epsilon(**TUNED | {"steps": 20_000}).epsilon
    assert dpcalc.Accountant.load(path).epsilon() == twice
    checked = dpcalc.check({"budget": {"epsilon": 9, "delta": 1e-5}, "stage": [{"accountant": str(path)}]})
    assert checked.epsilon == pytest.approx(twice)
    assert "keep the number secret" in checked.notes[0]
    with pytest.raises(dpcalc.InputError, match="does not describe a step"):
        accountant.step(q=0.01, sigma=4, tuning_trials=10)


def test_the_solvers_count_it():
    tuned = {"tuning_trials": 10, "epsilon": 1.6415}
    assert dpcalc.sigma(q=0.01, steps=10_000, **tuned).sigma == pytest.approx(4, rel=2e-3)
    assert dpcalc.epochs(q=0.01, sigma=4, **tuned).steps == pytest.approx(10_000, rel=3e-3)
    assert dpcalc.batch_size(dataset_size=1050, sigma=4, steps=10_000, **tuned).batch_size == 10
    assert dpcalc.delta(**RUN, **tuned).delta == pytest.approx(1e-5, rel=0.02)


def test_trials_that_hide_nothing_or_everything():
    assert math.isinf(dpcalc.epsilon(**TUNED | {"sigma": 0}).epsilon)
    leaky = {"mechanism": "epsilon-delta", "epsilon": 0, "delta": 0.2, "tuning_trials": 10}
    result = dpcalc.epsilon([leaky])
    assert math.isinf(result.epsilon)
    assert any("deltas add up" in note for note in result.notes)
    assert dpcalc.epsilon([leaky | {"delta": 0}]).epsilon == 0
    with pytest.raises(dpcalc.InputError, match="with a delta"):
        dpcalc.epsilon([leaky], method="rdp")
    with pytest.raises(dpcalc.InputError, match="needs `tuning_trials`"):
        dpcalc.epsilon(**RUN, tuning_distribution="poisson")


@pytest.mark.parametrize("distribution", SHAPES)
def test_the_number_is_drawn_from_the_law_that_is_accounted(distribution):
    options = {"tuning_trials": 6.5, "tuning_distribution": distribution}
    drawn = [dpcalc.trials(**options, seed=seed).trials for seed in range(3000)]
    edges = np.array([-1, 2, 4, 6, 9, 12, math.inf])
    expected = 3000 * np.diff(law(distribution, 6.5).cdf(edges))
    assert stats.chisquare(np.histogram(drawn, edges + 0.5)[0], expected).pvalue > 1e-3
    assert len({dpcalc.trials(**options).trials for _ in range(60)}) > 1


@pytest.mark.parametrize(("adjacency", "own"), [("replace", math.log(5)), ("zero-out", math.log(2.5))])
def test_randomised_response_has_no_delta_at_its_own_epsilon(adjacency, own):
    event = dp_event.RandomizedResponseDpEvent(0.5, 4)
    assert dpcalc.delta(event, epsilon=own, adjacency=adjacency).delta < 1e-14
    assert own <= dpcalc.epsilon(event, delta=1e-20, adjacency=adjacency).epsilon < own * (1 + 1e-14)
