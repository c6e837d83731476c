"""The one training loop. It trains a stack of trials, and a lone trial is a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Trial
from dpcalc.training import replay
from dpcalc.training.batches import Part, Source, padded_parts, plain_parts, rows_for, text_parts
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.learner import Learner
from dpcalc.training.mechanisms import CHUNK, mechanism_for
from dpcalc.training.optimizers import Optimizer
from dpcalc.training.sampling import TakesTokens
from dpcalc.training.stack import Stack
from dpcalc.training.streams import Streams


@dataclass(frozen=True, eq=False)
class Member:
    """One training of a stack. Their trials may differ in the seed, the rate, sigma and the clip norm."""

    trial: Trial
    streams: Streams
    share: Tensor | None = None
    """The positions of its examples, where it has only some."""
    batches: np.random.Generator | None = None
    """Lets a series of calls draw their batches from one stream."""


def clipper_for(learner: Learner, x: Tensor, y: Tensor, trials: Sequence[Trial]) -> Clipper | None:
    """What `train` needs under dp-sgd. It costs a few steps to make, so keep it with the model."""
    clips = [trial.clip for trial in trials if trial.clip is not None]
    return Clipper(learner, x, y, clips, trials[0].clipping) if clips else None


def train(
    learner: Learner,
    x: Tensor,
    y: Tensor,
    members: Sequence[Member],
    *,
    clipper: Clipper | None = None,
    steps: range | None = None,
    keep_going: Callable[[int], bool] = lambda _: True,
) -> int:
    """Train the model in place from its present weights, and return the number of steps taken.

    Each step reads a batch that is drawn as `trial.sampling` says; an empty one is a step too. `steps`
    is the stretch of the learning-rate schedule to run, by default the whole trial. `keep_going` is told
    the number of steps taken after each. The optimiser's state lasts for one call.

    A trial with a `drawn_batch` takes that in place of its batch size. It ends on the mean weights of its
    last steps, as many as draw one whole batch, which takes out most of the small batches' own jitter.
    """
    trials, streams = [member.trial for member in members], [member.streams for member in members]
    trial, as_run = trials[0], [each.as_run() for each in trials]
    steps = range(trial.steps) if steps is None else steps
    clipper = clipper or clipper_for(learner, x, y, trials)
    replays = x.is_cuda and len(steps) >= replay.FEWEST_STEPS and _can_replay(learner, trial, clipper)
    mechanism = mechanism_for(learner, as_run, streams, clipper)
    optimizer = Optimizer(learner, mechanism.flat, mechanism.gradients, trials, replayed=replays)
    last = min(-(-trial.batch_size // as_run[0].batch_size), trial.steps)
    mean = _MeanWeights(mechanism.parameters, last) if trial.drawn_batch else None
    batches = _parts_by_step(learner, x, y, members, len(steps), replays=replays)

    def step(rate: float | Tensor, *parts: Part) -> None:
        mechanism.compute(*parts)
        optimizer.step(rate)

    taken, replayed = 0, None
    with ExitStack() as contexts:
        # A model that draws from this stream is never stacked.
        contexts.enter_context(streams[0].as_default("dropout", y.device))
        if replays:
            replayed = replay.Replay(
                lambda rate, *part: step(rate, Part(*part)),
                lambda: [*mechanism.parameters, mechanism.flat, *mechanism.noise.state, *optimizer.state],
                mechanism.generators,
                x.device,
            )
            contexts.enter_context(replayed.on_own_stream())
        for taken, number in enumerate(steps, start=1):
            rate, (first, *further) = optimizer.rate(number), next(batches)
            if replayed and not further:
                assert isinstance(rate, Tensor)
                assert first.drawn is not None
                replayed(rate, first.x, first.y, first.drawn)
            else:
                step(rate, first, *further)
            if mean and number >= trial.steps - last:
                mean.add()
            if not keep_going(taken):
                break
    return taken


def _can_replay(learner: Learner, trial: Trial, clipper: Clipper | None) -> bool:
    """A lone trial's padded batch must fit in one pass. A larger one keeps a GPU busy as it is."""
    fits = rows_for(trial, on_cpu=False) <= min(clipper.chunk if clipper else CHUNK, CHUNK)
    return (isinstance(learner, Stack) or fits) and replay.runs_only_known_code(learner)


def _parts_by_step(
    learner: Learner, x: Tensor, y: Tensor, members: Sequence[Member], steps: int, *, replays: bool
) -> Iterator[list[Part]]:
    trial, stacked = members[0].trial.as_run(), isinstance(learner, Stack)
    sources = [Source(each.batches or each.streams.numpy("batches"), each.share) for each in members]
    if stacked or replays:
        return padded_parts(x, y, trial, sources, steps, stacked=stacked)
    parts = text_parts if isinstance(learner.model, TakesTokens) else plain_parts
    return parts(x, y, trial, sources[0], steps)


class _MeanWeights:
    """Sets the weights to their mean, once they have been added `count` times."""

    def __init__(self, parameters: list[nn.Parameter], count: int) -> None:
        self._means = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self._count, self._added = count, 0

    @torch.no_grad()
    def add(self) -> None:
        self._added += 1
        for parameter, mean in self._means.items():
            mean.lerp_(parameter, 1 / self._added)
            if self._added == self._count:
                parameter.copy_(mean)
