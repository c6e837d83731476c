"""The one training loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dpcalc.calibration.trials import Trial
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.learner import Learner
from dpcalc.training.mechanisms import mechanism_for
from dpcalc.training.optimizers import Optimizer
from dpcalc.training.sampling import batches_of
from dpcalc.training.streams import Streams


def clipper_for(learner: Learner, x: Tensor, y: Tensor, trial: Trial) -> Clipper | None:
    """What `train` needs under dp-sgd. It costs a few steps to make, so keep it with the model."""
    return None if trial.clip is None else Clipper(learner, x, y, trial.clip, trial.clipping)


def train(
    learner: Learner,
    x: Tensor,
    y: Tensor,
    trial: Trial,
    streams: Streams,
    *,
    clipper: Clipper | None = None,
    steps: range | None = None,
    batches: np.random.Generator | None = None,
    keep_going: Callable[[int], bool] = lambda _: True,
) -> int:
    """Train the model in place from its present weights, and return the number of steps taken.

    Each step reads a batch that is drawn as `trial.sampling` says; an empty one is a step too. `steps`
    is the stretch of the learning-rate schedule to run, by default the whole trial. `keep_going` is told
    the number of steps taken after each. The optimiser's state lasts for one call. `batches` lets a
    series of calls draw their batches from one stream.

    A trial with a `drawn_batch` takes that in place of its batch size. It ends on the mean weights of its
    last steps, as many as draw one whole batch, which takes out most of the small batches' own jitter.
    """
    as_run = trial.as_run()
    mechanism = mechanism_for(learner, as_run, streams, clipper or clipper_for(learner, x, y, trial))
    optimizer = Optimizer(mechanism.gradients, trial)
    last = min(-(-trial.batch_size // as_run.batch_size), trial.steps)
    mean = _MeanWeights(mechanism.parameters, last) if trial.drawn_batch else None
    drawn = batches_of(as_run, len(y), batches or streams.numpy("batches"))
    taken = 0
    with streams.as_default("dropout", y.device):
        for taken, number in enumerate(range(trial.steps) if steps is None else steps, start=1):
            batch = next(drawn).to(y.device)
            mechanism.compute(x.index_select(0, batch), y.index_select(0, batch))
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
