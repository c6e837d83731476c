"""Solved values against known answers, and fed back into `epsilon`."""

import json
import math
import random
from pathlib import Path

import pytest
from scipy.stats import norm

import dpcalc
from dpcalc.accounting import bounds

ROWS = json.loads((Path(__file__).parents[1] / "data" / "epsilon.json").read_text())["rows"]
EXACT_ROWS = [row for row in ROWS if row["by"] in ("laplace", "closed form") and row["at_least"] > 0]

SETTINGS = [
    {},
    {"adjacency": "replace"},
    {"group_size": 3},
    {"sampling": "shuffle"},
    {"sampling": "fixed"},
    {"sampling": "truncated", "max_batch_size": 320},
    {"method": "rdp"},
    {"tolerance": 0.05},
    {"tolerance": 2e-5},
]


def everyday_runs(count):
    rng = random.Random(count)

    def draw(least, most):
        return math.exp(rng.uniform(math.log(least), math.log(most)))

    for _ in range(count):
        records = int(draw(1e3, 1e7))
        yield {
            "dataset_size": records,
            "batch_size": math.ceil(records * draw(1e-3, 0.3)),
            "sigma": round(draw(0.7, 10), 2),
            "epochs": round(draw(1, 300), 1),
        }


def without(options, name):
    return {key: value for key, value in options.items() if key != name}


def spent(options, **changes):
    return dpcalc.epsilon(**options | changes).epsilon


@pytest.mark.parametrize(
    "row", EXACT_ROWS, ids=lambda row: f"{row['q']}-{row['sigma']}-{row['steps']}-{row['delta']}"
)
def test_solving_back_for_sigma(row):
    # The true epsilon at the row's sigma is at least the target, so no smaller sigma truly works.
    found = dpcalc.sigma(epsilon=row["at_least"], q=row["q"], steps=row["steps"], delta=row["delta"])
    assert row["sigma"] <= found.sigma <= row["sigma"] * 1.001


@pytest.mark.parametrize("run", list(everyday_runs(12)))
def test_round_trips(run):
    target = float(f"{spent(run):.2g}")

    found = dpcalc.sigma(**without(run, "sigma"), epsilon=target)
    assert found.epsilon == spent(run, sigma=found.sigma) <= target < spent(run, sigma=found.sigma * 0.999)

    found = dpcalc.epochs(**without(run, "epochs"), epsilon=target)
    again = dpcalc.epsilon(**run | {"epochs": found.epochs})
    assert (again.steps, again.epsilon) == (found.steps, found.epsilon)
    assert found.epsilon <= target < spent(run, epochs=None, steps=math.ceil(found.steps * 1.0003))

    found = dpcalc.batch_size(**without(run, "batch_size"), epsilon=target)
    assert found.epsilon == spent(run, batch_size=found.batch_size) <= target
    assert target < spent(run, batch_size=math.ceil(found.batch_size * 1.0003))


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("unknown", ["sigma", "epochs", "batch_size"])
def test_every_setting_reaches_every_solver(unknown, setting):
    run = {"dataset_size": 60000, "batch_size": 256, "sigma": 3, "epochs": 10} | setting
    target = spent(run) * 1.1
    found = getattr(dpcalc, unknown)(**without(run, unknown), epsilon=target)
    value = getattr(found, unknown)
    assert found.epsilon == spent(run, **{unknown: value}) <= target
    assert value < 3 if unknown == "sigma" else value >= run[unknown]


def test_mu_and_advantage_against_the_gaussian_mechanism():
    found = dpcalc.sigma(mu=0.5, q=1, steps=100)
    assert 20 <= found.sigma <= 20.02
    assert (found.target, found.delta_floor, found.advantage) == ("mu", 1e-10, None)
    assert 0.4995 <= found.mu <= 0.5
    least = 10 / (2 * norm.ppf(0.55))
    assert least <= dpcalc.sigma(advantage="10%", q=1, steps=100).sigma <= least * 1.001
    assert dpcalc.epochs(mu=0.75, q=0.01, sigma=10, sampling="shuffle").epochs == 56


@pytest.mark.parametrize("target", [{"mu": 0.5956}, {"advantage": 0.224}], ids=str)
def test_mu_and_advantage_of_the_usual_mnist_run(target):
    found = dpcalc.sigma(dataset_size=60000, batch_size=256, epochs=60, **target)
    assert found.sigma == pytest.approx(1.1, rel=3e-3)


def test_a_shuffled_length_meets_the_target_in_epochs_and_in_steps():
    run = {"q": "256/60000", "sigma": 10, "sampling": "shuffle"}
    found = dpcalc.epochs(**run, epsilon=3)
    assert spent(run, epochs=found.epochs) == spent(run, steps=found.steps) <= 3
    assert spent(run, epochs=found.epochs + 0.01) == spent(run, steps=found.steps + 1) > 3


@pytest.mark.parametrize(("sigma", "epochs"), [(3, 2), (2, 1.5), (0.3, 1)])
def test_batch_size_agrees_with_trying_every_batch(sigma, epochs):
    run = {"dataset_size": 40, "sigma": sigma, "epochs": epochs}
    costs = {batch: spent(run, batch_size=batch) for batch in range(1, 41)}
    assert sorted(costs.values()) != list(costs.values())
    for target in sorted(costs.values())[::3]:
        largest = max(batch for batch, cost in costs.items() if cost <= target)
        assert dpcalc.batch_size(**run, epsilon=target).batch_size == largest


@pytest.mark.parametrize("length", [{"epochs": 1}, {"steps": 5000}], ids=str)
def test_batch_size_for_a_billion_records(length):
    run = {"dataset_size": 10**9, "sigma": 2, **length}
    found = dpcalc.batch_size(**run, epsilon=0.5)
    assert (
        spent(run, batch_size=found.batch_size) <= 0.5 < spent(run, batch_size=int(found.batch_size * 1.01))
    )


def test_a_target_of_zero_is_met_where_delta_covers_the_run():
    least = 1 / (2 * norm.ppf(0.5005))
    assert least <= dpcalc.sigma(epsilon=0, delta=1e-3, q=1, steps=1).sigma <= least * 1.001


def test_an_answer_at_a_limit_says_so():
    found = dpcalc.sigma(epsilon=1e4, q=1, steps=1)
    assert (found.sigma, "least sigma" in found.notes[0]) == (0.05, True)
    found = dpcalc.epochs(epsilon=10, q=1, sigma=1e6)
    assert (found.steps, "longest such run" in found.notes[0]) == (10**9, True)


@pytest.mark.parametrize(
    ("unknown", "options"),
    [
        ("sigma", {"q": 1, "steps": 1e9}),
        ("epochs", {"q": 0.5, "sigma": 1}),
        ("epochs", {"q": 0.01, "sigma": 1, "sampling": "shuffle"}),
        ("batch_size", {"dataset_size": 1000, "sigma": 1, "epochs": 50}),
        ("batch_size", {"dataset_size": 1000, "sigma": 1, "steps": 5000}),
    ],
)
def test_out_of_reach_names_a_target_that_is_in_reach(unknown, options):
    solver = getattr(dpcalc, unknown)
    with pytest.raises(dpcalc.UnreachableError, match="out of reach") as raised:
        solver(**options, epsilon=0.01)
    reachable = float(str(raised.value).split("has epsilon ")[1].split(". ")[0])
    assert solver(**options, epsilon=reachable).epsilon == pytest.approx(reachable, rel=1e-3)


def test_no_length_makes_up_for_no_noise():
    with pytest.raises(dpcalc.UnreachableError, match="without noise"):
        dpcalc.epochs(epsilon=1, q=0.01, sigma=0)


@pytest.mark.parametrize(
    ("unknown", "options", "message"),
    [
        ("sigma", {"q": 0.01, "steps": 1}, "Give a target"),
        ("sigma", {"q": 0.01, "steps": 1, "epsilon": 1, "mu": 1}, "two targets"),
        ("sigma", {"q": 0.01, "steps": 1, "epsilon": math.inf}, "finite"),
        ("sigma", {"q": 0.01, "steps": 1, "advantage": 10}, "0.1 or 10%"),
        ("sigma", {"q": 0.01, "steps": 1, "epsilon": 1, "sigma": 1}, "`sigma` does not apply"),
        ("sigma", {"q": 0.01, "steps": 1, "epsilon": 1, "method": "prv-accountant"}, "cannot decide"),
        ("sigma", {"q": 0.01, "steps": 1, "mu": 1, "method": "rdp"}, "bounds only epsilon"),
        ("epochs", {"q": 0.01, "sigma": 1, "epsilon": 1, "steps": 5}, "`steps` does not apply"),
        ("batch_size", {"sigma": 1, "epochs": 1, "epsilon": 1}, "Give `dataset_size`"),
    ],
)
def test_bad_input(unknown, options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        getattr(dpcalc, unknown)(**options)


@pytest.mark.parametrize(("q", "steps"), [(0.01, 10_000), (1e-4, 10**8)])
def test_an_epsilon_of_zero_is_solved_without_bounding_a_tiny_one(q, steps, monkeypatch):
    epsilons, account = [], bounds.epsilon

    def watched(run, *args, **options):
        found = account(run, *args, **options)
        if run.stages[0].sampler.name == "poisson":
            epsilons.append(found.upper)
        return found

    monkeypatch.setattr(bounds, "epsilon", watched)
    solved = dpcalc.sigma(q=q, steps=steps, epsilon=0, delta=1e-5)
    # With so much noise, the run is a Gaussian whose advantage is q sqrt(steps / 2 pi) / sigma.
    least = q * math.sqrt(steps / 2 / math.pi) / 1e-5
    assert least <= solved.sigma <= 1.001 * least
    assert set(epsilons) == {0}


@pytest.mark.parametrize("q", [0.19999999999999998, 1 - 0.9, 0.1 + 0.2, 1 / 3])
def test_solved_epochs_give_their_steps_at_a_rate_that_is_a_bit_off_a_short_one(q):
    for steps in (3, 5, 7):
        target = dpcalc.epsilon(q=q, sigma=2, steps=steps).epsilon * 1.01
        rows = dpcalc.compare(q=q, sigma=2, epsilon=target).rows
        allowed = next(row.epochs_allowed for row in rows if row.method == "pld")
        for epochs in (dpcalc.epochs(q=q, sigma=2, epsilon=target).epochs, allowed):
            assert dpcalc.epsilon(q=q, sigma=2, epochs=epochs).steps == steps


def test_a_search_whose_estimates_miss_the_bound_goes_on_from_their_answer(monkeypatch):
    sigmas, epsilon, estimate = [], bounds.epsilon, bounds.estimate

    def watched(run, *arguments, **keywords):
        sigmas.append(run.stages[0].sigma)
        return epsilon(run, *arguments, **keywords)

    run = {"q": 0.01, "steps": 3000, "epsilon": 1.5}
    exact = dpcalc.sigma(**run).sigma
    monkeypatch.setattr(bounds, "epsilon", watched)
    monkeypatch.setattr(bounds, "estimate", lambda *arguments: 0.99 * estimate(*arguments))
    found = dpcalc.sigma(**run)
    assert found.epsilon <= 1.5
    assert found.sigma == pytest.approx(exact, rel=5e-4)
    assert sigmas == pytest.approx([exact] * len(sigmas), rel=0.01)
    assert 2 <= len(sigmas) <= 5
