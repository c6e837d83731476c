"""Stages from saved accountants.

Opacus 1.6.0 wrote the opacus samples, in three epochs with a noise scheduler, and Opacus 1.5.4 the one
of that name, in 10 steps at sigma 2 and q 0.1. The RdpAccountant of Flower 1.42
wrote the flower ones: 20 rounds of 50 in 1,000 clients at a multiplier of 4, then 5 of 100 at 3.
"""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest

import dpcalc
from dpcalc.errors import InputError
from dpcalc.plans.saved import opacus

SAMPLES = Path(__file__).with_name("samples")


def check(budget=None, **stage):
    return dpcalc.check({"budget": {"epsilon": 100, "delta": 1e-5, **(budget or {})}, "stage": [stage]})


def saved(state):
    Path("state.json").write_text(json.dumps(state))
    return "state.json"


@pytest.mark.parametrize("name", ["opacus.json", "opacus.pt"])
def test_an_opacus_run_costs_what_opacus_says(name):
    if name.endswith(".pt"):
        pytest.importorskip("torch")
    result = check(opacus=SAMPLES / name, sampling="poisson")
    # Opacus's own figure, 1.02804, is a bound with an error of up to 0.02.
    assert 1.02804 - 0.02 < result.epsilon < 1.02804
    assert (result.rows[0].steps, result.rows[0].sigma) == (60, 1.62)


def test_a_shuffled_opacus_run_pays_for_each_epoch_in_full():
    result = check(opacus=SAMPLES / "opacus.json", sampling="shuffle", epochs=3)
    assert result.epsilon == pytest.approx(dpcalc.gdp(mu=[1 / 2, 1 / 1.8, 1 / 1.62], delta=1e-5).epsilon)


def test_a_shuffled_history_is_never_under_what_a_record_can_meet():
    rng, accepted = random.Random(0), 0
    for _ in range(600):
        batches, accumulated = rng.randint(1, 6), rng.choice([1, 1, 2, 3])
        history = [[rng.choice([1, 2, 3]), 1 / batches, rng.randint(1, 9)] for _ in range(rng.randint(1, 4))]
        # An epoch can end at any step. The record meets each epoch's least noise.
        epochs = [[]]
        for sigma, _, steps in history:
            for _ in range(steps):
                if len(epochs[-1]) * accumulated >= batches or (epochs[-1] and rng.random() < 0.1):
                    epochs.append([])
                epochs[-1].append(sigma)
        for stated in (None, len(epochs)):
            try:
                stages = opacus.history({"history": history}, "shuffle", stated).entries
            except InputError:
                continue
            accepted += stated is not None
            charged = sum(each.passes / each.sigma**2 for each in stages)
            assert charged >= sum(min(epoch) ** -2 for epoch in epochs) - 1e-9
    assert accepted > 200


def test_epochs_that_accumulation_hides_are_paid_for_or_refused():
    # Eight epochs of eight batches, with an update for every four.
    state = saved({"history": [[4, 1 / 8, 16]]})
    result = check(opacus=state, sampling="shuffle")
    assert result.epsilon >= dpcalc.epsilon(q=0.5, sigma=4, epochs=8, sampling="shuffle").epsilon
    with pytest.raises(InputError, match="come to 2 epochs, but `epochs` is 8"):
        check(opacus=state, sampling="shuffle", epochs=8)
    with pytest.raises(InputError, match="no place"):
        check(opacus=state, sampling="poisson", epochs=2)


def test_a_checkpoint_of_opacus_1_5_4_opens():
    pytest.importorskip("torch")
    result = check(opacus=SAMPLES / "opacus-1.5.4.pt", sampling="poisson")
    assert result.epsilon == pytest.approx(dpcalc.epsilon(q=0.1, sigma=2, steps=10).epsilon)


def test_without_torch_the_advice_covers_pre_commit(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(dpcalc.MissingExtraError, match=r"additional_dependencies: \[torch\]"):
        check(opacus=SAMPLES / "opacus.pt", sampling="poisson")


@pytest.mark.parametrize(
    ("state", "sampling", "cause"),
    [
        ({"history": [], "mechanism": "prv"}, "poisson", "`history` is empty"),
        ({"module_state_dict": {}}, "poisson", "no list `history`"),
        ([[1, 0.1, 5]], "poisson", "no list `history`"),
        ({"history": [[1, 0.1]]}, "poisson", "Entry 1"),
        ({"history": [[1, 0.1, 5], [1, 0.1, -5]]}, "poisson", "Entry 2 of `history`: `steps`"),
        ({"history": [[math.nan, 0.1, 5]]}, "poisson", "finite"),
        ({"history": [[1, None, 5]]}, "poisson", "must be [noise_multiplier"),
        ({"history": [[1, 0.1, 5]], "mechanism": "mine"}, "poisson", "may mean something else"),
        ({"history": [[1, 0.1, 5]] * 10_001}, "poisson", "10,000 stages"),
        ({"history": [[1, 0.4, 5]]}, "shuffle", "no whole number of steps"),
        ({"history": [[1, 0.1, 5]]}, "fixed", "must be poisson, shuffle"),
        ({"history": [[1, 0.1, 5]]}, "truncated", "has only a rate"),
    ],
)
def test_a_history_that_proves_nothing_is_refused(state, sampling, cause):
    with pytest.raises(InputError) as refusal:
        check(opacus=saved(state), sampling=sampling)
    assert cause in str(refusal.value)


class LeavesATrace:
    def __reduce__(self):
        return open, ("trace", "w")


def test_a_checkpoint_is_never_unpickled_in_full():
    torch = pytest.importorskip("torch")
    torch.save({"privacy_accountant_state_dict": {"history": [(1, 0.1, 5)]}, "x": LeavesATrace()}, "a.pt")
    Path("cut.pt").write_bytes((SAMPLES / "opacus.pt").read_bytes()[:1000])
    for name in ("a.pt", "cut.pt"):
        with pytest.raises(InputError, match=f"{name} is not a checkpoint that loads"):
            check(opacus=name, sampling="poisson")
    assert not Path("trace").exists()


def test_only_a_checkpoint_imports_torch():
    program = "import sys, dpcalc; dpcalc.check(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, SAMPLES / "plan-version-1.toml"], check=True)


@pytest.mark.parametrize(
    ("method", "adjacency", "flowers_bound", "stages"),
    [
        ("poisson", "add-remove", 0.43884, [(0.05, "poisson"), (0.1, "poisson")]),
        # Flower's own figure is for a client who is zeroed out. One who is added pushes another out.
        ("no-amplification", "add-remove", math.inf, [(1, "fixed"), (1, "fixed")]),
        # Flower's own figure takes the multiplier as relative to twice the clip norm.
        ("without-replacement", "replace", math.inf, [(0.05, "fixed"), (0.1, "fixed")]),
    ],
)
def test_a_flower_state_protects_clients(method, adjacency, flowers_bound, stages):
    result = check(flower=SAMPLES / f"flower-{method}.json")
    by_hand = [
        {"q": q, "sampling": sampling, "sigma": sigma, "steps": steps}
        for (q, sampling), sigma, steps in zip(stages, (4, 3), (20, 5), strict=True)
    ]
    assert result.epsilon == pytest.approx(dpcalc.epsilon(stages=by_hand, delta=1e-5).epsilon, rel=1e-3)
    assert result.epsilon < flowers_bound
    assert (result.level, result.adjacency) == ("client", adjacency)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"compositions": []}, "saw no round"),
        ({"schema_version": 2}, "Upgrade"),
        ({"config": {"sampling_method": "other"}}, "`sampling_method` must be"),
        ({"compositions": [{"count": 1}]}, "Entry 1 of `compositions`: There is no `event`"),
    ],
)
def test_a_damaged_flower_state_is_refused(change, cause):
    state = json.loads((SAMPLES / "flower-poisson.json").read_text()) | change
    with pytest.raises(InputError, match=cause):
        check(flower=saved(state))


def test_an_accountants_state_keeps_its_unit_of_privacy():
    accountant = dpcalc.Accountant(group_size=2)
    with pytest.raises(InputError, match="saw no step"):
        check(accountant=saved(accountant.state_dict()))
    accountant.step(sigma=4, q=0.01, steps=100)
    path = saved(accountant.state_dict())
    assert check({"group_size": 2}, accountant=path).epsilon == accountant.epsilon(1e-5)
    with pytest.raises(InputError, match="recorded with `group_size` 2"):
        check(accountant=path)
    # A release that covers the unit says nothing of another unit.
    accountant = dpcalc.Accountant()
    accountant.record(mechanism="gaussian", sigma=4, covers_unit=True)
    with pytest.raises(InputError, match="recorded with `adjacency` add-remove"):
        check({"adjacency": "replace"}, accountant=saved(accountant.state_dict()))
