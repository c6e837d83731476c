import math
import random

import mpmath
import pytest

import dpcalc
from dpcalc.accounting import bounds

RECORD = {"client_sizes": [500, 5000, 50_000], "batch_size": 64, "rounds": 20}
CLIENT = {"level": "client", "client_sizes": [500, 5000, 50_000], "rounds": 20}
POISSON = {"client_sampling": "poisson", "fixed_denominator": True}


def assert_gaussian(epsilon, mu, delta=1e-5):
    with mpmath.workdps(50):
        mu = mpmath.mpf(mu)
        spent = mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
    assert delta * (1 - 1e-7) <= spent <= delta


def google_epsilon(q, sigma, steps):
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld

    accountant = pld.PLDAccountant(value_discretization_interval=3e-4)
    return accountant.compose(PoissonSampledDpEvent(q, GaussianDpEvent(sigma)), steps).get_epsilon(1e-5)


@pytest.fixture
def evaluations(monkeypatch):
    runs, account = [], bounds.epsilon
    monkeypatch.setattr(bounds, "epsilon", lambda run, *a, **k: runs.append(run) or account(run, *a, **k))
    return runs


def test_record_level_composes_all_rounds():
    result = dpcalc.federated(**RECORD, sigma=1.1, local_epochs=1)
    assert [row.epsilon for row in result.rows] == pytest.approx([9.769, 2.511, 0.6682], rel=6e-4)
    assert (result.epsilon, result.worst_client, result.delta) == (result.rows[0].epsilon, "1", 1e-5)
    assert result.epsilon == pytest.approx(google_epsilon(0.128, 1.1, 160), rel=6e-4)
    assert_gaussian(result.epsilon_if_shuffled, math.sqrt(20) / 1.1)


def test_drawing_fewer_clients_earns_nothing_at_record_level():
    result = dpcalc.federated(**RECORD, sigma=1.1, fraction=0.1)
    assert result.epsilon == dpcalc.federated(**RECORD, sigma=1.1).epsilon
    assert "all rounds count" in result.notes[0]


def test_shuffling_clients_pay_for_each_epoch_begun():
    result = dpcalc.federated(**RECORD, sigma=[8, 4, 6], local_epochs=1.5, sampling="shuffle")
    for row in result.rows:
        assert_gaussian(row.epsilon, math.sqrt(40) / row.sigma)
    assert result.worst_client == "2"


@pytest.mark.parametrize(
    "options",
    [
        {"group_size": 2},
        {"sampling": "fixed"},
        {"sampling": "truncated", "max_batch_size": 80},
        {"method": "rdp"},
    ],
)
def test_a_client_spends_what_its_run_would_alone(options):
    small, large = dpcalc.federated(client_sizes=[30, 640], batch_size=64, rounds=5, sigma=2, **options).rows
    assert (
        large.epsilon == dpcalc.epsilon(dataset_size=640, batch_size=64, steps=50, sigma=2, **options).epsilon
    )
    assert (
        small.epsilon == dpcalc.epsilon(dataset_size=30, batch_size=30, steps=5, sigma=2, **options).epsilon
    )


def test_client_level_counts_the_weights():
    result = dpcalc.federated(**CLIENT, sigma=5)
    assert (result.worst_client, result.adjacency) == ("3", "zero-out")
    assert (result.epsilon, result.epsilon_if_equal_weights) == pytest.approx((12.66, 3.849), rel=2e-4)
    for row in result.rows:
        assert_gaussian(row.epsilon, math.sqrt(20) * 3 * row.dataset_size / 55_500 / 5)
    assert_gaussian(dpcalc.federated(**CLIENT, sigma=5, weights="equal").epsilon, math.sqrt(20) / 5)
    replaced = dpcalc.federated(**CLIENT, sigma=10, adjacency="replace")
    assert replaced.epsilon == pytest.approx(result.epsilon, rel=1e-12)


def test_a_fixed_number_of_clients_is_not_amplified():
    assert_gaussian(
        dpcalc.federated(level="client", clients=1000, fraction=0.01, sigma=5, rounds=20).epsilon, 20**0.5 / 5
    )
    result = dpcalc.federated(**CLIENT, sigma=5, clients_per_round=2)
    assert_gaussian(result.epsilon, math.sqrt(20) * 2 * 50_000 / 50_500 / 5)


def test_poisson_clients_with_a_fixed_denominator_are_amplified():
    result = dpcalc.federated(
        level="client", client_sizes=[100, 300] * 10, fraction=0.1, sigma=3, rounds=50, **POISSON
    )
    assert [(row.q, row.effective_sigma) for row in result.rows[:2]] == [(0.1, 6), (0.1, 2)]
    assert result.epsilon == pytest.approx(google_epsilon(0.1, 2, 50), rel=6e-4)


def test_a_share_that_leaves_next_to_no_noise_still_gets_a_bound():
    result = dpcalc.federated(
        level="client", client_sizes=[1, 10**12], fraction=0.5, sigma=0.06, rounds=2, **POISSON
    )
    assert_gaussian(result.epsilon, math.sqrt(2) * (2 * 10**12 / (10**12 + 1)) / 0.06)
    assert result.rows[0].epsilon == 0


def test_equal_clients_are_accounted_once(evaluations):
    result = dpcalc.federated(**RECORD | {"client_sizes": [500, 900] * 500}, sigma=1.1)
    assert (len(result.rows), len(evaluations)) == (1000, 2 * 2)  # As sampled, and as shuffled.


def test_each_solved_sigma_is_the_least_and_warm_starts_save_evaluations(evaluations):
    sizes = random.Random(0).sample(range(500, 900), 150)
    result = dpcalc.federated(**RECORD | {"client_sizes": sizes}, epsilon=3)
    assert len(evaluations) < 1.6 * len(sizes)
    assert [row.dataset_size for row in result.rows] == sizes
    assert all(2.997 < row.epsilon <= 3 for row in result.rows)
    for row in result.rows[:8]:
        run = {"q": row.q, "steps": row.steps, "delta": result.delta}
        assert dpcalc.epsilon(**run, sigma=row.sigma).epsilon == row.epsilon
        assert dpcalc.epsilon(**run, sigma=row.sigma * 0.999).epsilon_lower > 3


@pytest.mark.parametrize(
    "options",
    [RECORD | {"sampling": "shuffle", "local_epochs": 1}, CLIENT, CLIENT | POISSON | {"fraction": 0.2}],
)
def test_solved_sigmas_pass_the_gate_when_fed_back(options):
    sigma = dpcalc.federated(**options, epsilon=2).sigma
    assert dpcalc.federated(**options, sigma=sigma, max_epsilon=2).passed
    assert not dpcalc.federated(**options, sigma=sigma * 0.999, max_epsilon=2).passed


def test_mu_as_a_target():
    assert dpcalc.federated(**CLIENT, weights="equal", mu=0.5).sigma == pytest.approx(
        2 * math.sqrt(20), rel=5e-4
    )


def test_a_target_out_of_reach():
    with pytest.raises(dpcalc.UnreachableError, match="out of reach"):
        dpcalc.federated(**CLIENT, epsilon=1e-9, delta=1e-20)


def test_the_gate_tightens_before_it_fails_and_guesses_nothing():
    options = RECORD | {"sigma": 1.1, "sampling": "poisson", "local_epochs": 1}
    true = dpcalc.epsilon(q=0.128, sigma=1.1, steps=160, tolerance=1e-6)
    assert dpcalc.federated(**options).epsilon > true.epsilon * (1 + 1e-5)
    assert dpcalc.federated(**options, max_epsilon=true.epsilon * (1 + 1e-5)).passed is True
    assert dpcalc.federated(**options, max_epsilon=true.epsilon_lower * (1 - 1e-6)).passed is False
    assert dpcalc.federated(**options | {"sigma": [9, 9, 0]}, max_epsilon=1e6).passed is False
    with pytest.raises(dpcalc.InputError, match="Give `sampling`"):
        dpcalc.federated(**RECORD, sigma=1.1, max_epsilon=10)
    with pytest.raises(dpcalc.InputError, match="Give `local_epochs`"):
        dpcalc.federated(**RECORD, sigma=1.1, sampling="poisson", max_epsilon=10)
    with pytest.raises(dpcalc.InputError, match="FedAvg weights clients by size"):
        dpcalc.federated(level="client", clients=10, rounds=5, sigma=9, max_epsilon=10)
    with pytest.raises(dpcalc.InputError, match="cross-check"):
        dpcalc.federated(**options, max_epsilon=10, method="dp-accounting")


@pytest.mark.parametrize(
    ("options", "message"), [({}, "or `epsilon`"), ({"sigma": 1, "epsilon": 1}, "max_epsilon")]
)
def test_sigma_or_a_target(options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.federated(**RECORD, **options)


def test_the_figure_draws_a_few_clients_from_the_worst_to_the_best(monkeypatch, tmp_path):
    charts = []
    monkeypatch.setattr("dpcalc.figures.save", lambda path, chart: charts.append(chart))
    options = CLIENT | {"client_sizes": range(100, 200), "rounds": 400, "sigma": 20}
    result = dpcalc.federated(**options, plot=tmp_path / "rounds.svg")
    worst, *_, best = charts[0].lines
    assert len(charts[0].lines) == 7
    assert (worst.x[0], worst.y[0], worst.x[-1], worst.y[-1]) == (0, 0, 400, result.epsilon)
    assert best.y[-1] == result.rows[0].epsilon
    for rounds, epsilon in zip(worst.x[1:], worst.y[1:], strict=True):
        assert_gaussian(epsilon, math.sqrt(rounds) * 199 / 149.5 / 20)


def test_a_count_that_spends_the_budget_is_named():
    with pytest.raises(dpcalc.UnreachableError, match="raise `count_sigma`"):
        dpcalc.federated(level="client", clients=10, rounds=100, count_sigma=5, epsilon=3)
