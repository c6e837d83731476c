"""Flower's own wrappers are run on tiny updates, and dpcalc's epsilon is held to what they measurably do."""

import json
import math
import random

import numpy as np
import pytest

import dpcalc
import dpcalc.flower
from dpcalc.training.federated.local_engine import LocalGrid, _as_a_server  # Imports Flower under its guards.

# isort: split
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import fixedclipping_mod
from flwr.serverapp import strategy as strategies
from flwr.serverapp.exception import PrivacyBudgetExhausted
from flwr.supercore import privacy_accounting as accounting
from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

WEIGHTS = 20_000
CLIP = 0.5
SERVER = strategies.DifferentialPrivacyServerSideFixedClipping
CLIENT = strategies.DifferentialPrivacyClientSideFixedClipping


def train(wrapper, inner, sizes, drawn, updates, *, rounds=1, accountant=None, seed=0):
    """The weights after each round, and how often each client trained. Client i sends `updates[i]`."""
    app, trained, models = (
        ClientApp(mods=[fixedclipping_mod] if wrapper is CLIENT else []),
        [0] * len(sizes),
        [],
    )

    @app.train()
    def reply(message, context):
        client = context.node_id - 2
        trained[client] += 1
        [weights] = message.content["arrays"].to_numpy_ndarrays()
        records = {
            "arrays": ArrayRecord([weights + updates[client]]),
            "metrics": MetricRecord({"num-examples": sizes[client]}),
        }
        return Message(RecordDict(records), reply_to=message)

    inside = inner(fraction_train=1e-9, min_train_nodes=drawn, fraction_evaluate=0, min_available_nodes=1)
    random.seed(seed)
    np.random.seed(seed)
    with _as_a_server():
        wrapper(inside, 5, CLIP, drawn, accountant=accountant).start(
            LocalGrid(lambda requests: [app(*each) for each in requests], len(sizes)),
            ArrayRecord([np.zeros(len(updates[0]))]),
            num_rounds=rounds,
            evaluate_fn=lambda _, arrays: models.append(arrays.to_numpy_ndarrays()[0]),
        )
    return models[1:], trained


def noise_over_sensitivity(wrapper, inner, sizes, neighbour):
    """Of the last client. The two runs have the same noise, so their difference is what that client moved."""
    far, tiny = np.full(WEIGHTS, 9.0), np.full(WEIGHTS, 1e-12)
    others = [tiny] * (len(sizes) - 1)
    [present], _ = train(wrapper, inner, sizes, len(sizes), [*others, far])
    [absent], _ = train(
        wrapper, inner, sizes, len(sizes), [*others, -far if neighbour == "replace" else tiny]
    )
    return absent.std() / np.linalg.norm(present - absent)


@pytest.mark.parametrize("adjacency", ["zero-out", "replace"])
@pytest.mark.parametrize(
    ("wrapper", "inner", "sizes"),
    [
        (SERVER, strategies.FedAvg, [10, 10, 10]),
        (SERVER, strategies.FedAvg, [5, 50, 500]),
        (SERVER, strategies.FedProx, [1, 3]),
        (CLIENT, strategies.FedAvg, [10, 20, 70]),
    ],
)
def test_epsilon_is_that_of_the_measured_noise(wrapper, inner, sizes, adjacency):
    measured = noise_over_sensitivity(wrapper, inner, sizes, adjacency)
    stated = dpcalc.federated(
        level="client", client_sizes=sizes, sigma=5, rounds=20, adjacency=adjacency, strategy=inner.__name__
    )
    # The deviation of 20,000 weights is known to 0.5%.
    low, high = (
        dpcalc.gdp(mu=math.sqrt(20) / (measured * error), delta=stated.delta).epsilon
        for error in (1.02, 0.98)
    )
    assert low <= stated.epsilon <= high


@pytest.mark.parametrize("inner", [strategies.FedAdam, strategies.FedMedian])
def test_a_strategy_that_outgrows_the_noise_is_refused(inner):
    far, tiny = np.full(WEIGHTS, 9.0), np.full(WEIGHTS, 1e-12)
    [present], _ = train(SERVER, inner, [1, 1, 1], 3, [far, -far, far])
    [absent], _ = train(SERVER, inner, [1, 1, 1], 3, [far, -far, tiny])
    assert np.linalg.norm(present - absent) > 2 * CLIP / 3
    with pytest.raises(dpcalc.InputError, match="no bound"):
        dpcalc.federated(level="client", clients=3, sigma=5, rounds=1, strategy=inner.__name__)


def test_fedavg_draws_each_client_at_the_accounted_rate():
    _, trained = train(SERVER, strategies.FedAvg, [1] * 10, 3, [np.ones(1)] * 10, rounds=100)
    [row] = dpcalc.federated(
        level="client", clients=10, clients_per_round=3, client_sampling="uniform", sigma=5, rounds=100
    ).rows
    assert sum(trained) == 10 * row.q * row.steps
    assert max(abs(count - 100 * row.q) for count in trained) < 4 * math.sqrt(100 * row.q * (1 - row.q))


def config(**more):
    relation, method = (
        accounting.NeighboringRelation.ADD_OR_REMOVE_ONE,
        accounting.SamplingMethod.NO_AMPLIFICATION,
    )
    return accounting.PrivacyConfig(1e-5, 4, relation, method, **more)


@pytest.mark.parametrize("wrapper", [SERVER, CLIENT])
def test_the_accountant_stops_a_real_run_at_its_budget(wrapper, tmp_path):
    accountant = dpcalc.flower.Accountant(config(max_epsilon=2), adjacency="zero-out")
    with pytest.raises(PrivacyBudgetExhausted):
        train(wrapper, strategies.FedAvg, [1] * 4, 3, [np.ones(2)] * 4, rounds=50, accountant=accountant)
    # Six rounds are one Gaussian of mu sqrt(6) / 5, and a seventh would take epsilon past 2.
    spent = accountant.get_privacy_spent()
    assert (spent.num_releases, spent.epsilon) == (6, pytest.approx(dpcalc.gdp(mu=math.sqrt(6) / 5).epsilon))
    assert dpcalc.gdp(mu=math.sqrt(7) / 5).epsilon > 2
    assert accountant.get_delta(spent.epsilon) == pytest.approx(1e-5, rel=1e-3)
    (tmp_path / "state.json").write_text(json.dumps(accountant.state_dict()))
    budget = {"epsilon": 2, "delta": 1e-5, "adjacency": "zero-out"}
    assert (
        dpcalc.check({"budget": budget, "stage": [{"flower": tmp_path / "state.json"}]}).epsilon
        == spent.epsilon
    )


def test_the_accountant_resumes_from_flowers_own_state():
    theirs, ours = RdpAccountant(config()), dpcalc.flower.Accountant(config())
    assert ours.get_epsilon(1e-5) == 0
    event = accounting.GaussianPrivacyEvent(5, 3, 4)
    theirs.compose(event, 20)
    ours.load_state_dict(json.loads(json.dumps(theirs.state_dict())))
    # The config names add-remove, under which a client who joins pushes another out.
    assert ours.get_epsilon(1e-5) == pytest.approx(dpcalc.gdp(mu=2 * math.sqrt(20) / 5).epsilon)
    with pytest.raises(dpcalc.InputError, match="another PrivacyConfig"):
        dpcalc.flower.Accountant(config(max_epsilon=1)).load_state_dict(ours.state_dict())
    with pytest.raises(dpcalc.InputError, match="`count`"):
        ours.compose(event, 0)
    assert ours.num_releases == 20
