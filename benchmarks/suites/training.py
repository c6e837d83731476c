"""A sweep trains 8 noise levels and a baseline with `jobs=1`, on random examples unless the row names others.
Opacus trains the same layers in the fastest of its modes `hooks`, `ghost` and `ew` (expanded weights). Only
dpcalc also accounts and scores checkpoints. The quicker of two fresh processes counts, without imports. Each
target also asks for no more peak memory. Part of the lead comes from oneDNN, which gains most on AMD
processors with AVX-512.
"""

import gzip
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dpcalc
from benchmarks.sweeps import with_opacus, with_peak
from benchmarks.timing import Row
from dpcalc.training import architectures

_SIGMAS = (0, 0.6, 0.8, 1, 1.5, 2, 3, 5, 8)
_CLASSES = 10
_LR = 0.1
_FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True, kw_only=True)
class Case:
    title: str
    model: str
    shape: tuple[int, ...]
    hidden: tuple[int, ...] = ()
    examples: int
    batch_size: int
    epochs: int
    target: float
    seed: int = 0
    seeds: int = 1
    fashion: bool = False

    def data(self) -> tuple[torch.Tensor, torch.Tensor]:
        torch.manual_seed(self.seed)
        if self.fashion:
            images, labels = _idx("train-images-idx3", header=16), _idx("train-labels-idx1", header=8)
            order = torch.randperm(len(labels))
            return images.view(-1, *self.shape)[order].float().div_(255), labels[order].long()
        return torch.rand(self.examples, *self.shape), torch.randint(_CLASSES, (self.examples,))

    def brief(self, steps: int) -> "Case":
        return replace(self, examples=steps * self.batch_size * 10 // 7 + 2, epochs=1, fashion=False)


def _idx(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((_FASHION / f"{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)


_TABULAR = Case(
    title="MLP 30-64-10, 3 seeds",
    model="mlp",
    shape=(30,),
    hidden=(64,),
    examples=10_000,
    batch_size=128,
    epochs=5,
    seeds=3,
    target=10,
)
_WIDE = Case(
    title="MLP 784-256-10",
    model="mlp",
    shape=(784,),
    hidden=(256,),
    examples=60_000,
    batch_size=256,
    epochs=2,
    target=2.5,
)
_CASES = (
    Case(
        title="MLP 60-1000-10",
        model="mlp",
        shape=(60,),
        hidden=(1000,),
        examples=30_000,
        batch_size=600,
        epochs=5,
        target=2.5,
    ),
    Case(
        title="`cnn-small`, 28x28",
        model="cnn-small",
        shape=(1, 28, 28),
        examples=10_000,
        batch_size=256,
        epochs=4,
        target=2,
    ),
    Case(
        title="`cnn-large`, 3x32x32",
        model="cnn-large",
        shape=(3, 32, 32),
        examples=2000,
        batch_size=128,
        epochs=2,
        target=2,
    ),
    Case(
        title="`cnn1d`, 14x100",
        model="cnn1d",
        shape=(14, 100),
        examples=8000,
        batch_size=64,
        epochs=5,
        target=2,
    ),
)


def run(rng: random.Random) -> Iterator[Row]:
    logistic = replace(_TABULAR, title="`logistic`, 3 seeds", model="logistic", hidden=())
    wide = replace(_WIDE, title=f"{_WIDE.title}, Fashion-MNIST", fashion=True) if _FASHION.exists() else _WIDE
    for case in (logistic, _TABULAR, *_CASES, wide):
        yield _race(replace(case, seed=rng.randrange(10**6)))
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        with patch.dict(os.environ, _avx2_only()):
            yield _race(replace(wide, title=f"{wide.title}, held to AVX2", seed=rng.randrange(10**6)))
    small = replace(_WIDE, examples=10_000, seed=rng.randrange(10**6))
    seconds, peak = with_peak(_seconds, _ours, small)
    large = replace(small, examples=10 * small.examples)
    more_seconds, more_peak = with_peak(_seconds, _ours, large)
    mode = _fastest_mode(large)
    theirs, their_peak = with_peak(_seconds, _opacus, large, mode)
    yield Row(
        job=f"{small.title}, {large.examples:,} examples",
        peer=f"opacus {metadata.version('opacus')}, {mode}",
        ours=more_seconds,
        theirs=theirs,
        target="linear",
        met=more_seconds <= 11 * seconds and more_peak <= min(10 * peak, their_peak),
        note=f"{more_seconds / seconds:.1f} times as long as a tenth; "
        f"{more_peak / 1e6:.0f} MB against {their_peak / 1e6:.0f}",
    )


def _avx2_only() -> dict[str, str]:
    """The variables under which a new process uses no AVX-512, which many x86 processors lack."""
    features = np.show_config(mode="dicts")["SIMD Extensions"]["found"]
    return {
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "NPY_DISABLE_CPU_FEATURES": " ".join(
            each for each in features if "AVX512" in each or each == "X86_V4"
        ),
    }


def _fastest_mode(case: Case) -> str:
    """The two quickest in a short trial run again, for longer: one unlucky timing must not cost Opacus."""

    def seconds(mode: str, steps: int) -> float:
        return _seconds(_opacus, replace(case.brief(steps), seeds=1), mode, _SIGMAS[1:3])

    finalists = sorted(("ghost", "ew", "hooks"), key=lambda mode: min(seconds(mode, 4) for _ in range(2)))[:2]
    return min((seconds(mode, 12), mode) for mode in 3 * finalists)[1]


def _race(case: Case) -> Row:
    mode = _fastest_mode(case)
    rounds = [(with_peak(_seconds, _ours, case), with_peak(_seconds, _opacus, case, mode)) for _ in range(2)]
    (ours, our_peak), (theirs, their_peak) = map(min, zip(*rounds, strict=True))
    return Row(
        job=f"{case.title}, {case.examples:,} examples, {case.epochs} epochs, batch {case.batch_size}",
        peer=f"opacus {metadata.version('opacus')}, {mode}",
        ours=ours,
        theirs=theirs,
        target=f"{case.target:g}x",
        met=theirs >= case.target * ours and our_peak <= their_peak,
        note=f"{our_peak / 1e6:.0f} MB against {their_peak / 1e6:.0f}",
    )


def _seconds(sweep: Callable[..., None], case: Case, *options: object) -> float:
    with warnings.catch_warnings(action="ignore"):
        sweep(case.brief(2), *case.brief(2).data(), *options)
        x, y = case.data()
        start = time.process_time()
        sweep(case, x, y, *options)
        return time.process_time() - start


def _ours(case: Case, x: torch.Tensor, y: torch.Tensor) -> None:
    dpcalc.calibrate(
        (x, y),
        model=case.model,
        hidden=case.hidden or None,
        sigmas=_SIGMAS,
        seeds=case.seeds,
        epochs=case.epochs,
        batch_size=case.batch_size,
        lr=_LR,
        unscaled=True,
        val_fraction=0.15,
        test_fraction=0.15,
        device="cpu",
        jobs=1,
    )


def _opacus(
    case: Case, x: torch.Tensor, y: torch.Tensor, mode: str, sigmas: tuple[float, ...] = _SIGMAS
) -> None:
    training = len(x) * 7 // 10
    for sigma in sigmas * case.seeds:
        network = architectures.build(case.model, case.shape, _CLASSES, case.hidden)
        optimizer = torch.optim.SGD(network.parameters(), lr=_LR)
        loader = DataLoader(TensorDataset(x[:training], y[:training]), case.batch_size, shuffle=True)
        model, optimizer, criterion, loader = with_opacus(network, optimizer, loader, sigma, mode)
        for _ in range(case.epochs):
            for examples, labels in loader:
                optimizer.zero_grad()
                criterion(model(examples), labels).backward()
                optimizer.step()
        with torch.no_grad():
            for examples, labels in zip(*(torch.split(part[training:], 256) for part in (x, y)), strict=True):
                nn.functional.cross_entropy(network.eval()(examples), labels)
