"""Running the user's step on chosen batches, each time in a fresh job and from the same weights."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dpcalc.auditing import generators, ranks
from dpcalc.auditing.batches import TensorBatch
from dpcalc.auditing.controls import Control, Seen, SteeredDraws
from dpcalc.auditing.reading import OptimizerSteps, flat
from dpcalc.auditing.rehearsal import IS_REHEARSAL
from dpcalc.errors import DpcalcError, InputError

SILENT = Control()
"""Torch's Gaussian noise is 0, and any other noise is the same in each run."""
_MOST_CALLS = 256
_POOL = 32
_CONTRACT = "It must take no arguments and return (model, loader, step), where step(batch) makes one update."


class BuiltJob(NamedTuple):
    model: nn.Module
    loader: Iterable[Any]
    step: Callable[[Any], object]
    generators: list[generators.Generator]


class JobError(InputError):
    """The user's code raised an error, or its update was not finite."""


@dataclass(frozen=True, kw_only=True)
class Update:
    values: Tensor
    """For all the weights, in one row."""
    rounding: float
    """About the most that rounding adds to the norm of a difference between two such updates."""
    others: dict[str, Tensor]
    """The buffers after it, and what was done to the weights behind an optimiser's back."""
    seen: Seen

    def differs_from(self, other: "Update") -> bool:
        """By far more than rounding."""
        return bool((self.values - other.values).norm() > 10 * self.rounding)


@contextmanager
def users_code(name: str, advice: str) -> Iterator[None]:
    """An error's own words may quote a record, so only its kind and its place are passed on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[2:]
        own = [frame for frame in frames if generators.is_users(frame.filename)]
        place = f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        is_safe = isinstance(error, ImportError | NameError | OSError | DpcalcError)
        words = f" ({error})" if is_safe else ""
        raise JobError(f"{name} raised {type(error).__name__}{place}{words}.", advice) from error


class Bench:
    """Builds the job for each run. `undo` puts back the generators that it seeds."""

    def __init__(self, build: Callable[[], object], undo: ExitStack) -> None:
        self._build, self._undo = build, undo
        self._kept: set[int] = set()
        self._salts: list[int] = []
        self.steps = 0
        self.reads_gradients = True
        self._keep(generators.reachable(build))
        self._checked_job()
        # Ranks whose global generators agree at this point must go on agreeing, and the others must not.
        if ranks.count() > 1:
            self._salts = list(map(generators.fingerprint, generators.global_generators()))
        job = self.build()
        self.pool, self.batch_size = ranks.of_first(_pool(job.loader))
        """Ordinary records, and the size of a large batch of the loader's."""
        self._start = {name: tensor.detach().clone() for name, tensor in _tensors(job.model).items()}
        self.names, self.calls, optimizers = self._find_weights()
        """The tensors that train, and the calls of `step` that make one update."""
        # Optimisers that have none of the model's tensors train copies, as in mixed precision.
        self.trains_other_tensors = optimizers.trains_others() and bool(optimizers.gradients)
        self.sizes = [self._start[name].numel() for name in self.names]
        self.shapes = [tuple(self._start[name].shape) for name in self.names]
        for name in self.names:
            # Zeros, as in LoRA's second factor, would hide the gradients of other tensors.
            if not (start := self._start[name]).any():
                start.copy_(0.02 * torch.randn(start.shape, generator=torch.Generator().manual_seed(0)))

    def build(self, seed: int = 0) -> BuiltJob:
        for place, generator in enumerate(generators.global_generators()):
            generators.seed_one(generator, "build", seed, place, self._salts[place : place + 1])
        return self._checked_job()

    def _keep(self, sources: list[generators.Generator]) -> None:
        for source in sources:
            if id(source) not in self._kept:
                self._kept.add(id(source))
                self._undo.callback(generators.restore, source, generators.state_of(source))

    def _checked_job(self) -> BuiltJob:
        with users_code("`build`", "Call it yourself to see the whole error."):
            built: Any = self._build()
        match built:
            case (nn.Module() as model, loader, step) if callable(step) and not isinstance(loader, str):
                sources = generators.reachable(step)
                self._keep(sources)
                return BuiltJob(model, built[1], step, sources)
        parts = built if isinstance(built, tuple | list) else [built]
        kinds = ", ".join(type(part).__name__ for part in parts[:5])
        raise InputError(f"`build` returned ({kinds}). {_CONTRACT}")

    def update(self, batch: TensorBatch, control: Control = SILENT) -> Update:
        """The first update of a fresh job."""
        return next(self.run([batch], control))

    def run(
        self, batches: Iterable[TensorBatch], control: Control, *, steered: bool = True
    ) -> Iterator[Update]:
        """One job's updates. Without `steered`, torch runs as it is, which is quicker."""
        job = self.build(control.build_seed)
        tensors = self._restored(job.model, self._start)
        sources = job.generators
        if control.seed is not None:
            generators.seed_all(sources, control.seed * ranks.count() + ranks.own())
        layers = {id(layer) for layer in job.model.modules()}
        shapes = {*self.shapes, *((size,) for size in self.sizes), (sum(self.sizes),)}
        for index, batch in enumerate(batches):
            self._restored(job.model, self.names)
            draws = SteeredDraws(control, Seen(), step=index, layers=layers, shapes=shapes)
            optimizers = OptimizerSteps([tensors[name] for name in self.names])
            before = [generators.fingerprint(source) for source in sources] if control.seed is None else []
            # A step that accumulates gets the same further batches in each run, as they are.
            further = [self.pool.take(self.batch_size if batch else 0) for _ in range(self.calls - 1)]
            with optimizers.watching():
                for part in [batch, *further]:
                    draws.records, draws.seen.has_backward = len(part), False
                    self._call(job, part, [draws.gain, draws] if steered else [])
                    draws.gain.gain = 1
            after = map(generators.fingerprint, sources)
            draws.seen.moved = [new for old, new in zip(before, after, strict=False) if old != new]
            update = ranks.of_first(self._read(job.model, optimizers, draws.seen))
            if not update.values.isfinite().all():
                raise JobError("`step` made an update that is not finite.", "Check its loss and its noise.")
            # Ranks must decide alike, so only the run that compares their seeds sees each one's own draws.
            yield replace(update, seen=draws.seen) if control.seed is None else update

    def _call(self, job: BuiltJob, batch: TensorBatch, modes: Sequence[Any] = ()) -> None:
        self.steps += 1
        given = batch.for_step()
        advice = "Call it on one of the loader's batches to see the whole error."
        with users_code("`step`", advice), ExitStack() as stack:
            stack.callback(IS_REHEARSAL.reset, IS_REHEARSAL.set(True))
            for mode in modes:
                stack.enter_context(mode)
            job.step(given)

    def of_tensors(self, values: Tensor) -> list[Tensor]:
        """An update's values, in a part for each tensor."""
        return list(torch.split(values, self.sizes))

    def _read(self, model: nn.Module, optimizers: OptimizerSteps, seen: Seen) -> Update:
        tensors = _tensors(model)
        others = {name: flat(buffer) for name, buffer in model.named_buffers() if name not in self.names}
        others["the learning rate"] = optimizers.rates()
        parts, rounding = [], 0.0
        for place, name in enumerate(self.names):
            start, eps = flat(self._start[name]), torch.finfo(tensors[name].dtype).eps
            change = flat(tensors[name]) - start
            if self.reads_gradients and place in optimizers.gradients:
                parts.append(optimizers.gradients[place])
                others[name] = change - optimizers.moves[place]
            else:
                parts.append(change)
                rounding += (eps * float(start.norm()) / 2) ** 2 if change.any() else 0
            rounding += (max(eps, seen.eps) * float(parts[-1].norm())) ** 2
        return Update(values=torch.cat(parts), rounding=rounding**0.5, others=others, seen=seen)

    def _restored(self, model: nn.Module, names: Iterable[str]) -> dict[str, Tensor]:
        tensors = _tensors(model)
        for name in names:
            if name not in tensors or tensors[name].shape != self._start[name].shape:
                raise InputError(f"`build` made models that differ in {name}. Make the same one each time.")
            tensors[name].data.copy_(self._start[name])
        return tensors

    def _find_weights(self) -> tuple[list[str], int, OptimizerSteps]:
        job = self.build()
        self._restored(job.model, self._start)
        weights = dict(job.model.named_parameters())
        optimizers = OptimizerSteps(list(weights.values()))
        for calls in range(1, _MOST_CALLS + 1):
            with optimizers.watching():
                self._call(job, self.pool.take(self.batch_size))
            weights = dict(job.model.named_parameters())
            changed = {name for name, weight in weights.items() if not weight.equal(self._start[name])}
            if changed or optimizers.gradients:
                names = [name for name, each in weights.items() if each.requires_grad or name in changed]
                return names, calls, optimizers
        raise InputError(
            f"{_MOST_CALLS} calls of `step` left the model as it was. Return the model that `step` trains."
        )


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _pool(loader: Iterable[Any]) -> tuple[TensorBatch, int]:
    """Ordinary records of one shape, and the size of the largest batch among those that they came from."""
    batches: list[TensorBatch] = []
    for batch in islice(batches_of(loader), 200):
        batches.append(batch)
        if len(batches) > 2 and sum(map(len, batches)) >= _POOL:
            break
    largest = max(batches, key=len, default=None)
    if not largest:
        raise InputError(
            "The loader gave no records. A batch must be a tensor, or a tuple, list or dict of tensors."
        )
    alike = (batch for batch in batches if batch and batch is not largest)
    return sum((batch for batch in alike if batch.shapes() == largest.shapes()), largest), len(largest)


def batches_of(loader: Iterable[Any]) -> Iterator[TensorBatch]:
    return map(TensorBatch.of, iterate(loader))


def iterate(loader: Iterable[Any]) -> Iterator[Any]:
    with users_code("The loader", "Iterate over it yourself to see the whole error."):
        yield from loader
