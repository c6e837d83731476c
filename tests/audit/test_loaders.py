"""Each sampler's batches, held against each declaration."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

from dpcalc.auditing import loader, sampling_checks
from dpcalc.auditing.findings import Declaration
from dpcalc.runs.samplers import SAMPLERS

N, B = 400, 20
CAP = 22


def poisson(random, rate=B / N):
    return [np.flatnonzero(random.random(N) < rate) for _ in range(N // B)]


def bins(random):
    places = random.integers(N // B, size=N)
    return [np.flatnonzero(places == place) for place in range(N // B)]


EPOCHS = {
    "poisson": poisson,
    "truncated": lambda random: [random.permutation(batch)[:CAP] for batch in poisson(random)],
    "shuffle": lambda random: np.split(random.permutation(N), N // B),
    "fixed": lambda random: [random.choice(N, B, replace=False) for _ in range(N // B)],
    "balls-in-bins": bins,
}


class Epochs:
    def __init__(self, epoch, seed=0):
        self.epoch = partial(epoch, np.random.default_rng(seed))

    def __iter__(self):
        return iter(self.epoch())


class Plain:
    """Batches without indices."""

    def __init__(self, epochs, records):
        self.epochs, self.records = epochs, records

    def __iter__(self):
        return ({"x": self.records[batch]} for batch in self.epochs)


def indexed(epochs):
    return DataLoader(TensorDataset(torch.zeros(N)), batch_sampler=epochs)


def unindexed(epochs):
    return Plain(epochs, torch.arange(N) / 7)


def judged(batches, sampling, batch_size=B, calls=1):
    bench = SimpleNamespace(build=lambda seed=0: SimpleNamespace(loader=batches), calls=calls)
    declared = Declaration(
        sigma=1,
        sampler=SAMPLERS[sampling],
        batch_size=batch_size,
        q=None,
        dataset_size=None,
        max_batch_size=CAP if sampling == "truncated" else None,
    )
    drawn = loader.draw(bench)
    finding, fitting = sampling_checks.sampling(drawn, declared)
    return SimpleNamespace(sampling=finding, fitting=fitting, rate=sampling_checks.rate(drawn, declared))


def test_every_sampler_is_tried():
    assert EPOCHS.keys() == SAMPLERS.keys()


@pytest.mark.parametrize("make", [indexed, unindexed])
@pytest.mark.parametrize("true", EPOCHS)
@pytest.mark.parametrize("declared", EPOCHS)
def test_a_sampler_passes_only_as_itself(make, true, declared):
    found = judged(make(Epochs(EPOCHS[true])), declared)
    if true == declared or (true, declared) == ("balls-in-bins", "shuffle"):
        assert found.sampling.passed is True, found.sampling
        assert found.rate.passed is True or true != declared, found.rate
    elif make is indexed:
        assert found.sampling.passed is False
        assert true == "truncated" or found.fitting.name == true
    else:
        assert found.sampling.passed is not True


@pytest.mark.parametrize("sampling", EPOCHS)
def test_honest_samplers_pass_at_other_seeds(sampling):
    for seed in range(1, 4):
        found = judged(indexed(Epochs(EPOCHS[sampling], seed)), sampling)
        assert (found.sampling.passed, found.rate.passed) == (True, True)


def cut_at_random_sizes(random):
    return np.split(random.permutation(N), np.cumsum(random.binomial(N, B / N, N // B - 1)))


@pytest.mark.parametrize(
    ("epoch", "declared"),
    [
        (lambda _: poisson(np.random.default_rng(0)), "poisson"),
        (lambda _: bins(np.random.default_rng(0)), "balls-in-bins"),
        (cut_at_random_sizes, "poisson"),
        (lambda random: poisson(random, np.linspace(0, 2 * B / N, N)), "poisson"),
        (lambda random: [np.union1d(batch, [7]) for batch in poisson(random)], "poisson"),
        (lambda random: [random.integers(N, size=len(batch)) for batch in poisson(random)], "poisson"),
        (lambda random: random.integers(N, size=(N // B, B)), "shuffle"),
    ],
)
def test_near_misses_are_refuted(epoch, declared):
    assert judged(indexed(Epochs(epoch)), declared).sampling.passed is False


@pytest.mark.parametrize("make", [indexed, unindexed])
def test_a_rate_that_is_a_tenth_too_high_is_refuted(make):
    assert judged(make(Epochs(partial(poisson, rate=1.1 * B / N))), "poisson").rate.passed is False


@pytest.mark.parametrize(
    ("collate", "passed"), [(lambda rows: 2 * rows, False), (lambda rows: (rows + 60 * [-1])[:60], True)]
)
def test_a_collate_function_may_pad_a_batch_but_not_repeat_its_records(collate, passed):
    batches = DataLoader(
        range(N), batch_sampler=Epochs(poisson), collate_fn=lambda rows: default_collate(collate(rows))
    )
    assert judged(batches, "poisson").rate.passed is passed


def test_accumulated_batches_count_together():
    found = judged(indexed(Epochs(EPOCHS["shuffle"])), "shuffle", calls=4)
    assert found.rate.passed is False
    assert "physical" in found.rate.cause
    assert judged(indexed(Epochs(EPOCHS["shuffle"])), "shuffle", batch_size=4 * B, calls=4).rate.passed


@pytest.mark.parametrize("sampling", EPOCHS)
def test_equal_records_refute_nothing(sampling):
    found = judged(Plain(Epochs(EPOCHS[sampling]), torch.arange(N) % 150), sampling)
    assert False not in (found.sampling.passed, found.rate.passed), found


def test_a_loader_without_end_is_cut_short():
    def endless(random):
        while True:
            yield from poisson(random)

    assert judged(indexed(Epochs(endless)), "poisson").sampling.passed is True
