import numpy as np
import pytest
import torch
from scipy import stats

from dpcalc.training.devices import CPU
from dpcalc.training.noise import _AT_ONCE, Noise
from dpcalc.training.streams import Streams


def test_the_law_is_normal_into_the_tails_and_the_halves_are_independent():
    draws = Noise([Streams()], "noise", CPU).like(torch.empty(16 * _AT_ONCE), [3.0]).numpy() / 3
    assert stats.kstest(draws, "norm").pvalue > 0.001
    assert (np.abs(draws) > 4).sum() == pytest.approx(len(draws) * 2 * stats.norm.sf(4), abs=40)
    first, second = draws.reshape(16, 2, -1).swapaxes(0, 1).reshape(2, -1)
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 0.004


@pytest.mark.parametrize("width", [0, 1, 8, 15])
def test_every_value_is_written(width):
    assert Noise([Streams()], "noise", CPU).fill(torch.full((1, width), torch.nan), [1.0]).isfinite().all()


@pytest.mark.parametrize("width", [15, 50_001, 300_001])
def test_a_member_draws_what_it_draws_alone_and_never_the_same_twice(width):
    streams, deviations = [Streams(place) for place in range(4)], [1.0, 0.0, 2.0, 1.0]
    noise = Noise(streams, "noise", CPU)
    first, second = (noise.fill(torch.empty(4, width), deviations) for _ in range(2))
    for row, stream, deviation in zip(first, streams, deviations, strict=True):
        assert row.equal(Noise([stream], "noise", CPU).like(row, [deviation]))
    assert not first[1].any()
    values = torch.cat([first[0], second[0], first[3]])
    assert len(values.unique()) > 0.98 * len(values)
