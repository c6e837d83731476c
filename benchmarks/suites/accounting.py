"""Everyday runs are drawn log-uniformly: q from 1e-4 to 0.3, sigma from 0.5 to 10, 1 to 300 epochs, and delta
from 1e-10 to 1e-5. Each is asked once, so no cache helps, and dpcalc computes both bounds. Imports count only
in the whole process. opake needs Python 3.13, `opake-accounting` and `pip install --no-deps opake-dpsgd`.
"""

import random
from collections.abc import Iterator
from typing import Any

import dpcalc
from benchmarks.questions import Question, questions_to_race
from benchmarks.timing import Peer, Row, race, run_script


def run(rng: random.Random) -> Iterator[Row]:
    google = Peer(
        package="dp-accounting",
        module="dp_accounting",
        setting="PLD",
        answer=_google_epsilon,
        target=40,
        never_faster=True,
    )
    opake = Peer(package="opake-accounting", module="opake.api.accounting.dpsgd", answer=_opake, target=8)
    prv = Peer(
        package="prv-accountant",
        module="prv_accountant",
        setting="`eps_error=0.01`",
        answer=_prv_epsilon,
        target=30,
        limit=4,
    )
    # The ratio differs widely between runs, so a close race needs many of them.
    for peer, count in ((google, 200), (opake, 100), (prv, 30)):
        yield from race("`epsilon`", questions_to_race(rng, count), _epsilon, [peer])
    google_solver = Peer(
        package="dp-accounting",
        module="dp_accounting",
        answer=_google_sigma,
        target=100,
        limit=20,
    )
    yield from race(
        "`sigma`",
        [_solve(run) for run in questions_to_race(rng, 50)],
        lambda solve: dpcalc.sigma(**solve).sigma,
        [google_solver],
    )
    prv_process = Peer(
        package="prv-accountant",
        module="prv_accountant",
        answer=lambda run: _process("compute-dp-epsilon -p {q} -s {sigma} -i {steps} -d {delta}", run),
        target=4,
    )
    yield from race(
        "Whole process",
        questions_to_race(rng, 8),
        lambda run: _process("dpcalc epsilon --q {q} --sigma {sigma} --steps {steps} --delta {delta}", run),
        [prv_process],
    )


def _epsilon(run: Question) -> float:
    return dpcalc.epsilon(**run).epsilon


def _solve(run: Question) -> dict[str, Any]:
    return {"epsilon": _epsilon(run), "q": run["q"], "steps": run["steps"], "delta": run["delta"]}


def _google_event(q: float, sigma: float, steps: int) -> Any:
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent

    return SelfComposedDpEvent(PoissonSampledDpEvent(q, GaussianDpEvent(sigma)), steps)


def _google_epsilon(run: Question) -> float:
    from dp_accounting.pld import PLDAccountant

    event = _google_event(run["q"], run["sigma"], run["steps"])
    return float(PLDAccountant().compose(event).get_epsilon(run["delta"]))


def _google_sigma(solve: dict[str, Any]) -> float:
    from dp_accounting import calibrate_dp_mechanism, pld

    def event(sigma: float) -> Any:
        return _google_event(solve["q"], sigma, solve["steps"])

    return float(calibrate_dp_mechanism(pld.PLDAccountant, event, solve["epsilon"], solve["delta"]))


def _opake(run: Question) -> float:
    from opake.api.accounting.dpsgd import gaussian, poisson

    return float((poisson(gaussian(run["sigma"]), run["q"]) * run["steps"]).epsilon_at(run["delta"]))


def _prv_epsilon(run: Question) -> float:
    from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant

    step = PoissonSubsampledGaussianMechanism(run["q"], run["sigma"])
    accountant = PRVAccountant([step], 0.01, run["delta"] / 1000, [run["steps"]])
    return float(accountant.compute_epsilon(run["delta"], [run["steps"]])[2])


def _process(command: str, run: Question) -> None:
    run_script(*command.format(**run).split())
