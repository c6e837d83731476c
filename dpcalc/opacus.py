"""Importing this module registers dpcalc with Opacus, for `PrivacyEngine(accountant="dpcalc")`."""

import inspect
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from opacus import PrivacyEngine
from opacus.accountants import IAccountant, register_accountant
from opacus.accountants.utils import get_noise_multiplier
from opacus.utils.uniform_sampler import (
    DistributedUniformWithReplacementSampler,
    UniformWithReplacementSampler,
)

from dpcalc.api.accountant import Accountant
from dpcalc.errors import InputError
from dpcalc.runs import limits, parsing
from dpcalc.runs.describe import steps_in
from dpcalc.runs.options import DEFAULT_TOLERANCE

NAME = "dpcalc"

_ANY_NOISE = limits.Limit(least=0, most=1e100)
"""A schedule that leaves the limits on sigma is recorded all the same, and refused only when asked about."""
_SEARCH_WIDTH = 0.004
"""Opacus bisects until epsilon is within 0.01 under its target, which a larger error could jump over."""


class OpacusAccountant(IAccountant):  # type: ignore[misc]
    """Keeps Opacus's own history of (sigma, q, steps), and bounds it with dpcalc's default accountant."""

    def __init__(self) -> None:
        self.history: list[tuple[float, float, int]] = []

    @classmethod
    def mechanism(cls) -> str:
        return NAME

    def __len__(self) -> int:
        return sum(steps for _, _, steps in self.history)

    def step(self, *, noise_multiplier: float, sample_rate: float) -> None:
        """Record one update on a Poisson sample."""
        level = _level(float(noise_multiplier), float(sample_rate))
        steps = self.history.pop()[2] if self.history and tuple(self.history[-1][:2]) == level else 0
        self.history.append((*level, steps + 1))

    def get_epsilon(self, delta: float, **kwargs: object) -> float:
        """A proven upper bound. Opacus passes on keywords that are meant for others; they are ignored."""
        frame = inspect.currentframe()
        if steps := _steps_solved_for(frame.f_back if frame else None):
            self.history = [(*self.history[0][:2], steps)]
        accountant = self.as_accountant()
        epsilon = accountant.epsilon(delta)
        if len(self.history) == 1 and _SEARCH_WIDTH / DEFAULT_TOLERANCE < epsilon < 1000:
            return accountant.epsilon(delta, tolerance=_SEARCH_WIDTH / epsilon)
        return epsilon

    def as_accountant(self) -> Accountant:
        """A copy of the history as a `dpcalc.Accountant`, to ask for the steps left or to add releases."""
        accountant = Accountant()
        for sigma, q, steps in self.history:
            # More noise than the limit costs no more than the limit does.
            accountant.step(sigma=min(sigma, limits.SIGMA.most), q=q, steps=steps)
        return accountant

    def get_optimizer_hook_fn(self, sample_rate: float) -> Callable[[Any], None]:
        """The hook that records each update. It refuses batches that are not Poisson samples."""
        frame = inspect.currentframe()
        q = _poisson_rate(frame.f_back if frame else None, sample_rate)

        def record(optimizer: Any) -> None:
            if optimizer.accumulated_iterations > 1:
                raise InputError(
                    "This update adds up several batches, which can hold a record more than once, so it is "
                    "no Poisson sample. Split one large batch with Opacus's BatchMemoryManager instead."
                )
            self.step(noise_multiplier=optimizer.noise_multiplier, sample_rate=q)

        return record

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over the history of this accountant or of one of Opacus's own."""
        history = state_dict.get("history") if isinstance(state_dict, Mapping) else None
        if not isinstance(history, list) or not all(
            isinstance(entry, list | tuple) and len(entry) == 3 for entry in history
        ):
            raise InputError(
                "The state of an Opacus accountant needs a history: a list of (noise_multiplier, "
                f"sample_rate, steps). This one has {parsing.shown(history)}."
            )
        self.history = [
            (*_level(sigma, q), limits.STEPS.count("steps", steps)) for sigma, q, steps in history
        ]


def _level(sigma: object, q: object) -> tuple[float, float]:
    """Plain floats, since a NumPy number would keep a checkpoint from loading with weights_only=True."""
    return _ANY_NOISE.number("noise_multiplier", sigma), limits.Q.number("sample_rate", q)


def _steps_solved_for(caller: FrameType | None) -> int | None:
    """The steps in the epochs for which Opacus seeks a sigma, if that is who asks.

    Opacus counts int(epochs / q) in floats. That can be one fewer than it then runs, as for 3 epochs of 75
    batches, and the training would end over its target.
    """
    if caller is None or caller.f_code is not get_noise_multiplier.__code__:
        return None
    epochs, q = caller.f_locals["epochs"], caller.f_locals["sample_rate"]
    return None if epochs is None else steps_in(parsing.fraction("epochs", epochs), parsing.fraction("q", q))


def _poisson_rate(caller: FrameType | None, sample_rate: float) -> float:
    """The rate at which the loader samples.

    Opacus tells an accountant 1/len(loader) whatever the loader does, so the only sign of a shuffling one is
    in the frame of `make_private`. Whoever attaches the hook by hand states the rate, as with `q`.
    """
    if caller is None or not isinstance(caller.f_locals.get("self"), PrivacyEngine):
        return sample_rate
    sampler = getattr(caller.f_locals.get("data_loader"), "batch_sampler", None)
    if not isinstance(sampler, UniformWithReplacementSampler | DistributedUniformWithReplacementSampler):
        raise InputError(
            "The loader does not draw Poisson samples, so an epsilon from its sampling rate would be far too "
            "low. Leave poisson_sampling=True or, for a loader that shuffles, record each epoch in a "
            'dpcalc.Accountant with sampling="shuffle".'
        )
    return float(sampler.sample_rate)


register_accountant(NAME, OpacusAccountant, force=True)
