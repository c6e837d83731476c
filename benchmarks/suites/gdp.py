"""These are everyday runs. gdpnum computes only mu and regret."""

import random
from collections.abc import Iterator
from dataclasses import replace

import dpcalc
from benchmarks.questions import Question, questions_to_race
from benchmarks.timing import Peer, Row, race
from dpcalc.accounting import tradeoff
from dpcalc.accounting.methods import DEFAULT_TOLERANCE
from dpcalc.options.commands import GdpOptions
from dpcalc.options.reading import read_keywords, read_run


def run(rng: random.Random) -> Iterator[Row]:
    questions = questions_to_race(rng, 100)
    peer = Peer(package="gdpnum", module="gdpnum.dpsgd", answer=_gdpnum)
    yield from race("`gdp`", questions, lambda run: dpcalc.gdp(**run).mu, [replace(peer, target=10)])
    yield from race("Mu and regret alone", questions, _mu, [peer])


def _mu(run: Question) -> float:
    return tradeoff.mu(read_run(None, read_keywords(GdpOptions, run)), 1e-10, DEFAULT_TOLERANCE)


def _gdpnum(run: Question) -> float:
    from gdpnum.dpsgd import get_mu_and_regret_for_dpsgd

    return float(get_mu_and_regret_for_dpsgd(run["sigma"], run["q"], run["steps"])[0])
