"""The batches that a step is given, whether the host or the device drew their positions."""

from collections import Counter
from itertools import combinations, islice

import numpy as np
import pytest
import torch
from scipy import stats

from dpcalc.calibration.trials import Trial
from dpcalc.training import batches, sampling, subsets
from dpcalc.training.batches import Source
from dpcalc.training.subsets import uniform_subsets
from tests.training.graph_stand_in import NoWaits


@pytest.fixture
def off_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


def sources(*seeds, share=None):
    return [Source(np.random.default_rng(seed), share) for seed in seeds]


def read(trial, size, members, steps):
    """For each member, each step's positions."""
    x = torch.arange(size)
    found = [[[] for _ in range(steps)] for _ in members]
    for step, parts in enumerate(batches.padded_parts(x, x, trial, members, steps, stacked=True)):
        for part in parts:
            for own, rows, drawn in zip(
                found, part.x.view(len(members), -1).numpy(), part.drawn.numpy(), strict=True
            ):
                own[step] += rows[drawn == 1].tolist()
    return found


@pytest.mark.parametrize(("size", "count"), [(5, 0), (6, 3), (6, 5), (5, 5)])
def test_each_subset_comes_from_as_many_picks_as_any_other(size, count, monkeypatch):
    ranges = [range(top + 1) for top in range(size - count, size)]
    picks = torch.cartesian_prod(*map(torch.tensor, ranges), torch.tensor([0]), torch.tensor([1]))
    monkeypatch.setattr(subsets, "_splitmix", lambda *_: picks)
    rows = uniform_subsets(torch.tensor([size]), torch.tensor([count]), picks[:, :1], count + 2)
    found = Counter(tuple(sorted(row[:count])) for row in rows.tolist())
    assert set(found) == set(combinations(range(size), count))
    assert len(set(found.values())) == 1
    assert not rows[:, count:].any()


def test_the_longest_chain_of_taken_picks_is_followed(monkeypatch):
    monkeypatch.setattr(subsets, "_splitmix", lambda _, numbers: (numbers - 2).clamp(min=0))
    every = torch.tensor([300])
    assert uniform_subsets(every, every, every, 300).tolist() == list(range(300))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_draws_the_subsets_that_a_cpu_does():
    keys = torch.randint(2**62, (27, 64, 1))
    recipe = keys % 60_000 + 300, keys % 300, keys
    assert uniform_subsets(*(each.cuda() for each in recipe), 320).cpu().equal(uniform_subsets(*recipe, 320))


@pytest.mark.usefixtures("off_the_cpu")
def test_the_devices_batches_are_poisson_and_independent():
    steps, q = 6000, 2 / 5
    one, other = (
        np.array([np.bincount(batch, minlength=5) for batch in member], int)
        for member in read(Trial(steps=steps, batch_size=2, lr=1), 5, sources(0, 1), steps)
    )
    assert one.max() == 1
    members = np.array([bin(subset).count("1") for subset in range(32)])
    expected = steps * q**members * (1 - q) ** (5 - members)
    assert stats.chisquare(np.bincount(one @ 2 ** np.arange(5)), expected).pvalue > 0.001
    assert np.corrcoef(np.hstack([one[1:], one[:-1], other[1:]]).T) == pytest.approx(np.eye(15), abs=0.05)


@pytest.mark.usefixtures("off_the_cpu")
def test_the_device_keeps_to_a_share_and_to_a_cyclic_part():
    trial, share = (
        Trial(steps=900, batch_size=5, lr=1, sampling="cyclic", column=(1, 1, 1)),
        torch.arange(23) * 2 + 1,
    )
    (steps,) = read(trial, 50, sources(0, share=share), 900)
    joins = np.array([np.bincount(batch, minlength=50) for batch in steps]).reshape(300, 3, 50)
    chances = np.zeros((3, 50))
    chances[np.arange(23) % 3, share] = 5 / 7
    assert joins.max() == 1
    assert not joins[:, chances == 0].any()
    assert joins.mean(axis=0) == pytest.approx(chances, abs=0.1)


@pytest.mark.usefixtures("off_the_cpu")
def test_the_devices_batches_depend_on_neither_the_stack_nor_the_rounds(monkeypatch):
    trial, alone = Trial(steps=100, batch_size=48, lr=1), sources(1)
    in_rounds = read(trial, 400, alone, 30)[0] + read(trial, 400, alone, 70)[0]
    monkeypatch.setattr(batches, "_DEVIATIONS_ON_GPU", 0)
    with NoWaits():
        assert read(trial, 400, sources(0, 1, 2), 100)[1] == in_rounds


def test_the_parts_hold_each_batch_whole_and_nothing_else(monkeypatch):
    monkeypatch.setattr(batches, "_DEVIATIONS", 0)
    trial, share = Trial(steps=150, batch_size=48, lr=1), torch.arange(1, 400, 2)
    wanted = [
        [batch.tolist() for batch in islice(each.positions(trial, 400), 150)]
        for each in sources(0, 1, share=share)
    ]
    assert max(map(len, wanted[0])) > 64
    assert read(trial, 400, sources(0, 1, share=share), 150) == wanted


@pytest.mark.parametrize("batch_size", [1, 20])
def test_texts_come_whole_and_with_little_padding(batch_size, monkeypatch):
    monkeypatch.setitem(sampling._TOKENS_AT_ONCE, "cpu", 20)
    y, trial = torch.arange(60), Trial(steps=20, batch_size=batch_size, lr=1)
    x = torch.where(torch.arange(6) > y[:, None] % 6, sampling.PADDING, y[:, None])
    steps = batches.text_parts(x, y, trial, *sources(0), 20)
    for parts, batch in zip(steps, islice(sources(0)[0].positions(trial, 60), 20), strict=True):
        assert sorted(torch.cat([part.y for part in parts]).tolist()) == sorted(batch.tolist())
        for part in parts if len(batch) else ():
            assert part.x.equal(x[part.y, : (part.y % 6).max() + 1])
            assert part.x.numel() <= 20
