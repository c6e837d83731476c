"""One short training: what it is asked to do, and the plain record of how it went."""

import json
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any, Literal

from dpcalc.calibration.results import Curves, Grid, Metrics
from dpcalc.options.calibration import PRIVATE, Clipping, Mechanism, Optimizer
from dpcalc.runs.toeplitz import Blt, Column

Clip = float | Literal["auto"]


@dataclass(frozen=True, kw_only=True)
class Rounds:
    """How a federation trains. The trainer and the accountant both read it."""

    count: int
    clients: int
    per_round: int
    local_epochs: str
    """An exact fraction."""
    level: Literal["record", "client"] = "record"
    stop_at_accuracy: float | None = None
    sigmas: tuple[float, ...] = ()
    """Each client's own, in place of the trial's."""

    def drawn(self, number: int) -> list[int]:
        """The clients of a round, which counts from 1. They take turns, so no data or luck decides.

        >>> rounds = Rounds(count=4, clients=3, per_round=2, local_epochs="1")
        >>> [rounds.drawn(number) for number in (1, 2, 3, 4)], [rounds.turns(client) for client in range(3)]
        ([[0, 1], [0, 2], [1, 2], [0, 1]], [3, 3, 2])
        """
        places = range((number - 1) * self.per_round, number * self.per_round)
        return sorted(place % self.clients for place in places)

    def turns(self, client: int) -> int:
        """How many of the rounds the client trains in."""
        return len(range(client, self.count * self.per_round, self.clients))

    def local_steps(self, size: int, batch_size: int) -> int:
        """The steps of one round on `size` examples."""
        return math.ceil(Fraction(self.local_epochs) * -(-size // batch_size))

    @property
    def counts_on_turns(self) -> bool:
        """Whether epsilon is lower for the rounds that a client sits out."""
        return self.level == "record" and self.per_round < self.clients


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Every setting of one training, bar the data and the model.

    A new field needs a default that means "as without it": see `identity`.
    """

    steps: int
    """In a federation, those of the largest client if it trained in every round."""
    batch_size: int
    lr: float
    drawn_batch: int | None = None
    """Set where a smaller batch stands in for `batch_size`: see `as_run`."""
    sampling: str = "poisson"
    max_batch_size: int | None = None
    """Under truncated sampling. None is the sampler's own cap."""
    column: Column | None = None
    """How dp-ftrl correlates its noise. Cyclic sampling has as many parts as this has coefficients."""
    seed: int = 0
    mechanism: Mechanism | Literal["none"] = "none"
    sigma: float = 0.0
    clip: Clip | None = None
    clipping: Clipping = "flat"
    noise_layers: int | None = None
    optimizer: Optimizer = "sgd"
    momentum: float = 0.0
    lr_decay: float = 1.0
    """The share of `lr` that is left after `decay_steps`."""
    decay_steps: int = 0
    pca: int | None = None
    pca_sigma: float = 0.0
    partition: str | None = None
    """Names the way in which the data was dealt out to clients."""
    rounds: Rounds | None = None
    """Set where the clients train together."""
    client: int | None = None
    """Set where one client trains alone."""

    @classmethod
    def read(cls, values: dict[str, Any]) -> "Trial":
        """From JSON: a saved trial, or an `identity`."""
        if rounds := values.get("rounds"):
            values = values | {"rounds": Rounds(**rounds | {"sigmas": tuple(rounds.get("sigmas", ()))})}
        if isinstance(column := values.get("column"), dict):
            values = values | {"column": Blt(decays=tuple(column["decays"]), scales=tuple(column["scales"]))}
        elif column:
            values = values | {"column": tuple(column)}
        return cls(**values)

    @property
    def is_private(self) -> bool:
        """Whether it clips each example and adds noise to the sum, and so has an epsilon."""
        return self.mechanism in PRIVATE

    @property
    def name(self) -> str:
        """For a message."""
        noise = "The baseline" if self.mechanism == "none" else f"{self.mechanism} at sigma {self.sigma:g}"
        return f"{noise}, seed {self.seed}"

    def identity(self) -> str:
        """The text that seeds this trial's random streams and names it in a saved study.

        Defaults are left out, so that a release with more fields still finds the trials of this one.
        """
        return json.dumps(self, default=_changed, sort_keys=True)

    def baseline(self) -> "Trial":
        """The same training without noise or clipping."""
        return replace(
            self,
            mechanism="none",
            sigma=0.0,
            clip=None,
            clipping="flat",
            noise_layers=None,
            pca_sigma=0.0,
            sampling="poisson" if self.sampling == "cyclic" else self.sampling,
            column=None,
            rounds=self.rounds and replace(self.rounds, sigmas=()),
        )

    def as_run(self) -> "Trial":
        """With the batch that is drawn, and the sigma that leaves the same noise on the mean gradient.

        >>> trial = Trial(steps=9, batch_size=80, drawn_batch=20, lr=1, mechanism="dp-sgd", sigma=2).as_run()
        >>> trial.batch_size, trial.sigma
        (20, 0.5)
        """
        if self.drawn_batch is None:
            return self
        # Only the noise on a clipped sum is divided by the batch.
        sigma = self.sigma * (self.drawn_batch / self.batch_size if self.is_private else 1)
        return replace(self, batch_size=self.drawn_batch, drawn_batch=None, max_batch_size=None, sigma=sigma)

    def on(self, size: int) -> "Trial":
        """The whole length of a federated trial, as one training on `size` examples."""
        assert self.rounds is not None
        steps = self.rounds.count * self.rounds.local_steps(size, self.batch_size)
        return replace(
            self,
            steps=steps,
            batch_size=min(self.batch_size, size),
            decay_steps=-(-self.decay_steps * steps // self.steps),
            partition=None,
            rounds=None,
        )


def _changed(settings: Trial | Rounds | Blt) -> dict[str, object]:
    values = ((each, getattr(settings, each.name)) for each in fields(settings))
    return {each.name: value for each, value in values if value != each.default}


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """What is kept of a trial: no weights, and no example of the user's."""

    trial: Trial
    steps_taken: int
    """Fewer than the trial's steps where it diverged. In a federation, the most that a client took."""
    diverged: bool = False
    clip: float | None = None
    """The L2 bound on one example's whole gradient or, at client level, on one update."""
    metrics: Metrics = field(default_factory=Metrics)
    """Without the metrics that need a baseline."""
    curves: Curves = field(default_factory=Curves)
    confusion: tuple[tuple[int, ...], ...] = ()
    feature_maps: tuple[Grid, ...] = ()
    slices: tuple[tuple[float | None, float | None], ...] = ()
    """The test score and its standard error for each value of `Subject.slices`."""


Records = Mapping[Trial, TrialRecord]
Runner = Callable[[Sequence[Trial]], Generator[TrialRecord, None, None]]
"""Runs trials and yields each record as it finishes, in any order."""
