"""The one training loop. It trains a stack of trials, and a lone trial is a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Trial
from dpcalc.training.batches import parts_by_step
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.learner import Learner
from dpcalc.training.mechanisms import mechanism_for
from dpcalc.training.optimizers import Optimizer
from dpcalc.training.sampling import batches_of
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

    def draws(self, size: int) -> Iterator[Tensor]:
        random, share = self.batches or self.streams.numpy("batches"), self.share
        drawn = batches_of(self.trial.as_run(), size if share is None else len(share), random)
        return drawn if share is None else (share.index_select(0, batch) for batch in drawn)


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
    mechanism = mechanism_for(learner, as_run, streams, clipper or clipper_for(learner, x, y, trials))
    optimizer = Optimizer(learner, mechanism.flat, mechanism.gradients, trials)
    last = min(-(-trial.batch_size // as_run[0].batch_size), trial.steps)
    mean = _MeanWeights(mechanism.parameters, last) if trial.drawn_batch else None
    draws = [member.draws(len(y)) for member in members]
    batches = parts_by_step(x, y, draws, len(steps), trial, stacked=isinstance(learner, Stack))
    taken = 0
    with streams[0].as_default("dropout", y.device):  # A model that draws from it is never stacked.
        for taken, number in enumerate(steps, start=1):
            mechanism.compute(*next(batches))
            optimizer.step(number)
            if mean and number >= trial.steps - last:
                mean.add()
            if not keep_going(taken):
                break
    return taken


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
