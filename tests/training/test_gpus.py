"""How a sweep is spread over GPUs, as far as that shows without one."""

import pickle
import sys
from dataclasses import replace
from unittest.mock import MagicMock

import pytest
import torch

from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial
from dpcalc.errors import InputError
from dpcalc.training.data import load
from dpcalc.training.task import prepare

TRIAL = Trial(steps=1, batch_size=8, lr=1)
GPU = torch.device("cuda", 0)


@pytest.fixture(scope="module")
def data():
    return load((torch.randn(100, 4), torch.arange(100) % 2))


def test_a_worker_is_not_sent_the_first_gpus_copy_of_the_data(data):
    task = replace(prepare(data, Settings(device="cpu"))[0], device=torch.device("meta"))
    before = pickle.dumps(task)
    assert task.splits(TRIAL)[0].x.is_meta
    assert len(pickle.dumps(task)) == len(before)


def test_a_clusters_gpus_are_used_from_a_node_that_has_none(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    task, subject = prepare(data, Settings(device="cuda", engine="ray", ray_address="localhost:1"))
    assert (task.device, subject.device) == (GPU, "cuda:0")
    with pytest.raises(InputError, match="0 GPUs here"):
        prepare(data, Settings(device="cuda", engine="ray"))


def test_ray_gets_a_stack_for_each_gpu_and_each_asks_for_one(data, monkeypatch):
    pytest.importorskip("dpcalc.training.federated")
    from dpcalc.training.federated import ray_driver

    task = replace(prepare(data, Settings(device="cpu"))[0], device=GPU)
    ray, parent = MagicMock(), MagicMock()
    ray.cluster_resources.return_value = {"CPU": 64, "GPU": 3}
    ray.remote().return_value.remote.side_effect = lambda _, stack, __: tuple(stack)
    ray.wait.side_effect = lambda waiting, timeout: (waiting[:1], waiting[1:])
    ray.get.side_effect = list
    trials = [replace(TRIAL, lr=lr) for lr in range(27)]
    parent.recv.side_effect, parent.recv_bytes.return_value = [(None, None), trials], pickle.dumps(task)
    monkeypatch.setitem(sys.modules, "ray", ray)
    for name in ("threading", "os", "_news_queue"):
        monkeypatch.setattr(ray_driver, name, MagicMock())
    monkeypatch.setattr(ray_driver, "Connection", lambda _: parent)
    ray_driver.serve(-1)
    assert ray.remote.call_args.kwargs["num_gpus"] == 1
    assert [call.args[0] for call in parent.send.call_args_list[:3]] == [trials[at::3] for at in range(3)]
