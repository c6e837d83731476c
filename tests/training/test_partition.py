import numpy as np
import pytest

from dpcalc.calibration.federation_settings import FederationSettings
from dpcalc.options.calibration import read_partition
from dpcalc.training.data import load
from dpcalc.training.partition import deal


def dealt(data, rule, clients=None, seed=0):
    return deal(data, FederationSettings(clients=clients, partition=read_partition("partition", rule)), seed)


@pytest.mark.parametrize("rule", ["iid", "dirichlet:0.001", "dirichlet:0.5", "dirichlet:1e6"])
@pytest.mark.parametrize("clients", [1, 3, 100, 1257])
def test_every_example_has_one_client_and_every_client_an_example(rule, clients):
    shares = dealt(load(), rule, clients, seed=clients)
    assert len(shares) == clients
    assert sorted(np.concatenate([share.train for share in shares])) == list(range(1257))
    sizes = [len(share.train) for share in shares]
    assert min(sizes) >= 1
    assert rule != "iid" or max(sizes) - min(sizes) <= 1


def test_alpha_sets_the_skew_and_validation_follows_it():
    data = load()

    def of_largest_owner(rule):
        counts = np.array(
            [np.bincount(data.train.y[share.train], minlength=10) for share in dealt(data, rule)]
        )
        return (counts.max(axis=0) / counts.sum(axis=0)).mean()

    assert of_largest_owner("dirichlet:0.01") > 0.9
    assert of_largest_owner("dirichlet:1e4") < 0.36
    for share in dealt(data, "dirichlet:0.01"):
        assert share.val is None or set(data.val.y[share.val].tolist()) <= set(
            data.train.y[share.train].tolist()
        )


def test_a_column_gives_each_value_its_own_rows():
    rng = np.random.default_rng(0)
    site = rng.choice(3, 1000, p=[0.6, 0.35, 0.05])
    data = load(
        (site[:, None] * 1.0, rng.integers(2, size=1000), np.array(["a", "b", "c"])[site]), unscaled=True
    )
    shares = dealt(data, "column")
    assert [(share.name, data.train.x[share.train].unique().tolist()) for share in shares] == [
        ("a", [0]),
        ("b", [1]),
        ("c", [2]),
    ]
    assert data.val.x[shares[1].val].unique().tolist() == [1]
    assert shares[2].val is None
