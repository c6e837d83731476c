"""The command line as a user meets it."""

import csv
import io
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import dpcalc
from dpcalc.cli.app import command_names, load

ABADI = "--q 0.01 --sigma 4 --epochs 100"
ONE_RUN_COMMANDS = ["epsilon", "delta", "sigma", "epochs", "batch-size"]
KEYS = {"schema", "epsilon", "epsilon_lower", "epsilon_if_shuffled", "delta", "sigma", "q", "steps", "epochs"}
KEYS |= {"batch_size", "method", "sampling", "adjacency", "notes"}


def process(line, *python_flags, **options):
    words = [sys.executable, *python_flags, "-m", "dpcalc", *shlex.split(line)]
    return subprocess.run(
        words, text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    )


def test_the_answer_shows_its_assumptions_and_rounds_outwards(run):
    code, out, err = run(f"epsilon {ABADI}")
    assert (code, err) == (0, "")
    for text in ("delta = 1e-5", "q = 0.01", "10,000 steps", "poisson", "add-remove", "If shuffled"):
        assert text in out
    lower, upper = map(float, re.search(r"between (\S+) and (\S+)", out).groups())
    result = dpcalc.epsilon(q=0.01, sigma=4, epochs=100)
    assert lower <= result.epsilon_lower <= result.epsilon <= upper
    assert out.startswith(f"epsilon = {upper:.5f} ")
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize("name", ONE_RUN_COMMANDS)
def test_the_examples_in_help_run_in_every_format(run, name):
    for example in load(name).examples:
        line = example.removeprefix("dpcalc ").replace(" --json", "")
        record = json.loads(run(f"{line} --json")[1], parse_constant=pytest.fail)
        assert record.keys() >= KEYS
        [row] = csv.DictReader(io.StringIO(run(f"{line} --format csv")[1]))
        assert float(row["epsilon"]) == record["epsilon"]
        headline = run(line)[1].splitlines()[0]
        assert run(f"{line} --format Markdown")[1].startswith(f"**{headline}**")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sigma", "--batch-size 256 --epochs 60"),
        ("epochs", "--batch-size 256 --sigma 1.1"),
        ("batch-size", "--sigma 1.1 --epochs 60"),
    ],
)
def test_a_solved_value_meets_its_target_as_printed(run, name, options):
    printed = re.search(r"= (\S+)", run(f"{name} --dataset-size 60000 {options} --epsilon 3")[1])[1]
    answer = run(f"epsilon --dataset-size 60000 {options} --{name} {printed}")[1]
    assert 2.98 < float(answer.split()[2]) <= 3


def test_zero_and_infinity(run):
    assert run("epsilon --q 0.001 --sigma 5 --steps 1 --delta 5e-4")[1].startswith("epsilon = 0 at")
    code, out, err = run("epsilon --q 0.01 --sigma 0 --epochs 1 --json")
    assert (code, json.loads(out)["epsilon"]) == (0, "inf")
    assert err.startswith("Warning:")


def test_warnings_go_to_stderr(run):
    _, out, err = run(f"epsilon {ABADI} --delta 0.05")
    assert ("Warning" in out, err.count("Warning")) == (False, 1)


def test_the_gate(run):
    assert run(f"epsilon {ABADI} --max-epsilon 1")[0] == 0
    code, out, err = run(f"epsilon {ABADI} --max-epsilon 0.9 --json")
    assert (code, json.loads(out)["passed"]) == (1, False)
    assert err.startswith("Over budget")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("epsilon", 2, "--q, or --dataset-size with --batch-size"),
        (f"epsilon {ABADI} --delta nan", 2, "--delta must be a finite number"),
        (f"epsilon {ABADI} --delta -1e-5", 2, "not -1e-5"),
        (f"epsilon {ABADI} --delta ''", 2, "--delta must be a number"),
        (f"epsilon {ABADI} --max-epsilon ''", 2, "--max-epsilon must be a number"),
        (f"epsilon {ABADI} --delta 0,001", 2, "comma"),
        (f"epsilon {ABADI} --delta", 2, "expected one argument"),
        (f"epsilon {ABADI} --noise-multiplier 5", 2, "Give it once"),
        (f"epsilon {ABADI} --detla 1e-5", 2, "--delta"),
        (f"epsilon {ABADI} extra", 2, "extra"),
        (f"epsilon {ABADI} --format xml", 2, "--format must be table, json, csv or markdown"),
        (f"epsilon {ABADI} --format csv --json", 2, "contradicts"),
        (f"epsilon {ABADI} --sampling '[red]\x1b[2J'", 2, r"[red]\x1b[2J"),
        ("epsilom", 2, "Did you mean epsilon?"),
        ("epochs --q 1 --sigma 1 --epsilon 0.1", 3, "--epsilon 0.1 is out of reach"),
    ],
)
def test_a_failure_is_one_line(run, line, code, message):
    outcome, out, err = run(line)
    assert (outcome, out, err.count("\n")) == (code, "", 1)
    assert message in err


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 3), (OSError, 3)])
def test_no_accident_reads_as_a_verdict_on_the_budget(run, monkeypatch, error, code):
    def fail(**options):
        raise error

    monkeypatch.setattr(dpcalc, "epsilon", fail)
    assert run(f"epsilon {ABADI} --max-epsilon 1")[0] == code


@pytest.mark.parametrize("name", command_names())
def test_help(run, name):
    assert name in run("--help")[1]
    code, out, _ = run(f"{name} --help")
    assert (code, f"dpcalc {name}" in out.split("Examples:")[1]) == (0, True)


def test_version_and_no_arguments(run):
    assert run("--version") == (0, f"dpcalc {dpcalc.__version__}\n", "")
    assert run("") == run("--help")


@pytest.mark.parametrize(("typed", "offer"), [("batch", "batch-size"), ("epsilon --sampling sh", "shuffle")])
def test_completion(typed, offer):
    variables = {"_DPCALC_COMPLETE": "complete_bash", "COMP_WORDS": f"dpcalc {typed}"}
    variables["COMP_CWORD"] = str(len(typed.split()))
    assert process("", env=os.environ | variables).stdout.split() == [offer]


def test_the_main_command_imports_nothing_heavy():
    done = process(f"epsilon {ABADI}", "-X", "importtime")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "numpy" in imported) == (0, True)
    assert not imported & {"scipy", "rich", "pydantic", "torch", "matplotlib", "dp_accounting", "yaml"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = process(f"epsilon {ABADI}", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize(("no_color", "styled"), [("", True), ("1", False)])
def test_no_color(run, monkeypatch, no_color, styled):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b[" in run(f"epsilon {ABADI}")[1]) == styled


@pytest.mark.parametrize("command", ONE_RUN_COMMANDS)
def test_a_command_says_why_it_does_not_take_its_own_unknown(run, command):
    code, out, err = run(f"{command} --{command} 1")
    assert (code, out) == (2, "")
    assert f"--{command} is what this command finds" in err
    assert ("--max-" in err) == (command == "epsilon")


def test_flags_can_be_spelt_as_in_python(run):
    line = "epsilon --dataset-size=60_000 --batch-size 256 --noise-multiplier 1.1 --epochs 1"
    assert run(re.sub(r"(?<=\w)-", "_", line)) == (0, *run(line)[1:])
