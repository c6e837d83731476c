import itertools
import random
import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import dpcalc
from dpcalc.errors import InputError
from dpcalc.options.federation import FederatedOptions
from dpcalc.options.option import read
from dpcalc.runs.describe_federation import describe_federation as describe

RECORD = {"client_sizes": "500,5000,50000", "batch_size": 64, "sigma": 1.1, "rounds": 20}
CLIENT = {"level": "client", "client_sizes": "500,5000,50000", "sigma": 5, "rounds": 20}


def describe_federation(options):
    return describe(read(FederatedOptions, options))


def stages(options):
    federation = describe_federation(options)
    return [federation.training(client) for client in federation.clients]


def test_each_local_epoch_ends_with_a_whole_step():
    assert [stage.steps for stage in stages(RECORD)] == [160, 1580, 15_640]
    assert [(stage.steps, stage.passes) for stage in stages(RECORD | {"local_epochs": 1.5})][1] == (2380, 40)
    assert [stage.passes for stage in stages(RECORD | {"local_steps": 8})] == [40, 20, 20]


def test_a_client_smaller_than_the_batch_reads_everything():
    small, _ = stages(RECORD | {"client_sizes": [10, 640], "local_epochs": 2})
    assert (small.q, small.steps, small.passes) == (1, 40, 40)


def test_a_client_can_be_accounted_for_its_own_rounds_and_sigma():
    federation = describe_federation(RECORD)
    stage = federation.training(replace(federation.clients[0], rounds=3, sigma=2.0))
    assert (stage.steps, stage.sigma) == (24, 2)


@pytest.mark.parametrize("sizes", ["a=500, b=5_000", {"a": 500, "b": "5e3"}, ["a=500", "b=5000"]])
def test_clients_can_have_names_and_sigmas_of_their_own(sizes):
    options = RECORD | {"client_sizes": sizes, "sigma": None, "noise_multiplier": np.array([2, 1])}
    clients = describe_federation(options).clients
    assert [(client.name, client.size, client.sigma) for client in clients] == [("a", 500, 2), ("b", 5000, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_the_share_is_the_largest_over_every_possible_round(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 7, 7, 40, 900]) for _ in range(6)]
    drawn = rng.randint(1, 6)
    federation = describe_federation(CLIENT | {"client_sizes": sizes, "clients_per_round": drawn})
    for index, client in enumerate(federation.clients):
        rounds = (each for each in itertools.combinations(range(6), drawn) if index in each)
        share = max(Fraction(sizes[index], sum(sizes[other] for other in each)) for each in rounds)
        assert federation.share(client) == share
        assert 5 / (drawn * share) * (1 - 1e-15) <= federation.effective_sigma(client)
        assert federation.effective_sigma(client) <= 5 / (drawn * share)


@pytest.mark.parametrize(
    ("clients", "fraction", "drawn"), [(100, 0.29, 28), (10, 0.35, 3), (10, 0.01, 2), (1, 1, 1)]
)
def test_a_fraction_draws_as_many_clients_as_fedavg(clients, fraction, drawn):
    federation = describe_federation(CLIENT | {"client_sizes": 9, "clients": clients, "fraction": fraction})
    assert federation.clients_per_round == drawn
    assert federation.share(federation.clients[0]) == Fraction(1, drawn)


def test_the_default_delta_is_below_one_over_everyone_protected():
    assert dpcalc.federated(**RECORD).delta == 1e-5
    assert dpcalc.federated(**RECORD | {"client_sizes": 50_000, "clients": 100}).delta == 1e-7
    assert dpcalc.federated(**CLIENT | {"client_sizes": [10**9] * 2}).delta == 1e-5
    assert dpcalc.federated(**CLIENT | {"client_sizes": None, "clients": 2e6}).delta == 1e-7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (RECORD | {"rounds": None}, "Give `rounds`"),
        (RECORD | {"rounds": 2.5}, "whole number"),
        (RECORD | {"rounds": 1e8}, "Use fewer `rounds`"),
        (RECORD | {"client_sizes": None, "clients": 3}, "Give `client_sizes`"),
        (RECORD | {"client_sizes": "500,0"}, "`client_sizes` must be"),
        (RECORD | {"client_sizes": "5,000"}, "each comma"),
        (RECORD | {"client_sizes": {}}, "empty"),
        (RECORD | {"client_sizes": "a=100,a=200"}, "the name 'a' twice"),
        (RECORD | {"client_sizes": [100] * 10_001}, "at most 10,000"),
        (RECORD | {"client_sizes": 1e12}, "larger batch"),
        (RECORD | {"clients": 4}, "lists 3"),
        (RECORD | {"sigma": "1,1"}, "lists 2 values"),
        (RECORD | {"noise_multiplier": 2}, "another name"),
        (RECORD | {"batch_size": None}, "Give `batch_size`"),
        (RECORD | {"batch_size": 60_000}, "not swapped"),
        (RECORD | {"local_epochs": 1, "local_steps": 1}, "not both"),
        (RECORD | {"sampling": "truncated"}, "needs `max_batch_size`"),
        (RECORD | {"sampling": "truncated", "max_batch_size": 10}, "below the expected batch"),
        (RECORD | {"sampling": "shuffle", "adjacency": "add-remove"}, "no valid analysis"),
        (RECORD | {"weights": "equal"}, "only at `level` client"),
        (RECORD | {"fraction": 10}, "`fraction` must be"),
        (RECORD | {"fraction": 0.5, "clients_per_round": 2}, "not both"),
        (RECORD | {"clients_per_round": 4}, "from 1 to 3"),
        (RECORD | {"epochs": 4}, "does not apply"),
        (RECORD | {"runds": 4}, "Did you mean `rounds`"),
        (CLIENT | {"sigma": [1, 2, 3]}, "one number"),
        (CLIENT | {"sampling": "poisson"}, "`client_sampling` is how"),
        (CLIENT | {"client_sampling": "poisson"}, "needs both"),
        (CLIENT | {"fixed_denominator": True}, "needs both"),
        (CLIENT | {"client_sampling": "poisson", "fixed_denominator": "false"}, "True or False"),
        (CLIENT | {"adjacency": "add-remove"}, "no valid analysis"),
        (CLIENT | {"strategy": "FedAdam"}, "only in a plain mean"),
        (CLIENT | {"strategy": "FedMedian"}, "only in a plain mean"),
        (CLIENT | {"group_size": 2}, "already protects"),
        (CLIENT | {"client_sizes": None, "clients": 5, "weights": "size"}, "needs `client_sizes`"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        dpcalc.federated(**options)
