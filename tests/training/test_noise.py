import numpy as np
import pytest
import torch
from scipy import stats

from dpcalc.training.devices import CPU
from dpcalc.training.noise import Noise
from dpcalc.training.streams import Streams


def test_the_law_is_normal_into_the_tails_and_the_halves_are_independent():
    draws = Noise([Streams()], "noise", CPU).like(torch.empty(2_000_000), [3.0]).numpy() / 3
    assert stats.kstest(draws, "norm").pvalue > 0.001
    assert (np.abs(draws) > 4).sum() == pytest.approx(len(draws) * 2 * stats.norm.sf(4), abs=40)
    first, second = draws.reshape(2, -1)
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 0.004


@pytest.mark.parametrize("width", [0, 1, 8, 15])
def test_every_value_is_written(width):
    assert Noise([Streams()], "noise", CPU).fill(torch.full((1, width), torch.nan), [1.0]).isfinite().all()
