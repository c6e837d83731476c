"""A job that gives its library a target epsilon, against the noise that Opacus then chooses."""

import math
from pathlib import Path

import pytest

import dpcalc
from dpcalc import InputError
from dpcalc.plans.reading import read_plan


def plan(**changes):
    stage = {"sampling": "poisson", "dataset_size": 6000, "batch_size": 256, "epochs": 5}
    stage |= {"target_epsilon": 3, "target_delta": 1e-5} | changes
    stage = {name: value for name, value in stage.items() if value is not None}
    return {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage]}


def sigma_of(**changes):
    return read_plan(plan(**changes)).run.stages[0].sigma


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("records", "batch", "epochs"), [(6000, 256, 5), (9300, 100, 1), (1000, 400, 9)])
def test_it_is_just_below_what_any_library_can_choose(records, batch, epochs):
    from opacus.accountants.utils import get_noise_multiplier

    sigma = sigma_of(dataset_size=records, batch_size=batch, epochs=epochs)
    rate = 1 / math.ceil(records / batch)
    by_opacus = get_noise_multiplier(target_epsilon=3, target_delta=1e-5, sample_rate=rate, epochs=epochs)
    assert 0.75 * by_opacus < sigma < by_opacus
    for q in (rate, batch / records):
        for steps in (int(epochs / q), epochs * (records // batch)):
            assert dpcalc.epsilon(q=q, steps=steps, sigma=sigma, delta=1e-5).epsilon_lower > 3


def test_poisson_spends_about_the_target_and_shuffling_far_more():
    poisson = dpcalc.check(plan(dataset_size=60_000, batch_size=600))
    assert 3 < poisson.epsilon < 3.02
    assert poisson.epsilon_lower is None
    assert any("trusts the job's own accountant" in note for note in poisson.notes)
    shuffled = dpcalc.check(plan(dataset_size=60_000, batch_size=600, sampling="shuffle"))
    direct = dpcalc.epsilon(q=0.01, epochs=5, sampling="shuffle", sigma=poisson.rows[0].sigma, delta=1e-5)
    assert shuffled.epsilon == pytest.approx(direct.epsilon)
    assert not shuffled.passed
    assert [fix.key for fix in shuffled.fixes] == ["sigma"]


def test_a_library_may_solve_for_one_part_of_an_accumulated_batch():
    Path("a.yaml").write_text("batch: 32\naccumulation: 8")
    product = {"product": [{"file": "a.yaml", "key": key} for key in ("batch", "accumulation")]}
    assert sigma_of(batch_size=product) == sigma_of()
    assert sigma_of(batch_size=product, sampling="shuffle") == sigma_of(batch_size=32) < sigma_of()
    assert sigma_of(batch_size=product, sampling="shuffle", target_batch_size=256) == sigma_of()


def test_a_target_that_any_noise_meets_is_over_budget():
    assert dpcalc.check(plan(target_epsilon=1e9)).epsilon == math.inf


@pytest.mark.parametrize(
    "line", ["target_epsilon: 4", "target_delta: 0.001", "accountant: gdp", "noise_multiplier: 0.3", None]
)
def test_the_rest_of_the_config_is_held_against_the_target(line):
    Path("a.yaml").write_text(f"dp: {{eps: 3, delta: 1e-5, accounting: prv}}\n{line or ''}")
    alarms = read_plan(plan(target_epsilon={"file": "a.yaml", "key": "dp.eps"})).alarms
    assert [alarm.key for alarm in alarms] == ([line.partition(":")[0]] if line else [])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sigma": 1}, "the one that the job uses"),
        ({"target_delta": None}, "both"),
        ({"target_epsilon": 0}, "above"),
    ],
)
def test_an_unclear_target_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        read_plan(plan(**changes))
