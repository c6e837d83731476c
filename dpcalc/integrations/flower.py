"""dpcalc as the accountant of Flower's fixed-clipping wrappers."""

from dataclasses import asdict
from enum import Enum
from typing import TYPE_CHECKING, Any

from dpcalc.budget.meter import meter_for
from dpcalc.errors import InputError
from dpcalc.options.option import read
from dpcalc.options.run import Accounting, Target, Unit
from dpcalc.plans.saved.flower import SCHEMA_VERSION, history
from dpcalc.runs.run import Run, compose

if TYPE_CHECKING:
    from flwr.supercore.privacy_accounting import GaussianPrivacyEvent, PrivacyConfig, PrivacySpent


class Accountant:
    """Flower's `PrivacyAccountant`, with proven bounds. A plan's `flower` stage reads its state.

    The adjacency is the one that `config` names, unless another is given.
    """

    def __init__(self, config: "PrivacyConfig", *, adjacency: str | None = None) -> None:
        self._config = config
        self._adjacency = read(Unit, {"adjacency": adjacency}).get("adjacency")
        self._rounds: list[dict[str, Any]] = []

    @property
    def config(self) -> "PrivacyConfig":
        return self._config

    @property
    def num_releases(self) -> int:
        return sum(int(each["count"]) for each in self._rounds)

    def compose(self, event: "GaussianPrivacyEvent", count: int = 1) -> None:
        """Record rounds that were released."""
        rounds = self._with(event, count)
        self._run(rounds[-1:])  # What cannot be accounted is refused before it is recorded.
        self._rounds = rounds

    def get_epsilon(self, delta: float) -> float:
        return self._epsilon(self._rounds, delta)

    def get_delta(self, epsilon: float) -> float:
        stated = read(Target, {"epsilon": epsilon})["epsilon"]
        if not self._rounds:
            return 0.0
        run = self._run(self._rounds)
        meter = meter_for(run, {})
        return float(meter.method.delta(run, stated, meter.tolerance).upper)

    def get_privacy_spent(self, delta: float | None = None) -> "PrivacySpent":
        # Whoever has a config has imported Flower, so this import starts nothing.
        from flwr.supercore.privacy_accounting import PrivacySpent

        delta = self._config.target_delta if delta is None else delta
        return PrivacySpent(self.get_epsilon(delta), delta, self.num_releases, accounting_method="pld")

    def would_exceed(
        self, event: "GaussianPrivacyEvent", max_epsilon: float | None = None, count: int = 1
    ) -> bool:
        """Whether so many more rounds are not proven to stay inside the budget. Nothing is recorded."""
        budget = read(Target, {"epsilon": self._config.max_epsilon if max_epsilon is None else max_epsilon})
        if not budget:
            raise InputError("There is no budget. Give `max_epsilon`, here or in the PrivacyConfig.")
        return bool(self._epsilon(self._with(event, count), self._config.target_delta) > budget["epsilon"])

    def state_dict(self) -> dict[str, object]:
        """The state in the form of Flower's own accountant, ready for JSON."""
        return self._state(list(self._rounds))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over the rounds of this accountant or of Flower's own, if they were under the same config."""
        if state.get("config") != self._state([])["config"]:
            raise InputError("The state was saved under another PrivacyConfig. Give the accountant that one.")
        if state.get("compositions") != []:
            history(state)
        self._rounds = list(state["compositions"])

    def _with(self, event: "GaussianPrivacyEvent", count: int) -> list[dict[str, Any]]:
        if event.population_size != self._config.population_size:
            raise InputError("The event's population_size is not the PrivacyConfig's. Give both the same.")
        return [*self._rounds, {"event": asdict(event), "count": count}]

    def _state(self, rounds: list[dict[str, Any]]) -> dict[str, object]:
        config = {
            name: each.value if isinstance(each, Enum) else each
            for name, each in asdict(self._config).items()
        }
        return {
            "schema_version": SCHEMA_VERSION,
            "backend": "dpcalc",
            "config": config,
            "compositions": rounds,
        }

    def _run(self, rounds: list[dict[str, Any]]) -> Run:
        return compose([history(self._state(rounds))], self._adjacency, level="client")

    def _epsilon(self, rounds: list[dict[str, Any]], delta: float) -> float:
        values = read(Accounting, {"delta": delta})
        if not rounds:
            return 0.0
        run = self._run(rounds)
        return float(meter_for(run, values).epsilon(run).upper)
