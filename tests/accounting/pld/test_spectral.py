"""The rounding errors that the proofs assume of NumPy, SciPy and the C library hold on this machine."""

import math

import mpmath
import numpy as np
import pytest
from scipy import special

from dpcalc.accounting.pld import spectral
from dpcalc.accounting.pld.losses import UNIT, Losses
from dpcalc.accounting.pld.sides import ABOVE, BELOW

mp = mpmath.mp.clone()
mp.dps = 40


@pytest.mark.parametrize(
    ("ours", "exact", "points", "units"),
    [
        (np.exp, mp.exp, np.linspace(-700, 700, 1001), 4),
        (np.expm1, mp.expm1, np.geomspace(1e-18, 600, 500) * (-1) ** np.arange(500), 4),
        (np.log1p, mp.log1p, np.append(np.geomspace(1e-18, 1e200, 400), -np.geomspace(1e-18, 0.999, 200)), 4),
        (np.log, mp.log, np.geomspace(1e-300, 1e300, 1000), 4),
        (lambda x: np.exp(1j * x).real, mp.cos, np.geomspace(1e-9, 1e10, 500), 4),
        (lambda x: np.exp(1j * x).imag, mp.sin, np.geomspace(1e-9, 1e10, 500), 4),
        (lambda x: np.arctan2(0.75, x), lambda x: mp.atan2(0.75, x), np.sinh(np.linspace(-30, 30, 500)), 4),
        (lambda x: np.abs(x + 0.75j), lambda x: mp.hypot(x, 0.75), np.geomspace(1e-9, 1e9, 500), 4),
        (np.tanh, mp.tanh, np.geomspace(1e-18, 500, 500), 4),
        (np.vectorize(math.erfc), mp.erfc, np.linspace(0, 26, 2001), 10),
    ],
)
def test_elementary_functions(ours, exact, points, units):
    for point, value in zip(points.tolist(), ours(points).tolist(), strict=True):
        assert abs(value / exact(point) - 1) <= units * UNIT


def test_the_normal_distribution_function():
    for z in np.linspace(-37, 9, 500).tolist():
        assert abs(special.ndtr(z) / mp.ncdf(z) - 1) <= 4 * UNIT * (1 + z * z)
    for z in [*np.linspace(-37, 9, 300).tolist(), *(-np.geomspace(37, 1e6, 100)).tolist()]:
        exact = mp.log(mp.ncdf(z))
        assert abs(special.log_ndtr(z) - exact) <= 8 * UNIT * (1 + abs(exact))


def test_its_inverse():
    def error(z, log_chance):
        """By one step of Newton's method."""
        return abs(mp.log(mp.ncdf(z)) - log_chance) * mp.ncdf(z) / mp.npdf(z) / (1 + abs(z))

    for chance in [*np.geomspace(1e-300, 0.01, 200).tolist(), *np.linspace(0.01, 0.999, 200).tolist()]:
        assert error(special.ndtri(chance), mp.log(chance)) <= 4 * UNIT
    for log_chance in (-np.geomspace(1e-12, 1e12, 400)).tolist():
        assert error(special.ndtri_exp(log_chance), log_chance) <= 1e-11


@pytest.mark.parametrize("size", [640, 768, 1024])
def test_fft(size):
    row = np.random.default_rng(size).random(size) ** 30
    spectrum = np.fft.rfft(row)
    for frequency in (1, 7, 101, size // 2):
        exact = mp.fsum(x * mp.expjpi(mp.mpf(-2 * i * frequency) / size) for i, x in enumerate(row.tolist()))
        assert abs(complex(spectrum[frequency]) - exact) <= 8 * math.log2(size) * UNIT * row.sum()


@pytest.mark.parametrize("tilt", [0.0, 0.5, 3.0])
@np.errstate(all="ignore")
def test_a_product_lies_on_its_side_of_the_exact_binomial(tilt):
    coin = Losses(loss=np.array([-1.0, 1.0]), mass=np.array([0.25, 0.75]))
    upper, lower = (
        spectral.multiply([(coin, 300)], side, width=1.0, tilt=tilt, overflow=1e-12)
        for side in (ABOVE, BELOW)
    )
    exact = {2 * k - 300: mp.binomial(300, k) * mp.mpf(3) ** k / 4**300 for k in range(301)}
    assert len(lower.loss) > 5
    for loss, mass in zip(lower.loss.tolist(), lower.mass.tolist(), strict=True):
        assert loss <= round(loss)
        assert mass <= exact[round(loss)]
    placed = dict(zip(upper.loss.tolist(), upper.mass.tolist(), strict=True))
    missing = mp.fsum(
        max(mass - placed.get(loss, 0), 0) * mp.exp(tilt * loss) for loss, mass in exact.items()
    )
    total = mp.fsum(mass * mp.exp(tilt * loss) for loss, mass in exact.items())
    assert missing <= mp.exp(upper.log_stray) <= 1e-8 * total
