import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from torch import backends, nn

import dpcalc

X = np.random.default_rng(0).normal(size=(120, 1, 6, 6)).astype(np.float32)
Y = (X.sum(axis=(1, 2, 3)) > 0).astype(int)


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(())
        return torch.from_numpy(X[index]) + noise / 10, Y[index]


def net():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Dropout(0.2), nn.Flatten(), nn.Linear(64, 2))


def sweep(**options):
    usual = {"model": net, "sigmas": 1, "lr": [0.1, 1e30], "steps": 4, "batch_size": 20, "device": "cpu"}
    return dpcalc.calibrate(Jittered(), jobs=1, **usual | options)


serial = cache(sweep)


def state():
    operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
    return (
        random.getstate(),
        repr(np.random.get_state()),
        torch.get_rng_state().tolist(),
        np.geterr(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.empty(0).device,
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.is_anomaly_enabled(),
        torch.get_deterministic_debug_mode(),
        (backends.cudnn.benchmark, backends.cudnn.deterministic, backends.mkldnn.enabled),
        [operation.fp32_precision for operation in operations],
    )


@contextmanager
def called(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


def assigned(owner, name, value):
    return called(lambda each: setattr(owner, name, each), value, getattr(owner, name))


SETTINGS = {
    "seterr": lambda: np.errstate(all="raise"),
    "float64": lambda: called(torch.set_default_dtype, torch.float64, torch.float32),
    "autocast": lambda: torch.autocast("cpu"),
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
    "device": lambda: torch.device("meta"),
    "default device": lambda: called(torch.set_default_device, "meta", None),
    "deterministic": lambda: called(torch.set_deterministic_debug_mode, 2, 0),
    "threads": lambda: called(torch.set_num_threads, 3, torch.get_num_threads()),
    "ieee": lambda: assigned(backends.cudnn.conv, "fp32_precision", "ieee"),
    "bf16": lambda: assigned(backends.mkldnn.matmul, "fp32_precision", "bf16"),
    "tf32": lambda: assigned(backends, "fp32_precision", "tf32"),
    "no mkldnn": lambda: assigned(backends.mkldnn, "enabled", False),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("federated", [False, True])
def test_the_callers_settings_change_nothing_and_stay(setting, federated):
    options = {"federated": True, "steps": None, "rounds": 1, "partition": "dirichlet:1"} if federated else {}
    usual, outside = serial(**options), state()
    with SETTINGS[setting]():
        before = state()
        assert sweep(**options) == usual
        assert state() == before
    assert state() == outside


def test_two_threads_give_the_serial_results(tmp_path):
    expected, before = [sweep(seed=seed) for seed in (0, 1)], state()
    in_step = threading.Barrier(2, timeout=120)

    def run(seed):
        return sweep(seed=seed, progress=lambda *_: in_step.wait())

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, (0, 1))) == expected
    assert state() == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads()
