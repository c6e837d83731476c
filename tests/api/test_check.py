"""The gate's verdicts and fixes, and the statement's figures."""

import contextlib
import math
import random
import shutil
from pathlib import Path

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpcalc
from dpcalc.accounting import bounds
from dpcalc.api import check_rows
from dpcalc.plans.reading import read_plan

ABADI = {"name": "train", "sampling": "poisson", "q": 0.01, "sigma": 4, "epochs": 100}
FEDERATION = {"name": "train", "mechanism": "federated", "client_sizes": [500, 5000, 50_000], "rounds": 20}
OF_RECORDS = FEDERATION | {"sampling": "poisson", "batch_size": 64, "sigma": 1.1, "local_epochs": 1}
OF_CLIENTS = FEDERATION | {"level": "client", "sigma": 5}
SAMPLES = Path(__file__).parents[1] / "plans" / "samples"


def plan(*stages, **budget):
    return {"budget": {"delta": 1e-5, **budget}, "stage": list(stages)}


def gaussian(sigma, **more):
    return {"mechanism": "gaussian", "sigma": sigma, **more}


def gaussian_epsilon(mu):
    def excess(epsilon):
        delta = mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
        return mpmath.log(delta / 1e-5)

    return float(mpmath.findroot(excess, mu * (mu / 2 + 4)))


def test_stages_compose_as_the_closed_form_says():
    shuffled = ABADI | {"sampling": "shuffle", "sigma": 25}
    result = dpcalc.check(plan(gaussian(10, repeat=9), shuffled, epsilon=2))
    assert result.epsilon == pytest.approx(gaussian_epsilon(0.5))
    assert [row.epsilon for row in result.rows] == pytest.approx(
        [gaussian_epsilon(0.3), gaussian_epsilon(0.4)]
    )
    assert (result.passed, result.room, result.adjacency) == (True, 2 - result.epsilon, "zero-out")


def test_a_budget_inside_the_interval_is_settled_by_a_finer_one():
    # The true epsilon is 0.94687 to five decimals.
    assert dpcalc.epsilon(q=0.01, sigma=4, epochs=100, tolerance=0.01).epsilon > 0.94689
    close = dpcalc.check(plan(ABADI, epsilon=0.94689, tolerance=0.01))
    assert close.passed
    assert close.rows[0].epsilon == close.epsilon <= 0.94689
    assert not dpcalc.check(plan(ABADI, epsilon=0.94686)).passed


@pytest.mark.parametrize(
    ("measure", "truth"), [("mu", 0.5), ("advantage", float(2 * mpmath.ncdf(0.25) - 1)), ("epsilon", 1.99309)]
)
def test_each_measure_decides_at_its_true_value(measure, truth):
    assert dpcalc.check(plan(gaussian(2), **{measure: truth * 1.0001})).passed
    assert not dpcalc.check(plan(gaussian(2), **{measure: truth * 0.9999})).passed


@pytest.mark.parametrize("measure", ["mu", "advantage", "epsilon"])
def test_no_noise_never_passes(measure):
    result = dpcalc.check(plan(ABADI | {"sigma": 0}, **{measure: 0.9}))
    assert (result.passed, result.epsilon) == (False, math.inf)
    assert [fix.key for fix in result.fixes] == ["sigma"]


def test_the_worst_client_decides():
    records, clients = (dpcalc.check(plan(stage, epsilon=13)) for stage in (OF_RECORDS, OF_CLIENTS))
    assert (records.epsilon, records.worst_client) == (pytest.approx(9.769, rel=1e-3), "1")
    assert (clients.epsilon, clients.worst_client) == (pytest.approx(12.66, rel=1e-3), "3")


def test_federated_stages_compose_client_by_client():
    full_batch = OF_RECORDS | {"client_sizes": [64, 64], "rounds": 1}
    first, second = full_batch | {"sigma": [1, 4]}, full_batch | {"sigma": [4, 2], "repeat": 2}
    result = dpcalc.check(plan(first, second, gaussian(2), epsilon=9))
    assert result.epsilon == pytest.approx(gaussian_epsilon(math.sqrt(1 + 2 / 16 + 1 / 4)))


@pytest.mark.parametrize(
    ("stage", "budget", "keys"),
    [
        (ABADI, {"epsilon": 0.8}, ["sigma", "epochs"]),
        (ABADI | {"repeat": 3}, {"mu": 0.3}, ["sigma", "epochs"]),
        (ABADI | {"sampling": "shuffle"}, {"epsilon": 3}, ["sigma", "epochs"]),
        (
            {"name": "train", "sampling": "fixed", "q": 0.1, "sigma": 3, "steps": 99},
            {"advantage": 0.2},
            ["sigma", "steps"],
        ),
        (OF_RECORDS | {"sigma": [9, 1.1, 0.8]}, {"epsilon": 2}, ["sigma", "rounds"]),
        (OF_CLIENTS, {"epsilon": 5, "level": "client"}, ["sigma", "rounds"]),
    ],
)
def test_a_fix_fits_and_is_nearly_the_least(stage, budget, keys):
    def outcome(**change):
        return dpcalc.check(plan(gaussian(20), stage | change, **budget))

    fixes = [fix for fix in outcome().fixes if fix.stage == "train"]
    assert [fix.key for fix in fixes] == keys
    for fix in fixes:
        assert outcome(**{fix.key: fix.value}).passed
        beyond = fix.value * 0.99 if fix.key == "sigma" else fix.value + 1
        assert not outcome(**{fix.key: beyond}).passed


def test_a_history_has_no_fix_as_it_is_spent():
    result = dpcalc.check(plan({"opacus": SAMPLES / "opacus.json", "sampling": "poisson"}, epsilon=0.5))
    assert (result.passed, result.fixes) == (False, ())


def test_assert_budget_fails_as_an_assertion_that_names_the_fix():
    with pytest.raises(AssertionError, match=r"Over budget: epsilon = 0\.94.* sigma = 7\.\d+ in train"):
        dpcalc.assert_budget(plan(ABADI, epsilon=0.5))
    with pytest.raises(dpcalc.OverBudgetError):
        dpcalc.assert_budget(q=0.01, sigma=4, epochs=100, max_epsilon=0.5, delta=1e-5)
    with pytest.raises(dpcalc.InputError, match="Give `delta`"):
        dpcalc.assert_budget(q=0.01, sigma=4, epochs=100, epsilon=1)
    with pytest.raises(dpcalc.InputError, match="beside a plan"):
        dpcalc.assert_budget(plan(ABADI, epsilon=1), epsilon=0.1)


def test_the_work_grows_linearly_with_the_stages(monkeypatch):
    accounted, epsilon = [], bounds.epsilon
    monkeypatch.setattr(
        bounds, "epsilon", lambda run, *rest: accounted.extend(run.stages) or epsilon(run, *rest)
    )
    result = dpcalc.check(plan(*(gaussian(100 + index) for index in range(1000)), epsilon=0.1))
    assert (result.passed, len(result.rows), len(accounted)) == (False, 1000, 2000)


_SIGMAS = st.floats(0.7, 20)
_STAGES = st.one_of(
    st.builds(gaussian, _SIGMAS, repeat=st.integers(1, 3)),
    st.fixed_dictionaries({"mechanism": st.just("laplace"), "scale": _SIGMAS}),
    st.fixed_dictionaries({"mechanism": st.just("zcdp"), "rho": st.floats(1e-3, 0.1)}),
    st.fixed_dictionaries(
        {
            "sampling": st.sampled_from(["poisson", "poisson", "shuffle"]),
            "q": st.floats(1e-3, 0.2),
            "sigma": _SIGMAS,
            "steps": st.integers(1, 500),
        }
    ),
)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(_STAGES, min_size=1, max_size=3), _STAGES, st.floats(0.75, 0.9999))
def test_a_further_stage_or_less_noise_never_turns_a_failure_into_a_pass(stages, further, share):
    budget = dpcalc.check(plan(*stages, epsilon=1e9)).epsilon * 0.999
    noisy = {key: value * share if key in ("sigma", "scale") else value for key, value in stages[0].items()}
    for variant in (stages, [*stages, further], [noisy, *stages[1:]]):
        assert not dpcalc.check(plan(*variant, epsilon=budget)).passed


def test_a_damaged_file_is_refused_or_still_over_budget(tmp_path):
    """Each sample alone breaks this budget, so whatever damage does to a file, it must not pass."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    stages = {
        "train.yaml": 'mechanism = "gaussian"\nsigma = { file = "train.yaml", key = "dp.noise_multiplier" }',
        "opacus.json": 'sampling = "shuffle"\nopacus = "opacus.json"',
        "flower-no-amplification.json": 'flower = "flower-no-amplification.json"',
        "accountant.json": 'accountant = "accountant.json"',
        "plan.toml": 'mechanism = "gaussian"\nname = "a"\nsigma = { product = [2, 3] }',
    }
    junk = [
        b"",
        b"\0",
        b"\xff",
        b"\n",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b'"',
        b"-",
        b"nan",
        b"*a",
        b"#",
        b"[",
        b"=",
    ]
    rng, refused = random.Random(0), 0
    for name, stage in stages.items():
        (tmp_path / "plan.toml").write_text(f"[budget]\nmu = 1e-9\ndelta = 1e-5\n[[stage]]\n{stage}")
        whole = (tmp_path / name).read_bytes()
        for _ in range(120):
            start = rng.randrange(len(whole))
            (tmp_path / name).write_bytes(
                whole[:start] + rng.choice(junk) + whole[start + rng.randrange(9) :]
            )
            with contextlib.suppress(dpcalc.InputError):
                result = dpcalc.check(tmp_path / "plan.toml")
                assert not result.passed or result.budget != 1e-9
                continue
            refused += 1
    assert 300 < refused < 600


def test_the_statement_takes_attack_risk_from_the_whole_curve():
    stage = {"sampling": "poisson", "dataset_size": 60_000, "batch_size": 256, "sigma": 1.1, "epochs": 60}
    result = dpcalc.statement(plan(stage, epsilon=3))
    figures = (result.epsilon, result.mu, result.advantage, result.epsilon_if_shuffled)
    assert figures == pytest.approx((2.3817, 0.5956, 0.224, 54.05), rel=3e-3)
    assert (result.attacks[1].fpr, round(result.attacks[1].tpr, 3), result.delta_floor) == (0.01, 0.04, 1e-10)


def test_the_statement_of_a_federation_holds_for_its_worst_client():
    result = dpcalc.statement(plan(OF_CLIENTS, epsilon=13))
    mu = math.sqrt(20) * 3 * (50_000 / 55_500) / 5
    assert (result.mu, result.advantage) == pytest.approx((mu, float(2 * mpmath.ncdf(mu / 2) - 1)))
    assert (result.delta_floor, result.epsilon_if_shuffled) == (0, None)


@pytest.mark.parametrize(("rise", "slack"), [(0, 1.0005), (1e-8, 1.01)])
def test_the_rows_of_a_long_schedule_share_bounds_and_the_total_does_not(rise, slack, monkeypatch):
    rates = [0.01 + i * rise for i in range(1001)]
    stages = [
        {"sampling": "poisson", "q": q, "sigma": 2 + i / 10_000, "steps": 1} for i, q in enumerate(rates)
    ]
    runs, account = [], bounds.epsilon
    monkeypatch.setattr(bounds, "epsilon", lambda run, *rest: runs.append(run) or account(run, *rest))
    result = dpcalc.check(plan(*stages, epsilon=3))
    monkeypatch.undo()
    assert len(runs) < 30
    assert [stage.sigma for stage in runs[0].stages] == [stage["sigma"] for stage in stages]
    assert any("rounded by up to 0.2%" in note for note in result.notes) == bool(rise)
    for stage, row in list(zip(stages, result.rows, strict=True))[::77]:
        alone = dpcalc.epsilon(**stage, delta=1e-5)
        assert row.sigma == stage["sigma"]
        assert alone.epsilon_lower <= row.epsilon <= slack * alone.epsilon


@pytest.mark.parametrize(("keys", "budget"), [({"tuning_trials": 5}, {}), ({}, {"tuning_trials": 5})])
def test_a_tuned_row_is_not_taken_for_one_trial(keys, budget):
    stages = [
        {"sampling": "poisson", "q": 0.02, "steps": 9, "sigma": 4 + i / 10_000} | keys for i in range(100)
    ]
    read = read_plan(plan(*stages, epsilon=100, **budget))
    assert not check_rows._interpolated(read.run, read.budget.meter)


@pytest.mark.parametrize(
    ("keys", "budget"),
    [
        ({"repeat": 3}, {}),
        ({"sampling": "fixed"}, {}),
        ({}, {"method": "rdp"}),
        ({}, {"group_size": 2}),
        ({}, {"adjacency": "replace"}),
    ],
)
def test_a_row_of_a_schedule_is_what_its_stage_spends_alone(keys, budget):
    shared = {"sampling": "poisson", "q": 0.02, "steps": 100} | keys
    stages = [shared | {"sigma": 4 + i / 10_000} for i in range(100)]
    rows = dpcalc.check(plan(*stages, epsilon=100, tolerance=0.01, **budget)).rows
    assert rows[40].epsilon == pytest.approx(
        dpcalc.epsilon([stages[40]], delta=1e-5, **budget).epsilon, rel=0.01
    )


def test_a_large_batch_passes_only_if_it_also_does_as_opacus_runs_it():
    run = {"dataset_size": 1000, "batch_size": 800, "epochs": 3, "sigma": 0.5, "delta": 1e-5}
    stated, by_opacus = dpcalc.epsilon(**run), dpcalc.epsilon(q="1/2", steps=6, sigma=0.5, delta=1e-5)
    assert stated.epsilon < 23 < by_opacus.epsilon_lower
    assert any("Opacus" in note and "1/2" in note for note in stated.notes)
    with pytest.raises(dpcalc.InputError, match="more steps at a lower rate"):
        dpcalc.assert_budget(**run, sampling="poisson", epsilon=23)
    assert dpcalc.assert_budget(**run, sampling="poisson", epsilon=24).epsilon == stated.epsilon
    assert dpcalc.assert_budget(**run | {"epochs": None, "steps": 4}, sampling="poisson", epsilon=23).passed
    assert not dpcalc.epsilon(**run | {"sigma": 4}).notes


def test_a_smaller_batch_is_held_to_the_budget_as_opacus_runs_it_too():
    run = {"dataset_size": 1001, "batch_size": 200, "epochs": 4, "sigma": 0.1, "delta": 1e-10}
    by_opacus = dpcalc.epsilon(q="1/6", steps=24, sigma=0.1, delta=1e-10)
    assert dpcalc.epsilon(**run).epsilon < 915 < by_opacus.epsilon_lower
    with pytest.raises(dpcalc.InputError, match="more steps at a lower rate"):
        dpcalc.assert_budget(**run, sampling="poisson", epsilon=915)


@pytest.mark.parametrize(
    ("records", "batch", "epochs", "sigma", "budget"),
    [
        (1711, 256, 2, 1.3, 2),
        (60_000, 4096, 1, 1.4, 0.7),
        (12_219, 4096, 10, 7, 0.7),
        (1000, 999, 3, 0.4, 23),
    ],
)
@pytest.mark.parametrize("others", [[], [{"mechanism": "gaussian", "sigma": 50}]])
def test_a_fix_passes_the_gate_as_opacus_runs_it_too(records, batch, epochs, sigma, budget, others):
    stage = {"name": "train", "sampling": "poisson", "dataset_size": records, "batch_size": batch}
    stage |= {"epochs": epochs, "sigma": sigma}
    limit = {"epsilon": budget, "delta": 1e-5}
    fixes = dpcalc.check({"budget": limit, "stage": [stage, *others]}).fixes
    changes = {fix.key: fix.value for fix in fixes if fix.stage == "train"}
    assert changes.keys() == {"sigma", "epochs"}
    for key, value in changes.items():
        assert dpcalc.check({"budget": limit, "stage": [stage | {key: value}, *others]}).passed


def test_a_budget_that_is_just_met_passes_where_opacus_costs_a_hair_less():
    run = {"dataset_size": 100_001, "batch_size": 10, "epochs": 2, "sigma": 0.6, "delta": 1e-6}
    just = dpcalc.epsilon(**run, tolerance=2e-5).epsilon
    assert dpcalc.assert_budget(**run, sampling="poisson", epsilon=just).passed


@pytest.mark.parametrize("length", [{"local_steps": 1}, {"local_epochs": 0.5}])
def test_a_client_is_not_charged_a_whole_epoch_for_part_of_one(length):
    run = {"client_sizes": [100], "batch_size": 32, "rounds": 20, "sigma": 2, "delta": 1e-5, **length}
    spent = dpcalc.federated(**run).epsilon
    assert dpcalc.federated(**run, sampling="poisson", max_epsilon=1.01 * spent).passed
