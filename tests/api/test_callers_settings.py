"""The caller's settings, and its other threads, change no answer of any accounting function."""

import decimal
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import scipy.special
from dp_accounting import dp_event as events

import dpcalc
from dpcalc import rounding
from dpcalc.report import statement

RUN = {"q": 0.01, "sigma": 0.8, "steps": 200}
SIZES = {"dataset_size": 5000, "sigma": 1, "epochs": 2}
CLIENTS = {"client_sizes": [500, 510, 520, 530, 540, 5000], "batch_size": 64, "rounds": 3}
RELEASES = [
    {"mechanism": "laplace", "scale": 0.001},
    {"mechanism": "epsilon-delta", "epsilon": 800, "delta": 1e-30},
    {"mechanism": "zcdp", "rho": 1e-12},
]
BEST = events.RepeatAndSelectDpEvent(events.PoissonSampledDpEvent(0.01, events.GaussianDpEvent(1)), 9, np.inf)


def plan(folder):
    path = folder / "privacy.toml"
    dpcalc.init(path, force=True, sampling="poisson", **RUN)
    return path


def live(folder):
    accountant = dpcalc.Accountant()
    accountant.step(**RUN)
    accountant.record(**RELEASES[2])
    accountant.save(folder / "state.json")
    loaded = dpcalc.Accountant.load(folder / "state.json")
    return loaded.epsilon(), loaded.steps_left(epsilon=3, q=0.01, sigma=1), repr(loaded)


def drawn(function, **options):
    return lambda folder: (function(plot=folder / "a.svg", **options), (folder / "a.svg").read_bytes())


def refusal(folder):
    with pytest.raises(dpcalc.InputError) as caught:
        dpcalc.epsilon(**RUN, delta=1.23456789e300)
    return str(caught.value)


QUESTIONS = {
    "explore": drawn(dpcalc.explore, dataset_size=5000, epochs=2, batch_size="50:800:x4", epsilon="1:2:0.5"),
    "epsilon": lambda _: [
        dpcalc.epsilon(**RUN),
        dpcalc.epsilon(**RUN, group_size=20, delta=1e-30),
        dpcalc.epsilon(**RUN, sampling="fixed"),
        dpcalc.epsilon(**SIZES, batch_size=50, sampling="truncated", max_batch_size=4000),
        dpcalc.epsilon(**SIZES, batch_size=50, sampling="shuffle"),
        dpcalc.epsilon([RUN, *RELEASES]),
        dpcalc.epsilon([RUN, *RELEASES], method="rdp"),
        dpcalc.epsilon(BEST),
        dpcalc.epsilon(events.MixtureOfGaussiansDpEvent(0.05, [0, 1, 9], [0.9, 0.1, 1e-300])),
    ],
    "delta": lambda _: [
        dpcalc.delta(**RUN, epsilon=epsilon, method=method)
        for epsilon in (0, 1000)
        for method in ("pld", "rdp", "moments", "strong", "strong-optimal")
    ],
    "sigma": lambda _: [
        dpcalc.sigma(q=0.01, steps=100, **target)
        for target in ({"epsilon": 1}, {"mu": 1}, {"advantage": 0.1})
    ],
    "epochs": lambda _: dpcalc.epochs(q=0.01, sigma=1, epsilon=1, method="rdp"),
    "batch_size": lambda _: dpcalc.batch_size(**SIZES, epsilon=2),
    "compare": drawn(dpcalc.compare, **RUN, epsilon=30),
    "gdp": drawn(dpcalc.gdp, q=0.5, sigma=0.3, steps=300),
    "conversion": lambda _: dpcalc.gdp(mu=[100, 1e-9], delta=1e-30),
    "federated": drawn(dpcalc.federated, **CLIENTS, epsilon=2),
    "init": lambda folder: plan(folder).read_text(),
    "check": lambda folder: dpcalc.check(plan(folder)).rows,
    "assert_budget": lambda folder: dpcalc.assert_budget(plan(folder)).rows,
    "statement": lambda folder: statement.write(dpcalc.statement(plan(folder))).split("Advantage")[-1],
    "ftrl": lambda _: dpcalc.ftrl(dataset_size=500, batch_size=50, steps=40, epsilon=4).rows,
    "Accountant": live,
    "refusal": refusal,
    "rounding": lambda _: [
        rounding.up(1.23456789e-30),
        rounding.percent_up(0.12345),
        rounding.down(1e300 / 3),
    ],
}


def ask(name, folder):
    folder.mkdir(exist_ok=True)
    return QUESTIONS[name](folder)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    return {name: (folder / name, ask(name, folder / name)) for name in QUESTIONS}


def test_every_accounting_function_is_asked():
    functions = {name for name in dpcalc.__all__ if name.islower() or name == "Accountant"}
    assert functions - QUESTIONS.keys() == {"calibrate", "audit", "draft", "trials"}


@pytest.mark.parametrize("name", QUESTIONS)
def test_strict_settings_change_nothing_and_stay(name, usual, monkeypatch):
    folder, expected = usual[name]
    cramped = {"prec": 2, "rounding": decimal.ROUND_DOWN, "Emin": -2, "Emax": 2, "clamp": 1, "capitals": 0}
    cramped["traps"] = dict.fromkeys(decimal.DefaultContext.traps, True)
    with ExitStack() as settings:
        settings.enter_context(decimal.localcontext(**cramped))
        for setting, value in cramped.items():
            monkeypatch.setattr(
                decimal.DefaultContext, setting, value.copy() if setting == "traps" else value
            )
        settings.enter_context(np.errstate(all="raise"))
        settings.enter_context(scipy.special.errstate(all="raise"))
        settings.enter_context(warnings.catch_warnings(action="error"))
        assert ask(name, folder) == expected
        assert {*np.geterr().values(), *scipy.special.geterr().values()} == {"raise"}


def test_threads_get_the_serial_answers_and_leave_the_settings(usual):
    before = list(warnings.filters), dict(mpl.rcParams.copy())
    names = sorted(QUESTIONS, key=lambda name: name not in ("compare", "gdp", "federated"))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda name: ask(name, usual[name][0]), names))
    assert answers == [usual[name][1] for name in names]
    assert (list(warnings.filters), dict(mpl.rcParams.copy())) == before


FIRST_USE = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import dpcalc

def ask(name):
    np.seterr(all="raise")
    run = {"q": 0.01, "sigma": 1, "steps": 10}
    if name == "peer":
        return dpcalc.epsilon(**run, method="prv-accountant")
    return getattr(dpcalc, name)(**run, **({"plot": "a.png"} if name in ("gdp", "compare") else {}))

list(ThreadPoolExecutor(5).map(ask, ["epsilon", "gdp", "compare", "init", "peer"]))
"""


def test_the_first_imports_bear_strict_settings_and_threads(tmp_path):
    settings = {"PYTHONWARNINGS": "error", "PYTHONPATH": str(Path(dpcalc.__file__).parents[1])}
    command = [sys.executable, "-c", FIRST_USE]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, check=False)
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.parametrize("line", ["epsilon --q 0.01 --sigma 4 --epochs 1", "--help", "epsilon --help"])
def test_the_command_line_bears_warnings_as_errors(line):
    command = [sys.executable, "-W", "error", "-m", "dpcalc", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
