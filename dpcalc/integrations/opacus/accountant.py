"""The accountant that Opacus's `PrivacyEngine` holds."""

import inspect
import math
from collections import deque
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from opacus import PrivacyEngine
from opacus.accountants import IAccountant
from opacus.accountants.utils import get_noise_multiplier

from dpcalc import Accountant, InputError
from dpcalc.integrations.opacus.optimizer import OptimizerWatch, is_distributed, require_known
from dpcalc.integrations.opacus.sampler import Draws, poisson_sampler, watch_sampler
from dpcalc.integrations.opacus.streams import Streams
from dpcalc.runs import limits, parsing

History = list[tuple[float, float, int]]

_ANY_NOISE = limits.Limit(least=0, most=1e100)
"""A schedule that leaves the limits on sigma is recorded all the same."""
_SEARCH_PRECISION = 1e-5
"""The relative width at which Opacus's search for a sigma may end."""


class OpacusAccountant(IAccountant):  # type: ignore[misc]
    """Keeps Opacus's own history of (sigma, q, steps), and bounds it with dpcalc's default accountant."""

    def __init__(self) -> None:
        self.history: History = []
        self._has_recorded = False
        self._samplers: list[Draws] = []
        self._streams = Streams(self.__len__)

    @classmethod
    def mechanism(cls) -> str:
        return "dpcalc"

    def __len__(self) -> int:
        return sum(steps for _, _, steps in self.history)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has the history, and watches nothing."""
        return type(self), (), {"history": list(self.history), "_has_recorded": self._has_recorded}

    def watch(self, *, optimizer: Any, data_loader: Any, module: Any = None) -> None:
        """Record each update of an Opacus optimiser from now on. `make_private` calls this for you."""
        require_known(optimizer, module)
        streams = None if optimizer.secure_mode else self._streams
        draws = watch_sampler(data_loader, streams)
        if is_distributed(optimizer) and not draws.is_sharded:
            raise InputError(
                "Each rank samples all of its loader's records, so an update can hold one several times. "
                "Leave poisson_sampling=True, or give DPDataLoader the whole data set and distributed=True."
            )
        if draws not in self._samplers:
            self._samplers.append(draws)
        OptimizerWatch(optimizer, module, samplers=self._samplers, streams=streams, record=self.step)

    def get_optimizer_hook_fn(self, sample_rate: float) -> Callable[[Any], None]:
        """Start to watch what `make_private` has made, which only its frame shows."""
        frame = inspect.currentframe()
        made = frame.f_back.f_locals if frame and frame.f_back else {}
        if not isinstance(made.get("self"), PrivacyEngine):
            raise InputError(
                "A hook cannot see how batches are drawn. In place of attach_step_hook, call "
                "accountant.watch(optimizer=..., data_loader=..., module=...)."
            )
        self.watch(optimizer=made["optimizer"], data_loader=made["data_loader"], module=made["module"])
        return lambda optimizer: None

    def step(self, *, noise_multiplier: float, sample_rate: float) -> None:
        """Record one update on a Poisson sample."""
        level = float(noise_multiplier), float(sample_rate)
        if self.history and tuple(self.history[-1][:2]) == level:
            self.history[-1] = (*level, self.history[-1][2] + 1)
        else:
            self.history.append((*_level(*level), 1))
        self._has_recorded = True

    def get_epsilon(self, delta: float, **kwargs: object) -> float:
        """A proven upper bound. Opacus passes on keywords that are meant for others; they are ignored."""
        frame = inspect.currentframe()
        if frame and frame.f_back and frame.f_back.f_code is get_noise_multiplier.__code__:
            return _epsilon_in_search(frame.f_back, self.history[0][0], delta)
        return self.as_accountant().epsilon(delta)

    def as_accountant(self) -> Accountant:
        """A copy of the history as a `dpcalc.Accountant`, to ask for the steps left or to add releases."""
        return _accountant_of(self.history)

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
        loaded = [(*_level(sigma, q), limits.STEPS.count("steps", steps)) for sigma, q, steps in history]
        # Going back to the best checkpoint does not undo the later steps, which helped to choose it.
        if _beyond_shared_start(loaded, self.history):
            own = _beyond_shared_start(self.history, loaded) if self._has_recorded else []
            self.history = loaded + own
            self._streams.restart()


def _level(sigma: object, q: object) -> tuple[float, float]:
    """Plain floats, since a NumPy number would keep a checkpoint from loading with weights_only=True."""
    return _ANY_NOISE.number("noise_multiplier", sigma), limits.Q.number("sample_rate", q)


def _beyond_shared_start(history: History, other: History) -> History:
    """The steps of `history` from where it parts from `other`."""
    rest, others = deque(history), deque(other)
    while rest and others and rest[0][:2] == others[0][:2]:
        shared = min(rest[0][2], others[0][2])
        for entries in (rest, others):
            sigma, q, steps = entries.popleft()
            if steps > shared:
                entries.appendleft((sigma, q, steps - shared))
    return list(rest)


def _accountant_of(history: History) -> Accountant:
    accountant = Accountant()
    for sigma, q, steps in history:
        # More noise than the limit costs no more than the limit does, and less counts as none.
        counted = 0 if sigma < limits.SIGMA.least else min(sigma, limits.SIGMA.most)
        accountant.step(sigma=counted, q=q, steps=steps)
    return accountant


def _epsilon_in_search(search: FrameType, sigma: float, delta: float) -> float:
    """A bound for one trial of `get_noise_multiplier`, on the run that will really follow."""
    epsilon = _accountant_of([(sigma, *_run_sought(search))]).epsilon(delta)
    # Opacus bisects until epsilon is within 0.01 of the target, which a large one may never be.
    state = search.f_locals
    is_narrow = state["sigma_high"] - state["sigma_low"] < _SEARCH_PRECISION * sigma
    if is_narrow and epsilon < state["target_epsilon"]:
        return math.nextafter(state["target_epsilon"], 0)
    return epsilon


def _run_sought(search: FrameType) -> tuple[float, int]:
    """The rate and the steps for which Opacus seeks a sigma.

    Opacus takes any loader to sample at 1/len(loader). It also counts int(epochs / q) steps in floats, which
    can be one fewer than it then runs, as for 3 epochs of 75 batches.
    """
    q, epochs = search.f_locals["sample_rate"], search.f_locals["epochs"]
    if epochs is None:
        return q, search.f_locals["steps"]
    batches = 1 / parsing.fraction("sample_rate", q)
    asker = search.f_back.f_locals if search.f_back else {}
    if isinstance(asker.get("self"), PrivacyEngine) and not asker.get("poisson_sampling", True):
        q = poisson_sampler(asker["data_loader"]).sample_rate
    return q, math.ceil(parsing.fraction("epochs", epochs) * batches)
