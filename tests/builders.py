"""Stages, runs and sweeps, from the few numbers that a test cares about."""

from dataclasses import replace
from fractions import Fraction

from dpcalc.options.commands import EpsilonOptions
from dpcalc.options.reading import read_keywords, read_run
from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.samplers import SAMPLERS

SMALL_FEDERATION = {
    "federated": True,
    "model": "logistic",
    "limit": 400,
    "sigmas": [2],
    "rounds": 3,
    "jobs": 1,
    "lr": 0.4,
}


def dp_sgd(**fields):
    """A stage whose numbers are not held to the limits."""
    return changed(DpSgd(rate=Fraction(1), sigma=1, steps=1), **fields)


def changed(stage, *, q=None, sampling=None, passes=None, **fields):
    rate = stage.rate if q is None else Fraction(q)
    sampler = SAMPLERS[sampling] if sampling else stage.sampler
    return replace(stage, rate=rate, sampler=sampler, stated_epochs=passes or stage.stated_epochs, **fields)


def run_from(options):
    """The run that these keywords of `dpcalc.epsilon` describe."""
    return read_run(None, read_keywords(EpsilonOptions, options))
