"""The Ray engine, through the command line. Ray runs only inside a namespace that has only loopback."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dpcalc.cli.app import main

pytest.importorskip("dpcalc.training.federated")
from dpcalc.training.federated import guards

SWEEP = ["calibrate", "--lr", "0.4", "--json", "--sigmas", "1,3", "--limit", "400"]
FEDERATED = [*SWEEP, "--federated", "--rounds", "3"]
# In a Ray worker it notes the node, and kills that worker at each call for which `dies` holds.
MODEL = """
import os, pathlib, sys
from torch import nn
FOLDER = pathlib.Path({folder!r})
calls = [0]

class Net(nn.Linear):
    def forward(self, x):
        if sys.argv[0].endswith("default_worker.py"):
            calls[0] += 1
            (FOLDER / f"node-{{os.getppid()}}").touch()
            if {dies}:
                (FOLDER / "died").touch()
                os.kill(os.getpid(), 9)
        return super().forward(x.flatten(1))

def make():
    return Net(64, 10)
"""
# In a worker of dpcalc's own Ray, it notes how that Ray answers and where its token can be read.
TOKEN_MODEL = """
import json, os, pathlib, sys
from torch import nn

def answer(token):
    import grpc, ray
    channel = grpc.insecure_channel(ray.get_runtime_context().gcs_address, [("grpc.enable_http_proxy", 0)])
    call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
    try:
        call(b"", timeout=30, metadata=[("authorization", f"Bearer {{token}}")] if token else [])
    except grpc.RpcError as error:
        return error.code().name
    return "OK"

def facts():
    import psutil
    path = pathlib.Path(os.environ["RAY_AUTH_TOKEN_PATH"])
    token = path.read_text()
    driver = psutil.Process().parent().parent()
    texts = [f"{{each.cmdline()}} {{each.environ()}}" for each in (driver, *driver.children(recursive=True))]
    texts += [file.read_text(errors="replace") for file in path.parent.rglob("*") if file.is_file()]
    return {{
        "answers": [answer(each) for each in (None, "a-clusters-token", token)],
        "modes": [each.stat().st_mode & 0o777 for each in (path, path.parent)],
        "copies": sum(token in text for text in texts),
    }}

class Net(nn.Linear):
    def forward(self, x):
        noted = pathlib.Path({noted!r})
        if sys.argv[0].endswith("default_worker.py") and not noted.exists():
            noted.write_text(json.dumps(facts()))
        return super().forward(x.flatten(1))

def make():
    return Net(64, 10)
"""


@pytest.fixture
def observed(tmp_path, monkeypatch):
    """Runs commands, and holds each to the guards: loopback only, and nothing left anywhere."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    namespace = importlib.import_module("benchmarks.namespace")
    if namespace.loopback_only() is None:
        pytest.skip(namespace.NO_NAMESPACE)
    home = tmp_path / "home"
    home.mkdir()

    def run(*commands, **how):
        job = json.dumps({"commands": commands, "folder": str(tmp_path), **how})
        words = [*namespace.loopback_only(), sys.executable, Path(__file__).with_name("observer.py"), job]
        # matplotlib keeps a list of fonts in the home folder, as it does for any program.
        variables = {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path / "fonts")}
        before = set(home.rglob("*"))
        done = subprocess.run(words, env=os.environ | variables, cwd=home, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        runs = json.loads(done.stdout)
        for each in runs:
            assert set(each["addresses"]) <= {"127.0.0.1", "::1"}
            assert each["undelivered"] == 0
            assert "cluster_in" in how or each["left"] == []
            assert "Traceback" not in each["stderr"]
        assert set(home.rglob("*")) == before
        return runs

    return run


@pytest.fixture
def local(capsys):
    def run(*words):
        assert main([*words, "--jobs", "1"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def model(folder, dies):
    name = f"net_{folder.name}"
    (folder / f"{name}.py").write_text(MODEL.format(folder=str(folder), dies=dies))
    return ["--model", f"{folder / name}.py:make"]


def test_both_engines_give_one_table_and_stay_on_loopback(observed, local):
    words = [*FEDERATED, "--per-client", "--partition", "dirichlet:1", "--fraction", "0.7", "--pca", "8"]
    in_process, on_ray = observed(words, [*words, "--engine", "ray"])
    assert (on_ray["code"], in_process["code"]) == (0, 0), on_ray["stderr"]
    assert json.loads(on_ray["stdout"]) == json.loads(in_process["stdout"]) == local(*words)
    assert in_process["addresses"] == []
    assert "127.0.0.1" in on_ray["addresses"]


def test_one_simulation_serves_every_round_of_a_search(observed, local):
    words = ["calibrate", "--json", "--sigmas", "1", "--limit", "200", "--federated", "--rounds", "1"]
    (on_ray,) = observed([*words, "--engine", "ray", "--jobs", "1"])
    assert on_ray["code"] == 0, on_ray["stderr"]
    assert json.loads(on_ray["stdout"]) == local(*words)


def test_a_cluster_of_two_nodes_shares_the_work_and_retries_a_killed_task(
    observed, local, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    (tmp_path / "home/.ray").mkdir()
    (tmp_path / "home/.ray/auth_token").write_text("the-clusters-own")
    net = model(tmp_path, 'not (FOLDER / "died").exists()')
    commands = [*SWEEP, *net, "--epochs", "2", "--seeds", "2"], [*FEDERATED, *net, "--level", "client"]
    with guards.scratch_folder() as scratch:
        runs = observed(*commands, cluster_in=scratch)
    for words, run in zip(commands, runs, strict=True):
        assert run["code"] == 0, run["stderr"]
        assert json.loads(run["stdout"]) == local(*words)
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert (tmp_path / "died").exists()


def test_ray_answers_only_to_a_new_token_that_is_in_one_private_file(observed, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a-clusters-token")
    noted, net = tmp_path / "noted.json", tmp_path / "net.v2.py"
    net.write_text(TOKEN_MODEL.format(noted=str(noted)))
    (run,) = observed([*SWEEP, "--epochs", "1", "--model", f"{net}:make", "--engine", "ray", "--jobs", "1"])
    assert run["code"] == 0, run["stderr"]
    assert json.loads(noted.read_text()) == {
        "answers": ["UNAUTHENTICATED", "UNAUTHENTICATED", "OK"],
        "modes": [0o600, 0o700],
        "copies": 1,
    }


def test_a_killed_client_exits_3_and_the_study_resumes(observed, local, tmp_path):
    net = model(tmp_path, 'len(list(FOLDER.glob("study/trials/*.json"))) >= 2')
    words, out = [*FEDERATED, *net], ["--out", str(tmp_path / "study")]
    (run,) = observed([*words, *out, "--engine", "ray", "--jobs", "1"])
    assert (run["code"], run["stdout"]) == (3, "")
    assert "dp-sgd at sigma 1, seed 0, failed at client " in run["stderr"]
    assert "its worker died" in run["stderr"]
    assert len(list(tmp_path.glob("study/trials/*.json"))) == 2
    assert local(*words, *out) == local(*words)


@pytest.mark.parametrize(("stop", "code"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_no_process_outlives_an_interrupted_sweep(observed, stop, code):
    (run,) = observed([*FEDERATED, "--seeds", "2", "--engine", "ray", "--jobs", "1"], stop=stop)
    assert run["code"] == code


def test_an_address_where_nothing_listens_exits_3_at_once(observed):
    (run,) = observed([*SWEEP, "--ray-address", "127.0.0.1:6379"])
    assert run["code"] == 3
    assert "Nothing answers at --ray-address 127.0.0.1:6379" in run["stderr"]
