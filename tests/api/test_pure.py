"""A delta of 0, and solving for a Laplace scale."""

import math
from fractions import Fraction

import numpy as np
import pytest
from dp_accounting import dp_event as events

import dpcalc
from dpcalc import InputError
from dpcalc.report import statement

LAPLACE = {"mechanism": "laplace", "scale": 10}
PURE = {"mechanism": "epsilon-delta", "epsilon": 0.2, "delta": 0}
RUN = {"q": 0.01, "sigma": 4, "steps": 100}
PHONES = {"level": "client", "clients": 100, "rounds": 5}


def plan(*stages, **budget):
    return {"budget": {"delta": 0} | budget, "stage": list(stages)}


@pytest.mark.parametrize(
    ("stages", "unit", "expected"),
    [
        ([LAPLACE, PURE], {}, 0.3),
        ([LAPLACE | {"repeat": 10**6}], {}, 1e5),
        ([LAPLACE, PURE], {"group_size": 2, "adjacency": "replace"}, 1.2),
        ([LAPLACE | {"scale": 0}], {}, math.inf),
        ([events.NoOpDpEvent()], {}, 0),
        ([events.PoissonSampledDpEvent(0.1, events.LaplaceDpEvent(0.5))], {}, math.log(0.9 + math.e**2 / 10)),
        ([events.PoissonSampledDpEvent(0.1, events.LaplaceDpEvent(0.001))], {}, 1000 - math.log(10)),
        ([events.RandomizedResponseDpEvent(0.5, 2)], {"adjacency": "replace"}, math.log(3)),
        ([events.RepeatAndSelectDpEvent(events.LaplaceDpEvent(2), 10, 1)], {}, 1.5),
    ],
)
def test_the_largest_losses_add_up(stages, unit, expected):
    result = dpcalc.epsilon(stages, delta=0, **unit)
    assert (result.delta, result.method) == (0, "pure")
    assert (result.epsilon_lower or 0) <= expected <= result.epsilon <= expected * (1 + 1e-12)


@pytest.mark.parametrize("distribution", ["geometric", "poisson"])
@pytest.mark.parametrize("epsilon", [0.1, 1, 3])
def test_tuning_is_never_under_the_best_of_small_mechanisms(distribution, epsilon):
    mean, draw = 8, np.random.default_rng(0)
    tuned = {"tuning_trials": mean, "tuning_distribution": distribution}
    bound = dpcalc.epsilon([PURE | {"epsilon": epsilon}], delta=0, **tuned).epsilon

    def best(chances):
        below = np.append(0, np.cumsum(chances))
        if distribution == "poisson":
            return np.diff(np.exp(mean * (below - 1)))
        return np.diff(below / mean / (1 - (1 - 1 / mean) * below))

    losses = []
    for _ in range(2000):
        one = draw.dirichlet([0.5] * 4) + 1e-6
        other = one * np.exp(draw.choice([-1, 1], 4) * epsilon * draw.uniform(0.4, 1))
        one, other = one / one.sum(), other / other.sum()
        if np.abs(np.log(one / other)).max() <= epsilon:
            losses.append(np.abs(np.log(best(one) / best(other))).max())
    assert bound / 2 < max(losses) <= bound


def test_a_gate_a_statement_and_the_live_accountant():
    assert dpcalc.check(plan(LAPLACE, PURE, epsilon=0.3)).passed
    assert "(0.3, 0)-differentially" in statement.write(dpcalc.statement(plan(LAPLACE, PURE, epsilon=0.3)))
    assert not dpcalc.epsilon([LAPLACE, PURE], delta=0, max_epsilon=0.2999999).passed
    assert not dpcalc.check(plan(LAPLACE | {"scale": 1e-5}, epsilon=9)).passed
    accountant = dpcalc.Accountant()
    accountant.record(**LAPLACE)
    assert accountant.epsilon(delta=0) == 0.1
    with pytest.raises(InputError, match="needs a pure guarantee"):
        accountant.steps_left(1, 0, q=0.01, sigma=4)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: dpcalc.epsilon(**RUN, delta=0),
        lambda: dpcalc.epsilon(**RUN, delta=0, method="rdp"),
        lambda: dpcalc.epsilon([LAPLACE, PURE | {"delta": 1e-9}], delta=0),
        lambda: dpcalc.epsilon([{"mechanism": "zcdp", "rho": 1, "tuning_trials": 3}], delta=0),
        lambda: dpcalc.sigma(q=0.01, steps=100, epsilon=1, delta=0),
        lambda: dpcalc.epochs(q=0.01, sigma=4, epsilon=1, delta=0),
        lambda: dpcalc.batch_size(dataset_size=999, sigma=4, epochs=1, epsilon=1, delta=0),
        lambda: dpcalc.federated(**PHONES, sigma=1, delta=0),
        lambda: dpcalc.federated(**PHONES, epsilon=1, delta=0),
        lambda: dpcalc.check(plan(RUN | {"sampling": "poisson"}, epsilon=1)),
        lambda: dpcalc.compare(**RUN, delta=0),
        lambda: dpcalc.gdp(mu=1, delta=0),
        lambda: dpcalc.ftrl(dataset_size=999, batch_size=9, steps=9, epsilon=1, delta=0),
        lambda: dpcalc.calibrate(delta=0),
    ],
)
def test_a_run_without_a_pure_guarantee_is_told_so(ask):
    with pytest.raises(InputError, match=r"needs a pure guarantee|no guarantee at 0"):
        ask()


@pytest.mark.parametrize("other", [{"mu": 1}, {"advantage": 0.1}, {"epsilon": 1, "method": "rdp"}])
def test_only_epsilon_has_a_delta_of_0(other):
    with pytest.raises(InputError, match="`delta` above 0"):
        dpcalc.check(plan(LAPLACE, **other))


@pytest.mark.parametrize(
    ("target", "scale"),
    [
        ({"epsilon": 2, "delta": 0}, 0.5),
        ({"epsilon": 500, "delta": 0}, 0.002),
        ({"epsilon": 1e-8, "delta": 0}, 1e8),
        # One release has delta = 1 - exp((epsilon - 1/scale)/2).
        ({"epsilon": 1, "delta": 0.1}, 1 / (1 - 2 * math.log(0.9))),
        ({"epsilon": 0, "delta": 1e-3}, -0.5 / math.log(0.999)),
        ({"advantage": 0.2}, -0.5 / math.log(0.8)),
    ],
)
def test_the_least_scale_against_the_closed_form(target, scale):
    assert scale <= dpcalc.sigma([{"mechanism": "laplace"}], **target).scale <= scale * 1.002


@pytest.mark.parametrize(("other", "delta"), [(PURE, 0), (RUN | {"sampling": "poisson"}, 1e-5)])
def test_a_scale_among_stages_and_as_the_gates_fix(other, delta):
    counts = {"mechanism": "laplace", "repeat": 20}
    solved = dpcalc.sigma([other, counts], epsilon=1, delta=delta).scale
    fixes = dpcalc.check(plan(other, counts | {"scale": 1}, epsilon=1, delta=delta)).fixes
    assert [fix.value for fix in fixes if fix.key == "scale"] == [solved]
    assert dpcalc.check(plan(other, counts | {"scale": solved}, epsilon=1, delta=delta)).passed
    assert not dpcalc.check(plan(other, counts | {"scale": solved * 0.997}, epsilon=1, delta=delta)).passed


def test_a_solved_scale_is_shown_under_its_own_key():
    assert "scale = 2 is" in repr(dpcalc.sigma([{"mechanism": "laplace"}], epsilon=0.5, delta=0))


@pytest.mark.parametrize(("scale", "group"), [("1.1", 13), ("1.7", 3), ("1.8", 11), ("2.2", 7), ("0.3", 3)])
def test_a_scale_is_shared_among_a_group_as_the_decimal_that_was_written(scale, group):
    found = dpcalc.epsilon([LAPLACE | {"scale": scale}], group_size=group, delta=0).epsilon
    assert 1 <= Fraction(repr(found)) / (group / Fraction(scale)) < 1 + 1e-15
