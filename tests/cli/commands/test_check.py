"""check, init and statement as a pipeline meets them, and the files that put them into one."""

import csv
import io
import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

ROOT = Path(__file__).parents[3]
HOSTILE = "=SUM(1)|<script>[bold]*x*&\x1b[31m\n::error::${x}\uffff"


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/ci", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def edit(name, old, new):
    text = Path(name).read_text(encoding="utf-8")
    assert old in text
    Path(name).write_text(text.replace(old, new), encoding="utf-8")


def outcome():
    suite = ElementTree.parse("out.xml").find("testsuite")
    return suite.get("failures"), suite.get("errors"), [child.tag for child in suite.find("testcase")]


def test_a_change_to_the_config_alone_fails_the_gate(run):
    code, out, err = run("check --json --junit out.xml")
    answer = json.loads(out)
    assert (code, err, answer["schema"], answer["passed"], answer["delta"]) == (0, "", 1, True, 1e-5)
    assert [(row["name"], round(row["epsilon"], 2)) for row in answer["rows"]] == [
        ("pca", 0.5),
        ("training", 2.38),
    ]
    assert outcome() == ("0", "0", ["system-out"])

    edit("train.yaml", "accumulation: 4", "accumulation: 16")
    code, out, err = run("check --junit out.xml")
    assert (code, outcome()) == (1, ("1", "0", ["failure"]))
    assert out.startswith("Over budget")
    assert "(dp.noise_multiplier in train.yaml)" in err
    assert run("statement")[0] == 1

    Path("train.yaml").unlink()
    code, out, err = run("check --junit out.xml")
    assert (code, out, outcome()) == (2, "", ("0", "1", ["error"]))
    assert err.startswith("Error: privacy.toml: Stage 'training': `dataset_size`: train.yaml does not exist.")


def test_junit_without_its_value_does_not_replace_the_plan(run):
    assert run("check --junit privacy.toml")[0] == 2
    assert run("check")[0] == 0


def test_names_stay_text_in_every_format(run):
    for old in ('"training"', '"Digit classifier"'):
        edit("privacy.toml", old, json.dumps(HOSTILE))
    edit("privacy.toml", "epsilon = 3", "epsilon = 2")
    for command in ("check", "statement"):
        assert json.loads(run(f"{command} --json")[1])["rows"][1]["name"] == HOSTILE
        assert list(csv.DictReader(io.StringIO(run(f"{command} --format csv")[1])))[1]["name"].startswith(
            "'="
        )
        text = "".join(run(command)[1:])
        assert "<script>[bold]" in text
        assert not any(active in text for active in ("\x1b", "\n::error"))
        markdown = run(f"{command} --format markdown")[1]
        assert r"| =SUM(1)\|&lt;script&gt;\[bold\]\*x\*&amp;" in markdown
        assert "<script>" not in markdown
    page = run("statement --format html")[1]
    assert page.isascii()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    run("check --junit out.xml")
    assert "<script>[bold]" in ElementTree.parse("out.xml").find(".//failure").text


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_the_statement_has_what_a_reviewer_needs(run, format):
    code, out, _ = run(f"statement --format {format}")
    said = " ".join(out.split())
    needed = ["one image with its label", "add-remove", "poisson", "pca", "dpcalc 0.", "wrongly flag"]
    assert code == 0
    assert [
        each for each in (*needed, "tuning: not counted", "What is not covered") if each not in said
    ] == []


@pytest.mark.parametrize(
    "stage",
    [
        *(
            f'flower = "flower-{method}.json"'
            for method in ("poisson", "without-replacement", "no-amplification")
        ),
        'mechanism = "federated"\nlevel = "client"\nclient_sizes = [1, 2]\nsigma = 9\nrounds = 2',
        'sampling = "truncated"\ndataset_size = 9\nbatch_size = 2\nmax_batch_size = 5\nsigma = 9\nsteps = 2',
        'sampling = "fixed"\nq = 0.1\nsigma = 0\nsteps = 2',
        'sampling = "shuffle"\nopacus = "opacus.json"\nepochs = 3',
        'accountant = "accountant.json"',
        'mechanism = "epsilon-delta"\nepsilon = 1\ndelta = 1e-6',
    ],
)
def test_every_kind_of_stage_has_a_statement(run, stage):
    shutil.copytree(ROOT / "tests/plans/samples", ".", dirs_exist_ok=True)
    Path("privacy.toml").write_text(f"[budget]\nepsilon = 19\ndelta = 1e-5\n[[stage]]\n{stage}")
    code, out, _ = run("statement")
    assert (code, "no privacy guarantee" in out) == ((1, True) if "sigma = 0" in stage else (0, False))
    assert ("for one client" in out) == ("flower" in stage or "client" in stage)


def test_init_asks_before_it_replaces_a_plan(run):
    line = "init --q 0.01 --sigma 4 --epochs 100 --epsilon 1"
    assert run(line) == (
        2,
        "",
        "Error: privacy.toml exists. Name another file, or give --force to replace it.\n",
    )
    assert run(f"{line} --force")[::2] == (0, "Wrote privacy.toml\n")
    assert run("check")[1].startswith("Inside the budget: epsilon = 0.94")
    assert json.loads(run("init --schema")[1])["title"] == "dpcalc plan"


def test_the_hook_runs_whichever_file_changed(run):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    [used] = yaml.safe_load(Path("pre-commit-config.yaml").read_text())["repos"][0]["hooks"]
    assert (hook["id"], hook["always_run"], hook["pass_filenames"]) == (used["id"], True, False)
    assert run(hook["entry"].removeprefix("dpcalc "))[0] == 0


def test_the_gitlab_job_runs_as_written(run):
    script = yaml.safe_load(Path("gitlab-ci.yml").read_text())["privacy-budget"]["script"]
    assert [run(line.removeprefix("dpcalc ").partition(">")[0])[0] for line in script[1:]] == [0, 0]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_action_fails_with_the_gate_and_fills_the_summary():
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

    def step(**inputs):
        env = os.environ | {"PATH": path, "RUNNER_TEMP": ".", "GITHUB_STEP_SUMMARY": "summary.md"} | inputs
        return subprocess.run(["bash", "-ec", script], env=env, capture_output=True).returncode

    assert step(PLAN="", JUNIT="") == 0
    Path("privacy.toml").rename("my plan.toml")
    edit("train.yaml", "1.1", "0.8")
    assert step(PLAN="my plan.toml", JUNIT="my report.xml") == 1
    assert "**Over budget" in Path("summary.md").read_text()
    assert Path("my report.xml").exists()
