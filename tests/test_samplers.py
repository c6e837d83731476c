"""Each sampler has the law that is accounted: whole outcomes are counted against their exact chances."""

import itertools
import json
import math
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
from scipy import stats

import dpcalc
from dpcalc import InputError
from dpcalc.samplers import BallsInBins, Cyclic, Padded, Poisson, TruncatedPoisson

KINDS = [Poisson, partial(TruncatedPoisson, max_batch_size=12), BallsInBins, partial(Cyclic, bands=3)]
each_kind = pytest.mark.parametrize("kind", KINDS)


def subsets(records):
    return [each for size in range(len(records) + 1) for each in itertools.combinations(records, size)]


def poisson_law(records, q):
    return {each: q ** len(each) * (1 - q) ** (len(records) - len(each)) for each in subsets(records)}


def truncated_law(records, q, cap):
    law = Counter()
    for drawn, chance in poisson_law(records, q).items():
        kept = list(itertools.combinations(drawn, min(len(drawn), cap)))
        for each in kept:
            law[each] += chance / len(kept)
    return law


def independent(*laws):
    outcomes = itertools.product(*(law.items() for law in laws))
    return {tuple(each for each, _ in parts): math.prod(chance for _, chance in parts) for parts in outcomes}


def fits(outcomes, law):
    counts = Counter(outcomes)
    assert counts.keys() <= law.keys()
    expected = [chance * len(outcomes) for chance in law.values()]
    return stats.chisquare([counts[each] for each in law], expected).pvalue > 1e-4


def epochs_of(sampler, count):
    return [tuple(map(tuple, sampler)) for _ in range(count)]


def pairs(items):
    return list(zip(items[::2], items[1::2], strict=True))


@pytest.mark.parametrize(
    ("sampler", "law"),
    [
        (Poisson(3, 2, seed=1), poisson_law(range(3), 2 / 3)),
        (TruncatedPoisson(4, 2, seed=2, max_batch_size=2), truncated_law(range(4), 1 / 2, 2)),
    ],
)
def test_steps_are_independent_samples_within_and_between_epochs(sampler, law):
    steps = [batch for epoch in epochs_of(sampler, 4000) for batch in epoch]
    assert fits(pairs(steps), independent(law, law))
    assert fits(pairs(steps[1:-1]), independent(law, law))


def test_the_count_of_outcomes_tells_a_slightly_wrong_rate():
    steps = [batch for epoch in epochs_of(Poisson(3, 2, seed=1), 4000) for batch in epoch]
    assert not fits(steps, poisson_law(range(3), 0.64))


def test_each_record_draws_its_bin_alone_and_afresh():
    def batches(bins):
        return tuple(tuple(record for record in range(3) if bins[record] == each) for each in range(2))

    law = {batches(bins): 1 / 8 for bins in itertools.product(range(2), repeat=3)}
    assert fits(pairs(epochs_of(BallsInBins(3, 2, seed=3), 4000)), independent(law, law))


@pytest.mark.parametrize("batches", [255, 256, 257])
def test_every_bin_is_as_likely(batches):
    epoch = list(BallsInBins(200 * batches, 200, seed=4))
    assert sorted(itertools.chain(*epoch)) == list(range(200 * batches))
    assert 1e-4 < stats.chisquare([len(batch) for batch in epoch]).pvalue < 1 - 1e-4


def test_cyclic_steps_take_the_parts_in_turn_across_epochs():
    steps = [batch for epoch in epochs_of(Cyclic(5, 1, seed=5, bands=2), 1000) for batch in epoch]
    assert fits(pairs(steps), independent(poisson_law([0, 2, 4], 1 / 2), poisson_law([1, 3], 1 / 2)))


def test_ranks_with_seeds_of_their_own_make_one_poisson_sample():
    ranks = [epochs_of(Poisson(4, 2, seed=rank, rank=rank, world_size=2), 1000) for rank in range(2)]
    steps = [tuple(sorted(a + b)) for x, y in zip(*ranks, strict=True) for a, b in zip(x, y, strict=True)]
    assert fits(steps, poisson_law(range(4), 1 / 2))


@each_kind
def test_ranks_with_one_seed_split_the_same_batches(kind):
    ranks = [list(kind(100, 10, 7, rank=rank, world_size=3)) for rank in range(3)]
    assert [sorted(itertools.chain(*shards)) for shards in zip(*ranks, strict=True)] == list(kind(100, 10, 7))


@each_kind
def test_only_a_seed_repeats_batches(kind):
    assert list(kind(100, 10, seed=0)) == list(kind(100, 10, seed=0))
    assert list(kind(100, 10)) != list(kind(100, 10))


@each_kind
@pytest.mark.parametrize(("drawn", "used"), [(4, 4), (7, 4), (10, 0), (10, 10)])
def test_a_resumed_sampler_goes_on_where_training_stopped(kind, drawn, used):
    sampler, unbroken, resumed = kind(95, 10), kind(95, 10), kind(95, 10)
    unbroken.load_state_dict(sampler.state_dict())
    batches = [*sampler, *itertools.islice(sampler, drawn)][: 10 + used]
    resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict(used))))
    while len(batches) < 30:
        batches += resumed
    assert batches == [*unbroken, *unbroken, *unbroken]


def test_a_break_starts_a_fresh_epoch_which_is_counted():
    sampler = BallsInBins(100, 10)
    next(iter(sampler))
    assert len(list(sampler)) == 10
    assert sampler.stage(sigma=1) == sampler.stage(sigma=1, epochs=2)


def test_a_cyclic_sampler_never_skips_a_part():
    sampler = Cyclic(100, 10, bands=3)
    next(iter(sampler))
    with pytest.raises(InputError, match="unfinished"):
        list(sampler)
    with pytest.raises(InputError, match="used"):
        sampler.state_dict()


def test_padding_has_one_shape_and_reads_no_record():
    ranks = [
        TruncatedPoisson(100, 10, 1, max_batch_size=13, pad=True, rank=rank, world_size=2) for rank in (0, 1)
    ]
    data = Padded(list(range(100)), blank=-1)
    for *shards, plain in zip(*ranks, TruncatedPoisson(100, 10, 1, max_batch_size=13), strict=True):
        assert [len(shard) for shard in shards] == [7, 7]
        rows = sorted(data[index] for index in itertools.chain(*shards))
        assert rows == [(-1, 0)] * (14 - len(plain)) + [(record, 1) for record in plain]


def test_each_describes_the_steps_that_it_yields():
    def spent(stage):
        return dpcalc.epsilon(stages=[stage], delta=1e-5).epsilon

    run = {"dataset_size": 1000, "batch_size": 64, "sigma": 2, "steps": 48}
    assert spent(Poisson(1000, 64).stage(sigma=2, epochs=3)) == spent(run)
    assert spent(BallsInBins(1000, 64).stage(sigma=2, epochs=3)) == spent(run | {"sampling": "balls-in-bins"})
    cut = TruncatedPoisson(1000, 64, max_batch_size=70).stage(sigma=2, epochs=3)
    assert spent(cut) == spent(run | {"sampling": "truncated", "max_batch_size": 70})
    assert spent(TruncatedPoisson(1000, 64).stage(sigma=2, epochs=3)) == pytest.approx(spent(run), rel=1e-3)
    banded = Cyclic(1000, 64, bands=2).stage(sigma=2.5, epochs=3, coefficients=[1, 0.75])
    assert spent(banded) == pytest.approx(spent({"q": 0.128, "sigma": 2, "steps": 24}), rel=1e-6)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Poisson(10, 100), "swapped"),
        (lambda: Poisson(100, 10, seed=-1), "seed"),
        (lambda: Poisson(100, 10, rank=2, world_size=2), "rank"),
        (lambda: Poisson(100, 10).stage(sigma=1), "epochs"),
        (lambda: Poisson(100, 10).load_state_dict(BallsInBins(100, 10).state_dict()), "not the state"),
        (lambda: TruncatedPoisson(100, 10, max_batch_size=9), "below the expected batch"),
        (lambda: TruncatedPoisson(100, 10, world_size=2), "same `seed`"),
        (lambda: Cyclic(100, 10, bands=11), "cannot fill"),
        (lambda: Cyclic(100, 10, bands=2).stage(sigma=1, epochs=1, coefficients=[1]), "each of the 2"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_no_torch_is_imported():
    program = "import sys, dpcalc.samplers as s; list(s.Poisson(9, 3)); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
