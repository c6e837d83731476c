import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import tomllib
from functools import partial

import psutil
import pytest

from dpcalc.cli.app import main

QUICK = ["calibrate", "--sigmas", "1,4", "--epochs", "2", "--model", "logistic", "--device", "cpu"]
QUICK += ["--lr", "0.4"]
KEYS = "mechanism sigma q steps epsilon train_accuracy val_accuracy test_accuracy test_loss "
KEYS += "snr_db snr_curve_db pos poa attack_auc"


@pytest.fixture
def output(capsys):
    def run(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    return run


def test_json_and_csv_have_the_documented_keys(output):
    result = json.loads(output(*QUICK, "--select", "max-snr", "--json"))
    assert {"sigma", "mechanism", "rule"} <= result["recommended"].keys()
    assert all(set(KEYS.split()) <= row.keys() for row in result["rows"])
    lines = list(csv.DictReader(output(*QUICK, "--format", "csv").splitlines()))
    assert [float(line["test_loss"]) for line in lines] == [row["test_loss"] for row in result["rows"]]


def test_the_printed_command_gives_the_recommended_epsilon(output):
    words = [*QUICK, "--epsilon", "2", "--target-epochs", "30", "--seeds", "2"]
    table, result = output(*words), json.loads(output(*words, "--json"))
    assert table.startswith(f"Recommended: sigma {result['recommended']['sigma']:g}")
    assert f"  {result['command']}\n" in table
    assert "±" in table
    accounted = json.loads(output(*result["command"].split()[1:], "--json"))
    assert accounted["epsilon"] == result["recommended"]["epsilon"] <= 2


def test_with_a_pca_the_printed_plan_has_both_stages(output):
    result = json.loads(output(*QUICK, "--pca", "10", "--pca-sigma", "5", "--epsilon", "2", "--json"))
    run = {"dataset_size": 1257, "batch_size": 64, "sigma": result["recommended"]["sigma"], "steps": 40}
    assert result["command"] == "dpcalc check privacy.toml"
    assert tomllib.loads(result["plan"]) == {
        "version": 1,
        "budget": {"epsilon": 2, "delta": 1e-5},
        "stage": [
            {"name": "pca", "mechanism": "gaussian", "sigma": 5},
            {"name": "training", "sampling": "poisson", **run},
        ],
    }


@pytest.mark.parametrize("job", [["--pca", "10"], ["--mechanism", "dp-ftrl"]])
def test_the_printed_command_checks_the_plan_that_was_written(output, tmp_path, monkeypatch, job):
    monkeypatch.chdir(tmp_path)
    output("init", "--q", "0.01", "--steps", "10", "--epsilon", "0.5")  # Another job, in privacy.toml.
    words = [*QUICK, *job, "--epsilon", "2", "--write-plan", "my job.toml", "--force"]
    result = json.loads(output(*words, "--json"))
    checked = json.loads(output(*shlex.split(result["command"])[1:], "--json"))
    assert checked["epsilon"] == pytest.approx(result["recommended"]["epsilon"], rel=1e-3)
    assert "privacy.toml" not in output(*words)


def test_the_table_says_when_nothing_qualifies(output):
    table = output(*QUICK[:-1], "1e30")
    assert table.startswith("No sigma is recommended")
    assert table.count(" diverged ") >= 3


@pytest.mark.parametrize("format", ["table", "markdown"])
def test_the_reason_for_no_recommendation_names_flags(output, format):
    text = output(*QUICK[:2], "40", *QUICK[3:], "--format", format)
    assert "--max-drop" in text
    assert "max_drop" not in text


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_help_imports_nothing_heavy():
    run = python(
        "import sys; from dpcalc.cli.app import main; main(['--help']); main(['calibrate', '--help']);"
        "sys.exit(' '.join({'torch', 'numpy'} & sys.modules.keys()) or 0)"
    )
    assert (run.returncode, run.stderr) == (0, "")


def test_without_the_extra_it_says_how_to_install():
    run = python(
        "import sys; sys.modules['torch'] = None;"
        "from dpcalc.cli.app import main; sys.exit(main(['calibrate']))"
    )
    assert run.returncode == 3
    assert 'pip install ".[train]"' in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_stopped_sweep_leaves_no_process_and_resumes(how, output, tmp_path):
    # A CPU trains this model one trial at a time, so there is a middle at which to stop.
    words = ["calibrate", "--sigmas", "1,2,3,4,5,6,7,8", "--epochs", "5", "--model", "cnn-small"]
    words += [*QUICK[7:], "--json"]
    command = [sys.executable, "-m", "dpcalc", *words, "--jobs", "2", "--out", str(tmp_path)]
    # A shell's background job would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    ) as process:
        next(line for line in process.stderr if line.startswith("Trials: 1/"))
        children = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if how == "SIGINT" else os.kill)(process.pid, getattr(signal, how))
        rest = process.stderr.read()  # It ends once every child has let go of the pipe.
    if how == "SIGINT":
        assert (process.returncode, rest.splitlines()[-1]) == (130, "Interrupted.")
        assert "Traceback" not in rest
    assert len(children) >= 2
    assert 1 <= len(list((tmp_path / "trials").glob("*.json"))) < 9
    assert output(*words, "--out", str(tmp_path)) == output(*words)
