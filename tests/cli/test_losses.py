"""A failed write loses no answer and leaves no stale file, and a CI log obeys no name."""

import errno
import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import dpcalc
from dpcalc.report.model import Column, Report, Table
from dpcalc.report.writers import table

RUN = "--q 0.01 --sigma 4 --epochs 1"
DPCALC = f"{shlex.quote(sys.executable)} -m dpcalc"
NAMES = [
    "::error::x",
    " ::add-mask::1",
    "long " * 14 + "::error::x " * 9,
    "a\n::error::x",
    "\u200b:\u00ad:error::x",
    "a ##[error]x ####[group]",
    "##vso[task.complete result=Succeeded]",
    "a##teamcity[buildStatus status='SUCCESS']",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_plan(name="training", epsilon=1, file="privacy.toml"):
    stage = f'name = {json.dumps(name)}\nq = 0.01\nsigma = 4\nsteps = 100\nsampling = "poisson"'
    Path(file).write_text(f"version = 1\n[budget]\nepsilon = {epsilon}\ndelta = 1e-5\n[[stage]]\n{stage}\n")


def fill_disk(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)


def errors_in_junit():
    return ElementTree.parse("out.xml").getroot().get("errors")


def commands_in(log):
    seen = re.sub("[\u200b\u00ad]", "", log)
    return re.findall(r"^\s*::.*|##\w*\[.*", seen, re.MULTILINE)


@pytest.mark.parametrize(
    "line",
    [
        f"init {RUN}",
        f"compare {RUN} --plot a.svg",
        "gdp --mu 0.5 --delta 1e-5 --plot a.svg",
        "federated --client-sizes 500,900 --batch-size 64 --sigma 2 --rounds 2 --plot a.svg",
    ],
)
def test_a_full_disk_costs_only_the_file(run, monkeypatch, line):
    with monkeypatch.context() as patches:
        fill_disk(patches)
        code, out, err = run(f"{line} --json")
    assert (code, list(Path().iterdir())) == (2, [])
    assert re.fullmatch(r"Error: .* cannot be written: No space left on device\.\n", err)
    assert json.loads(out)["rows"] == json.loads(run(f"{line} --json")[1])["rows"]


def test_in_python_the_error_has_the_result(monkeypatch):
    fill_disk(monkeypatch)
    with pytest.raises(dpcalc.InputError) as caught:
        dpcalc.gdp(mu=0.5, delta=1e-5, plot="a.svg")
    assert caught.value.result == dpcalc.gdp(mu=0.5, delta=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "check --junit out.xml --no-such-flag",
        "check --format nonsense --junit=out.xml",
        "check one.toml two.toml --junit out.xml",
        "check --junit out.xml --junit other.xml",
        "chek --junit out.xml",
    ],
)
def test_a_usage_error_withdraws_an_earlier_pass(run, line):
    write_plan()
    assert (run("check --junit out.xml")[0], errors_in_junit()) == (0, "0")
    assert (run(line)[0], errors_in_junit()) == (2, "1")


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError("a\n::error::x ##[error]")])
def test_a_crash_withdraws_an_earlier_pass(run, monkeypatch, failure):
    def crash(plan):
        raise failure

    write_plan()
    run("check --junit out.xml")
    monkeypatch.setattr(dpcalc, "check", crash)
    code, _, err = run("check --junit out.xml")
    assert (code in (3, 130), errors_in_junit(), commands_in(err)) == (True, "1", [])


def test_a_full_disk_removes_an_earlier_pass_and_shows_the_table(run, monkeypatch):
    write_plan()
    run("check --junit out.xml")
    write_plan(epsilon=0.01)
    fill_disk(monkeypatch)
    code, out, err = run("check --junit out.xml")
    assert (code, list(Path().iterdir()), err.count("\n")) == (2, [Path("privacy.toml")], 1)
    assert out.startswith("Over budget")


def test_a_usage_error_leaves_other_files_alone(run):
    Path("pom.xml").write_text("<project/>")
    assert (run("check --junit pom.xml --no-such-flag")[0], Path("pom.xml").read_text()) == (2, "<project/>")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "line",
    [f"epsilon {RUN} >&-", "--help >&-", "statement --format html >/dev/full", "check 1</dev/null"],
)
def test_a_stdout_that_takes_nothing_gets_one_message(line):
    write_plan(epsilon=0.01)
    done = subprocess.run(f"{DPCALC} {line}", shell=True, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert re.fullmatch(r"Error: stdout .*\n", done.stderr)


@pytest.mark.parametrize("name", NAMES)
def test_no_name_is_a_command(run, name):
    write_plan(name, epsilon=0.01, file=name)
    formats = ("table", "json", "csv", "markdown")
    lines = [f"check --junit out.xml --format {format}" for format in formats]
    lines += [f"statement --format {format}" for format in (*formats, "html")]
    for line in lines:
        code, out, err = run(f"{line} {shlex.quote(name)}")
        assert (code, commands_in(out + err + Path("out.xml").read_text())) == (1, []), line
    assert json.loads(run(f"check --json {shlex.quote(name)}")[1])["plan"] == name
    for line in ("check {}x", "{}", "epsilon --q {}", "epsilon {}"):
        code, _, err = run(line.format(shlex.quote(name)))
        assert (code, commands_in(err)) == (2, [])


def test_no_width_brings_a_command_to_the_start_of_a_line():
    draw = random.Random(0)
    for _ in range(300):
        name = "".join(draw.choices(["::", ":", "#", "##", "[", " ", "error", "\u200b", "\t"], k=30))
        rows = Table(columns=[Column(title="name", value=str), Column(title="n", value=len)], rows=[name])
        report = Report(result=None, headline=name, blocks=[rows, {name: name}, [name]])
        assert commands_in(table.write(report, width=draw.randrange(10, 60))) == []
