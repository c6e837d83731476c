"""The accountant that Opacus's `PrivacyEngine` holds."""

import inspect
import math
import secrets
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

from opacus import PrivacyEngine
from opacus.accountants import IAccountant
from opacus.accountants.utils import get_noise_multiplier

from dpcalc import Accountant, InputError
from dpcalc.integrations.opacus.batches import Epoch
from dpcalc.integrations.opacus.optimizer import OptimizerWatch, is_distributed, require_known
from dpcalc.integrations.opacus.sampler import Draws, description_of, known_sampler, rate_of, watch_sampler
from dpcalc.integrations.opacus.streams import Streams
from dpcalc.options.stages import read_stage
from dpcalc.runs import limits, parsing

Drawn = float | dict[str, Any]
"""A Poisson rate, or else the description of one of dpcalc's samplers."""
History = list[tuple[float, Drawn, int]]
Authors = list[tuple[int, int]]
"""Which accountant recorded how many steps of a history, in order. Two branches can have one history."""

_Entry = TypeVar("_Entry", bound=tuple[Any, ...])
"""Of a history or of its authors. It ends in a number of steps."""

_UNKNOWN_AUTHOR = 0
_ANY_NOISE = limits.Limit(least=0, most=1e100)
"""A schedule that leaves the limits on sigma is recorded all the same."""
_SEARCH_PRECISION = 1e-5
"""The relative width at which Opacus's search for a sigma may end."""


class OpacusAccountant(IAccountant):  # type: ignore[misc]
    """Keeps Opacus's own history of (sigma, q, steps), and bounds it with dpcalc's default accountant."""

    def __init__(self) -> None:
        self.history: History = []
        self._has_recorded = False
        self._author = 1 + secrets.randbits(48)
        self._earlier_authors: Authors = []
        self._counted: tuple[History, Accountant] = [], Accountant()
        self._samplers: list[Draws] = []
        self._streams = Streams(self.__len__)
        self._open_epoch: Epoch | None = None
        """The one that the last entry ends in, if that entry is charged by the epoch."""

    @classmethod
    def mechanism(cls) -> str:
        return "dpcalc"

    def __len__(self) -> int:
        return sum(steps for _, _, steps in self.history)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has the history, and watches nothing."""
        state = {"history": list(self.history), "_has_recorded": self._has_recorded}
        return type(self), (), state | {"_earlier_authors": self._authors()}

    def watch(self, *, optimizer: Any, data_loader: Any, module: Any = None) -> None:
        """Record each update of an Opacus optimiser from now on. `make_private` calls this for you."""
        require_known(optimizer, module)
        streams = None if optimizer.secure_mode else self._streams
        draws = watch_sampler(data_loader, optimizer, streams)
        if is_distributed(optimizer) and not draws.is_sharded:
            raise InputError(
                "Each rank samples all of its loader's records, so an update can hold one several times. "
                "Leave poisson_sampling=True, or give DPDataLoader the whole data set and distributed=True."
            )
        if is_distributed(optimizer):  # Each rank must take rank 0's checkpoint for its own.
            self._earlier_authors, self._author = self._authors(), _UNKNOWN_AUTHOR
        if draws not in self._samplers:
            self._samplers.append(draws)
        place = self._samplers.index(draws)
        draws.salt = lambda: (len(self), place)
        OptimizerWatch(
            optimizer, module, own=draws, samplers=self._samplers, streams=streams, record=self._record
        )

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
        self._count(float(noise_multiplier), float(sample_rate))

    def _record(self, sigma: float, q: float, epoch: Epoch) -> None:
        if epoch is self._open_epoch:
            # The steps of such an epoch are not independent, so they are charged together at the least noise.
            least, drawn, steps = self.history[-1]
            self.history[-1] = (min(least, _ANY_NOISE.number("noise_multiplier", sigma)), drawn, steps + 1)
        else:
            drawn = epoch.description or q
            self._count(sigma, drawn)
            self._open_epoch = epoch if _period(drawn) > 1 else None

    def _count(self, sigma: float, drawn: Drawn) -> None:
        last = self.history[-1] if self.history else None
        if last and tuple(last[:2]) == (sigma, drawn) and last[2] % _period(drawn) == 0:
            self.history[-1] = (sigma, drawn, last[2] + 1)
        else:
            self.history.append((*_level(sigma, drawn), 1))
        self._open_epoch, self._has_recorded = None, True

    def get_epsilon(self, delta: float, **kwargs: object) -> float:
        """A proven upper bound. Opacus passes on keywords that are meant for others; they are ignored."""
        frame = inspect.currentframe()
        if frame and frame.f_back and frame.f_back.f_code is get_noise_multiplier.__code__:
            return _epsilon_in_search(frame.f_back, self.history[0][0], delta)
        return self._caught_up().epsilon(delta)

    def _caught_up(self) -> Accountant:
        """The accountant that answered last, with the steps since, so that it can keep what it composed."""
        counted, accountant = self._counted
        self._counted = [], Accountant()  # An interrupt leaves no accountant that is half done.
        if (news := _still_to_charge(self.history, counted)) is None:
            news, accountant = self.history, Accountant()
        self._counted = list(self.history), _accountant_of(news, accountant)
        return accountant

    def as_accountant(self) -> Accountant:
        """A copy of the history as a `dpcalc.Accountant`, to ask for the steps left or to add releases."""
        return _accountant_of(self.history)

    def state_dict(self, destination: Any = None) -> Any:
        state = super().state_dict(destination)
        state["authors"] = self._authors()
        return state

    def _authors(self) -> Authors:
        own = len(self) - _steps_in(self._earlier_authors)
        return [*self._earlier_authors, (self._author, own)] if own > 0 else list(self._earlier_authors)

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
        total, shared = _steps_in(loaded), _shared_start(loaded, self.history)
        if authors := _stated_authors(state_dict.get("authors"), total):
            shared = min(shared, _shared_start(authors, self._authors()))
        # Going back to the best checkpoint does not undo the later steps, which helped to choose it.
        if shared < total:
            kept_from = shared if self._has_recorded else len(self)
            later_authors = _after(self._authors(), kept_from)
            self._earlier_authors = (authors or [(_UNKNOWN_AUTHOR, total)]) + later_authors
            self.history, self._open_epoch = loaded + _after(self.history, kept_from), None
            self._streams.restart()


def _period(drawn: Drawn) -> int:
    """The steps in which each record has one turn."""
    if not isinstance(drawn, dict):
        return 1
    if drawn["sampling"] == "balls-in-bins":
        return int(-(-drawn["dataset_size"] // drawn["batch_size"]))
    return len(drawn.get("coefficients", [1]))


def _level(sigma: object, drawn: object) -> tuple[float, Drawn]:
    """Plain floats, since a NumPy number would keep a checkpoint from loading with weights_only=True."""
    noise = _ANY_NOISE.number("noise_multiplier", sigma)
    if not isinstance(drawn, dict):
        return noise, limits.Q.number("sample_rate", drawn)
    read_stage(drawn | {"sigma": 1, "steps": 1}, gate=True)
    return noise, drawn


def _stated_authors(stated: object, steps: int) -> Authors:
    """None of them, if a state names none or they do not fit its history."""
    entries = stated if isinstance(stated, list) else []
    are_pairs = all(
        isinstance(each, list | tuple) and list(map(type, each)) == [int, int] for each in entries
    )
    authors = [(author, count) for author, count in entries if count > 0] if are_pairs else []
    return authors if _steps_in(authors) == steps else []


def _steps_in(entries: Sequence[tuple[Any, ...]]) -> int:
    return sum(entry[-1] for entry in entries)


def _shared_start(entries: list[_Entry], others: list[_Entry]) -> int:
    """How many steps come before the two part."""
    rests, shared = (deque[Any](entries), deque[Any](others)), 0
    while all(rests) and rests[0][0][:-1] == rests[1][0][:-1]:
        both = min(rest[0][-1] for rest in rests)
        shared += both
        for rest in rests:
            *kind, steps = rest.popleft()
            if steps > both:
                rest.appendleft((*kind, steps - both))
    return shared


def _after(entries: list[_Entry], skipped: int) -> list[_Entry]:
    """Without so many first steps."""
    rest: list[Any] = []
    for *kind, steps in entries:
        if steps > skipped:
            rest.append((*kind, steps - skipped))
        skipped = max(skipped - steps, 0)
    return rest


def _still_to_charge(history: History, counted: History) -> History | None:
    """What `history` costs beyond `counted`, or None unless it only adds steps to that."""
    if not counted:
        return history
    last = len(counted) - 1
    sigma, drawn, steps = counted[last]
    if len(history) <= last or history[:last] != counted[:last] or history[last][:2] != (sigma, drawn):
        return None
    if history[last][2] < steps:
        return None
    # A period is charged whole from its first step.
    unpaid = history[last][2] - math.ceil(steps / _period(drawn)) * _period(drawn)
    return [(sigma, drawn, unpaid), *history[last + 1 :]] if unpaid > 0 else history[last + 1 :]


def _accountant_of(history: History, earlier: Accountant | None = None) -> Accountant:
    accountant = earlier or Accountant()
    for sigma, drawn, steps in history:
        # More noise than the limit costs no more than the limit does, and less counts as none.
        counted = 0 if sigma < limits.SIGMA.least else min(sigma, limits.SIGMA.most)
        keys: dict[str, Any] = drawn if isinstance(drawn, dict) else {"q": drawn}
        accountant.record(**keys, sigma=counted, steps=steps)
    return accountant


def _epsilon_in_search(search: FrameType, sigma: float, delta: float) -> float:
    """A bound for one trial of `get_noise_multiplier`, on the run that will really follow."""
    epsilon = _accountant_of(_run_sought(search, sigma)).epsilon(delta)
    # Opacus bisects until epsilon is within 0.01 of the target, which a large one may never be.
    state = search.f_locals
    is_narrow = state["sigma_high"] - state["sigma_low"] < _SEARCH_PRECISION * sigma
    if is_narrow and epsilon < state["target_epsilon"]:
        return math.nextafter(state["target_epsilon"], 0)
    return epsilon


def _run_sought(search: FrameType, sigma: float) -> History:
    """The history that the run for which Opacus seeks a sigma would leave.

    Opacus takes any loader to sample at 1/len(loader). It also counts int(epochs / q) steps in floats, which
    can be one fewer than it then runs, as for 3 epochs of 75 batches.
    """
    q, epochs = search.f_locals["sample_rate"], search.f_locals["epochs"]
    if epochs is None:
        return [(sigma, q, search.f_locals["steps"])]
    batches = 1 / parsing.fraction("sample_rate", q)
    asker = search.f_back.f_locals if search.f_back else {}
    if isinstance(asker.get("self"), PrivacyEngine) and not asker.get("poisson_sampling", True):
        sampler = known_sampler(asker["data_loader"])
        q = description_of(sampler) or rate_of(sampler)
    # An epoch that ends inside a period is charged for all of it.
    charged = -(-batches // _period(q)) * _period(q) if _period(q) > 1 else batches
    return [(sigma, q, math.ceil(parsing.fraction("epochs", epochs) * charged))]
