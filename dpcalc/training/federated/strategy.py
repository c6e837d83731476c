"""Flower's `FedAvg`, made repeatable and strict, and with a guarantee at client level."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from dpcalc.calibration.trials import Trial
from dpcalc.errors import TrainingError
from dpcalc.training.devices import CPU
from dpcalc.training.federated.weights import Vector, record_of, vector_of
from dpcalc.training.noise import Noise
from dpcalc.training.streams import Streams


class StrictFedAvg(FedAvg):
    """Draws the clients that were accounted for, and fails unless each replies.

    `FedAvg` alone draws at random, sums in the order of arrival, and goes on without a client that fails.
    """

    def __init__(self, trial: Trial, names: Sequence[str]) -> None:
        assert trial.rounds is not None
        by = "equal" if trial.rounds.level == "client" else "num-examples"
        super().__init__(fraction_evaluate=0.0, weighted_by_key=by)
        self.trial, self.identity, self.rounds, self._names = trial, trial.identity(), trial.rounds, names
        self.steps: Counter[int] = Counter()
        """What each client has taken."""
        self.clip: float | None = None
        self._asked: dict[int, int] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        nodes = sorted(grid.get_node_ids())
        self._asked = {nodes[client]: client for client in self.rounds.drawn(server_round)}
        messages = []
        for node, client in self._asked.items():
            own = ConfigRecord({"trial": self.identity, "server-round": server_round, "client": client})
            content = RecordDict({"arrays": arrays, "config": own})
            messages.append(Message(content, node, MessageType.TRAIN, group_id=self.identity))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        ordered = [
            self._checked(by_node.get(node), client, server_round) for node, client in self._asked.items()
        ]
        for client, reply in zip(self._asked.values(), ordered, strict=True):
            metrics = reply.content.metric_records["metrics"]
            self.steps[client] += cast(int, metrics["steps"])
            self.clip = cast(float | None, metrics.get("clip", self.clip))
        return self.average(server_round, ordered)

    def average(self, number: int, replies: list[Message]) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return super().aggregate_train(number, replies)

    def _checked(self, reply: Message | None, client: int, number: int) -> Message:
        if reply is not None and not reply.has_error():
            return reply
        if reply is None:
            cause = "it sent no reply"
        elif reply.error.code == ErrorCode.CLIENT_APP_RAISED_EXCEPTION:
            cause = reply.error.reason or "it raised an error"
        else:
            detail = (reply.error.reason or "").partition("\n")[0]
            cause = f"its worker died or was lost, most often for lack of memory ({detail})"
        raise TrainingError(
            f"{self.trial.name}, failed at client {self._names[client]} in round {number}: {cause}"
        )


class ClippedFedAvg(StrictFedAvg):
    """Clips each update to C, and adds N(0, (sigma C / m)^2) to the plain mean of the m updates.

    Flower's own wrapper draws its noise from NumPy's global generator, and raises on an update of zero.
    """

    def __init__(self, trial: Trial, names: Sequence[str], initial: Vector, trained: int) -> None:
        super().__init__(trial, names)
        self._present, self._trained = initial, trained
        self.clip = None if trial.clip == "auto" else trial.clip

    def average(self, number: int, replies: list[Message]) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self.clip is None:
            self.clip = statistics.median(_norm(self._update(reply)) for reply in replies)
        for reply in replies:
            update = self._update(reply)
            if (norm := _norm(update)) > self.clip:
                update *= self.clip / norm
            reply.content["arrays"] = record_of(update)
        mean, metrics = super().average(number, replies)
        assert mean is not None
        deviation = self.trial.sigma * self.clip / len(replies)
        noise = Noise([Streams(self.identity, "server", number)], "noise", CPU)
        # Buffers get no noise, so they keep the server's values.
        self._present = self._present.copy()
        self._present[: self._trained] += (
            vector_of(mean) + noise.like(torch.empty(self._trained), [deviation]).numpy()
        )
        return record_of(self._present), metrics

    def _update(self, reply: Message) -> Vector:
        return (
            vector_of(reply.content.array_records["arrays"])[: self._trained] - self._present[: self._trained]
        )


def _norm(update: Vector) -> float:
    return float(np.sqrt(np.square(update, dtype=np.float64).sum()))
