"""The solver, on costs whose answers are known in closed form."""

import math
import random
from fractions import Fraction

import pytest

from dpcalc.budget.solver import counts, sigmas, solve, solve_count
from dpcalc.budget.solver.batches import solve_batch

TOLERANCE = 5e-4


class Counted:
    def __init__(self, cost):
        self.cost = cost
        self.calls = 0

    def __call__(self, value):
        self.calls += 1
        return self.cost(value)


def noisy(cost):
    return lambda value: cost(value) * (1 + TOLERANCE * random.Random(value).random())


def log_uniform(rng, least, most):
    return math.exp(rng.uniform(math.log(least), math.log(most)))


# Each falls through 1 where its argument does.
SHAPES = {
    "line": lambda x: 1 / x,
    "steep": lambda x: x**-12,
    "bent": lambda x: (1 / x + x**-4) / 2,
    "flat": lambda x: 0.999 + 0.001 / x,
    "zero beyond": lambda x: max(2 - x, 0.0) ** 2,
    "infinite before": lambda x: math.inf if x < 0.9 else 1 / x,
    "not a number before": lambda x: math.nan if x < 0.9 else 1 / x,
    "cliff": lambda x: math.inf if x < 1 else 0.0,
    "plateau at the target": lambda x: max(1 / x, 1.0),
    "plateau just under": lambda x: max(1 / x, 0.99999),
    "plateau just over": lambda x: 1.00001 if x < 1 else 1 / x,
    "stairs": lambda x: 2.0 ** -math.floor(4 * math.log2(x)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_finds_the_least_sigma_from_any_guess(shape):
    rng = random.Random(shape)
    for _ in range(200):
        answer, guess = log_uniform(rng, 0.06, 9e5), log_uniform(rng, 1e-3, 1e8)
        cost = Counted(lambda sigma, answer=answer: SHAPES[shape](sigma / answer))
        found = solve(cost, 1.0, sigmas(TOLERANCE), guess=guess)
        assert found.met
        assert answer * (1 - 1e-12) <= found.value <= answer * (1 + 4e-4)
        assert cost.calls <= 45


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", [solve, solve_count])
def test_finds_the_most_steps(shape, solver):
    rng = random.Random(shape)
    for _ in range(200):
        answer = int(log_uniform(rng, 1, 9e8))
        cost = Counted(lambda steps, answer=answer: SHAPES[shape]((answer + 0.5) / steps))
        found = solver(cost, 1.0, counts(), guess=log_uniform(rng, 1e-3, 1e12))
        assert answer * (1 - 3e-4) <= found.value <= answer
        assert cost.calls <= 60


def test_a_smooth_cost_gives_the_exact_count():
    rng = random.Random(0)
    for _ in range(200):
        answer = int(log_uniform(rng, 1, 9e8))
        target = math.sqrt(answer + 0.5) + (answer + 0.5) / 1000
        assert solve(lambda steps: math.sqrt(steps) + steps / 1000, target, counts()).value == answer


@pytest.mark.parametrize("estimate", [None, math.sqrt, lambda steps: 1.3 * math.sqrt(steps)])
def test_a_noisy_cost_gives_one_count_from_any_guess(estimate):
    rng, cost = random.Random(3), noisy(math.sqrt)
    for _ in range(100):
        answer = log_uniform(rng, 2, 9e8)
        guesses = (answer * log_uniform(rng, 1 / off, off) for off in (1.0001, 1.001, 1.01, 100))
        [found] = {
            solve_count(cost, math.sqrt(answer), counts(), guess=guess, estimate=estimate)
            for guess in guesses
        }
        assert answer * (1 - 3 * TOLERANCE) - 1 <= found.value <= answer


@pytest.mark.parametrize("steep", [False, True])
def test_noise_at_the_tolerance_costs_few_evaluations_and_no_safety(steep):
    rng = random.Random(1)
    calls = []
    for _ in range(300):
        answer = log_uniform(rng, 0.06, 9e5)

        def true_cost(sigma, answer=answer):
            return SHAPES["bent"](sigma / answer)

        cost = Counted(noisy(true_cost))
        guess = answer * log_uniform(rng, 0.3, 3)
        found = solve(
            cost,
            1.0,
            sigmas(TOLERANCE, steep=steep),
            guess=guess,
            rough=lambda sigma: 1.01 * true_cost(sigma),
        )
        assert answer <= found.value <= answer * 1.001
        calls.append(cost.calls)
    assert sum(calls) / len(calls) < 4
    assert max(calls) <= 10


def test_a_misleading_rough_cost_changes_no_answer():
    for rough in (lambda sigma: 0.0, lambda sigma: math.inf, lambda sigma: sigma, lambda sigma: 1.0):
        found = solve(lambda sigma: 3 / sigma, 1.0, sigmas(TOLERANCE), rough=rough)
        assert 3 <= found.value <= 3.002


def test_a_target_of_zero():
    assert solve(lambda steps: max(steps - 1234, 0), 0, counts()).value == 1234


def test_out_of_reach_gives_the_cheapest_value():
    found = solve(lambda sigma: 1 + 1 / sigma, 0.5, sigmas(TOLERANCE))
    assert (found.met, found.value, found.cost) == (False, 1e6, 1 + 1e-6)
    found = solve(float, 0.5, counts(), guess=1e5)
    assert (found.met, found.value) == (False, 1)


def test_stops_at_the_limits():
    assert solve(lambda sigma: 1 / sigma, 100, sigmas(TOLERANCE)).value == 0.05
    assert solve(lambda steps: 0.0, 1, counts()).value == 10**9


def test_largest_batch_agrees_with_trying_every_batch():
    rng = random.Random(2)
    for _ in range(300):
        records = rng.randint(1, rng.choice([400, 400, 400, 4000]))
        read = records * Fraction(rng.randint(1, 120) * rng.choice([1, 1000]), rng.choice([1, 4, 10]))

        def cost(batch, read=read):
            return batch * math.sqrt(math.ceil(read / batch))

        target = cost(rng.randint(1, records)) * rng.uniform(0.8, 1.2)
        fitting = [batch for batch in range(1, records + 1) if cost(batch) <= target]
        found = solve_batch(
            cost, target, counts(1, records), records_read=read, tolerance=TOLERANCE, guess=1, rough=cost
        )
        assert (found.value if found.met else None) == max(fitting, default=None)
