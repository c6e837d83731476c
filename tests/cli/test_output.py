"""What reaches a terminal, and what survives a stream that is gone."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dpcalc.cli.app import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and shells")
SWEEP = "calibrate --model logistic --limit 200 --sigmas 1 --lr 0.4 --select max-snr --jobs 1"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(line, *terminals):
        monkeypatch.setenv("COLUMNS", "80")
        for name in terminals:
            monkeypatch.setattr(getattr(sys, name), "isatty", lambda: True)
        return main(shlex.split(line)), *capsys.readouterr()

    return run


@posix
@pytest.mark.parametrize("closed", ["by its reader", "from the start"])
def test_a_sweep_outlives_its_stderr(closed):
    reader, writer = os.pipe()
    os.close(reader)
    line = f"{shlex.quote(sys.executable)} -m dpcalc {SWEEP} --epochs 1 --json"
    line += " 2>&-" * (closed == "from the start")
    done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=writer, check=False)
    os.close(writer)
    assert (done.returncode, len(json.loads(done.stdout)["rows"])) == (0, 2)


@pytest.mark.parametrize(
    ("format", "terminals", "repeated"),
    [
        ("table", ("stdout", "stderr"), False),
        ("table", ("stderr",), True),
        ("table", ("stdout",), True),
        ("json", ("stdout", "stderr"), True),
    ],
)
def test_a_failed_check_says_so_once_in_each_place(run, tmp_path, format, terminals, repeated):
    plan = tmp_path / "privacy.toml"
    plan.write_text('[budget]\nepsilon = 1\ndelta = 1e-5\n[[stage]]\nmechanism = "gaussian"\nsigma = 1\n')
    code, out, err = run(f"check '{plan}' --format {format}", *terminals)
    assert (code, out.count("Over budget"), err.count("Over budget")) == (1, format == "table", repeated)


@posix
def test_the_real_jobs_command_can_be_pasted_from_80_columns(run, any_score_will_do):
    line = f"{SWEEP} --federated --rounds 2"
    command = json.loads(run(f"{line} --json")[1])["command"]
    assert f"\n\n    {command}\n" in run(f"{line} --format markdown")[1]
    shown = run(line, "stdout")[1].partition("To account the real job")[2].partition("\n\n")[0]
    pasted = shown.splitlines()[2:]
    assert max(map(len, pasted)) <= 80 < len(command)
    echoed = subprocess.run(["sh", "-c", "echo" + "\n".join(pasted)], capture_output=True, check=True)
    assert echoed.stdout.decode() == f"{command}\n"


def test_an_advantage_is_a_percentage_within_its_target(run):
    out = run("epochs --q 0.01 --sigma 2 --advantage 12.3456%")[1]
    assert "meets advantage 12.3456%" in out
    assert 12.3 < float(out.partition("at most ")[2].partition("%")[0]) <= 12.3456


@pytest.mark.parametrize(
    "words", [["statement"], ["statement", "--format=markdown"], ["check", "--format=markdown"]]
)
@pytest.mark.parametrize("before", ["", "The last line", "The last line\n"])
def test_a_report_added_to_a_file_is_a_paragraph_of_its_own(words, before, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stage = 'sampling = "poisson"\nq = 1\nsteps = 1\nsigma = 5'
    Path("privacy.toml").write_text(f"version = 1\n[budget]\nepsilon = 2\ndelta = 1e-5\n[[stage]]\n{stage}")
    Path("card.md").write_text(before)
    with Path("card.md").open("a") as card, contextlib.redirect_stdout(card):
        assert main(words) == 0
    first, *_ = Path("card.md").read_text().split("\n\n")
    assert first == "The last line" if before else first.strip()
