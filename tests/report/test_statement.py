from pathlib import Path

import pytest

import dpcalc
from dpcalc.report.check import check_report
from dpcalc.report.statement import write
from dpcalc.report.writers import render

SAMPLES = Path(__file__).parents[1] / "plans" / "samples"
TRAINING = {"sampling": "poisson", "q": 0.01, "sigma": 4, "steps": 100}
RELEASE = {"mechanism": "gaussian", "sigma": 20}


def plan(*stages, statement=None, **budget):
    return {
        "budget": {"epsilon": 50, "delta": 1e-5, **budget},
        "stage": list(stages),
        "statement": statement or {},
    }


def said(source):
    return " ".join(write(dpcalc.statement(source)).split())


@pytest.mark.parametrize(("size", "records"), [(1, "one record"), (3, "up to 3 records")])
def test_the_plans_own_word_names_the_unit(size, records):
    source = plan(TRAINING, statement={"unit": "user"}, group_size=size)
    text = said(source)
    assert "1e-5, for one user" in text
    assert f"Unit of privacy one user with {records}" in text
    assert "a given user" in text
    assert "group" not in text
    assert f"one user with {records}, under" in render(check_report(dpcalc.check(source)), "table")


def test_a_unit_is_text_and_no_template():
    assert "Any {records} with more than 1 record" in said(plan(TRAINING, statement={"unit": "{records}"}))


def test_only_a_federation_has_clients():
    assert "client" not in said(plan(TRAINING, RELEASE))
    flower = {"flower": str(SAMPLES / "flower-poisson.json")}
    text = said(plan(flower, RELEASE, level="client"))
    assert "each client's part" in text
    assert "one added or removed client" in text


def test_a_group_is_not_covered_across_clients():
    federation = {"mechanism": "federated", "sampling": "poisson", "client_sizes": [900, 4000]}
    federation |= {"batch_size": 32, "sigma": 4, "rounds": 2, "local_epochs": 1}
    words = {"statement": {"unit": "patient"}, "group_size": 2}
    assert "Any patient whose records lie with several clients" in said(plan(federation, **words))
    assert "client" not in said(plan(TRAINING, **words))


@pytest.mark.parametrize("tuning", [{}, {"tuning": "not-counted"}])
def test_it_does_not_claim_that_there_were_trials(tuning):
    text = said(plan(TRAINING, statement=tuning))
    assert "were run" not in text
    assert "if they were tried" in text


@pytest.mark.parametrize(
    ("method", "adjacency", "explained"),
    [
        ("no-amplification", {}, True),
        ("no-amplification", {"adjacency": "zero-out"}, False),
        ("poisson", {}, False),
    ],
)
def test_a_flower_state_says_why_it_costs_more_only_where_it_does(method, adjacency, explained):
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, rdp

    # The events that Flower's accountant composes for the sample's rounds.
    flowers = rdp.RdpAccountant()
    for q, sigma, rounds in [(0.05, 4.0, 20), (0.1, 3.0, 5)]:
        flowers.compose(
            PoissonSampledDpEvent(q if method == "poisson" else 1, GaussianDpEvent(sigma)), rounds
        )
    result = dpcalc.check(plan({"flower": str(SAMPLES / f"flower-{method}.json")}, **adjacency))
    assert (result.epsilon > flowers.get_epsilon(1e-5)) == explained
    assert any('"zero-out"' in note for note in result.notes) == explained
