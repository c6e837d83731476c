import itertools
import re

import pytest

import dpcalc
from dpcalc import InputError
from dpcalc.runs.samplers import ADJACENCIES, SAMPLERS
from tests.builders import run_from

RUN = {"q": 0.01, "sigma": 4, "epochs": 100}
MNIST = {"dataset_size": 60000, "batch_size": 256, "sigma": 1.1}


@pytest.mark.parametrize(
    ("q", "epochs", "steps"),
    [
        (0.01, 100, 10_000),
        (0.7, 21, 30),
        (1 / 3, 1, 3),
        (1 / 49, 1, 49),
        ("256/60000", 60, 14_063),
        (0.1, 0.3, 3),
    ],
)
def test_steps_are_exact(q, epochs, steps):
    assert run_from({"q": q, "sigma": 1, "epochs": epochs}).stages[0].steps == steps


@pytest.mark.parametrize(
    ("length", "passes"),
    [
        ({"epochs": 60}, 60),
        ({"epochs": 0.1}, 1),
        ({"steps": 234}, 1),
        ({"steps": 235}, 2),
        ({"steps": 14063}, 61),
    ],
)
def test_passes(length, passes):
    assert run_from(MNIST | length).stages[0].passes == passes


@pytest.mark.parametrize(
    ("rate", "delta"),
    [
        ({"q": 0.01}, 1e-5),
        ({"q": 1e-5}, 1e-6),
        ({"q": 3e-7}, 1e-7),
        ({"q": "1000/10000000"}, 1e-8),
        ({"q": "1k/2M"}, 1e-7),
        ({"dataset_size": 99_999, "batch_size": 10}, 1e-5),
        ({"dataset_size": 100_000, "batch_size": 10}, 1e-6),
        ({"dataset_size": 1_281_167, "q": 0.01}, 1e-7),
    ],
)
def test_default_delta_is_below_one_over_n(rate, delta):
    assert dpcalc.epsilon(sigma=1, steps=1, **rate).delta == delta


def test_aliases_and_none():
    assert run_from({"sample_rate": "1%", "noise_multiplier": 4, "epochs": 100, "steps": None}) == run_from(
        RUN
    )


def test_options_that_agree_may_stand_together():
    described = run_from(MNIST | {"q": 256 / 60000, "epochs": 60, "steps": 14063})
    assert described == run_from(MNIST | {"epochs": 60})
    assert described.stages[0].batch_size == 256


@pytest.mark.parametrize(
    ("sampling", "adjacency", "group"), list(itertools.product(SAMPLERS, ADJACENCIES, [1, 2]))
)
def test_only_combinations_with_an_analysis_are_accepted(sampling, adjacency, group):
    cap = 320 if sampling == "truncated" else None
    options = MNIST | {"epochs": 1, "sampling": sampling, "adjacency": adjacency}
    options |= {"group_size": group, "max_batch_size": cap}
    for_groups = {("poisson", "add-remove"), ("shuffle", "zero-out"), ("shuffle", "replace")}
    for_groups |= {("balls-in-bins", each) for each in ADJACENCIES}
    if (sampling, adjacency) == ("shuffle", "add-remove") or (
        group > 1 and (sampling, adjacency) not in for_groups
    ):
        with pytest.raises(InputError, match=f"{sampling}.*{adjacency}"):
            run_from(options)
    else:
        run = run_from(options)
        assert (run.stages[0].sampler.name, run.adjacency, run.group_size) == (sampling, adjacency, group)


def test_default_adjacency():
    usual = [run_from(RUN | {"sampling": name}).adjacency for name in ("poisson", "Shuffle", "fixed")]
    assert usual == ["add-remove", "zero-out", "replace"]


@pytest.mark.parametrize(
    "edge",
    [{"q": 1e-9}, {"q": 1}, {"sigma": 0}, {"sigma": 0.05}, {"sigma": 1e6}, {"steps": 1e9}, {"delta": 1e-30}],
)
def test_the_limits_are_inside(edge):
    [(name, value)] = edge.items()
    assert getattr(dpcalc.epsilon(**{"q": 0.01, "sigma": 1, "steps": 1} | edge), name) == value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": 0}, "`q` must be from 1e-9 to 1, not 0."),
        ({"q": 256}, "`q` must be from 1e-9 to 1, not 256."),
        ({"q": None}, "Give the sampling rate"),
        ({"sigma": -1}, "`sigma` must be 0, or from 0.05 to 1e6, not -1."),
        ({"sigma": 0.049}, "not 0.049"),
        ({"sigma": None}, "Give `sigma`"),
        ({"noise_multiplier": 5}, "the two differ"),
        ({"epochs": 0}, "`epochs` must be above 0"),
        ({"epochs": 1e8}, "makes 10,000,000,000 steps"),
        ({"epochs": None}, "`epochs` or `steps`"),
        ({"steps": 100}, "makes 10,000 steps, but `steps` is 100"),
        ({"epochs": None, "steps": 2.5}, "whole number, not 2.5"),
        ({"epochs": None, "steps": 1e9 + 1}, "`steps` must be from 1 to 1e9"),
        ({"epochs": None, "steps": "100.000"}, "ambiguous"),
        ({"epochs": "2.000"}, "Write 2000 for thousands"),
        ({"dataset_size": "1.000.000"}, "ambiguous"),
        ({"delta": "1/60.000"}, "ambiguous"),
        ({"delta": 1}, "`delta` must be 0, or from 1e-30 to below 1, not 1."),
        ({"delta": 1e-31}, "not 1e-31."),
        ({"batch_size": 256}, "needs `dataset_size`"),
        ({"batch_size": 256, "dataset_size": 60000}, "but `q` is 0.01"),
        ({"q": None, "batch_size": 600, "dataset_size": 256}, "swapped"),
        ({"q": None, "batch_size": 1, "dataset_size": 1e10}, "rate of 1e-10"),
        ({"group_size": 1001}, "from 1 to 1000"),
        ({"group_size": 200, "dataset_size": 100}, "above `dataset_size`"),
        ({"sampling": "truncated"}, "needs `max_batch_size` and `dataset_size`"),
        ({"max_batch_size": 300}, "needs `sampling` truncated"),
        ({"sampling": "truncated", "dataset_size": 1000, "max_batch_size": 9}, "expected batch of 10"),
        ({"tolerance": 0}, "`tolerance` must be"),
        ({"epoch": 3}, "Did you mean `epochs`?"),
        ({"clip": None}, "no option 'clip'"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run_from(RUN | change)
