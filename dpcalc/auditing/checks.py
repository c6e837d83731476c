"""One audit, apart from its caller's seeds, settings and streams."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dpcalc.auditing import generators, loader, ranks, sampling_checks
from dpcalc.auditing.bench import Bench, JobError, users_code
from dpcalc.auditing.findings import Declaration, Finding
from dpcalc.auditing.step_checks import StepAudit
from dpcalc.runs.samplers import Sampler
from dpcalc.training.models import import_named

_ESTIMATED = "The data set's size was estimated from the batches. Give `dataset_size` for an exact epsilon."


@dataclass(frozen=True, kw_only=True)
class Audit:
    findings: list[Finding]
    sigma: float | None
    is_unclipped: bool
    """Whether what a record adds was not seen to stop growing."""
    sampler: Sampler | None
    """One that fits the loader's batches."""
    batch_size: float
    dataset_size: int | None
    steps: int
    """The calls of the user's step."""
    ranks: int
    notes: list[str]


def run_audit(build: str | Callable[[], object], declared: Declaration) -> Audit:
    with _apart() as undo:
        if isinstance(build, str):
            with users_code(f"Importing {build}", "Name a function, as in train.py:build."):
                build = import_named(build)
        bench = Bench(build, undo)
        drawn = loader.draw(bench)
        sampling, sampler = sampling_checks.sampling(drawn, declared)
        has_public_sizes = sampling_checks.has_public_sizes(sampler or declared.sampler)
        sizes = {max(size // (bench.calls * ranks.count()), 1) for size in drawn.sizes.tolist()}
        step = StepAudit(bench, declared, sizes if has_public_sizes else None)
        findings = [*_until_an_error(step.findings()), sampling, sampling_checks.rate(drawn, declared)]
        records, error = sampling_checks.dataset_size(drawn, declared)
        return Audit(
            findings=sorted(findings, key=lambda finding: finding.check != "sigma"),
            sigma=step.sigma,
            is_unclipped=step.is_unclipped,
            sampler=sampler,
            batch_size=float(drawn.sizes.max() if has_public_sizes else drawn.sizes.mean()),
            dataset_size=records,
            steps=bench.steps,
            ranks=ranks.count(),
            notes=[*step.notes, _ESTIMATED] if error else step.notes,
        )


def _until_an_error(findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except JobError as error:
        yield Finding("sigma", None, f"On a batch that the audit made of the loader's records, {error.cause}")


@contextmanager
def _apart() -> Iterator[ExitStack]:
    """What the job prints is dropped: it could quote a record, and would spoil the report."""
    with ExitStack() as undo:
        for generator in generators.global_generators():
            undo.callback(generators.restore, generator, generators.state_of(generator))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        nowhere = undo.enter_context(Path(os.devnull).open("w"))
        with (
            redirect_stdout(nowhere),
            redirect_stderr(nowhere),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield undo
