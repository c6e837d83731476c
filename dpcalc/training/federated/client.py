"""The Flower `ClientApp`: one round of the one training loop, on one client's share."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from dpcalc.calibration.trials import Trial
from dpcalc.training.federated.weights import Weights, record_of, vector_of
from dpcalc.training.isolation import repeatable
from dpcalc.training.loop import clipper_for, train
from dpcalc.training.partition import part
from dpcalc.training.streams import Streams
from dpcalc.training.task import Task


class Clients:
    """One trial's clients in one process. They train one at a time, so they share a model."""

    def __init__(self, task: Task, identity: str) -> None:
        trial = Trial.read(json.loads(identity))
        assert trial.rounds is not None
        self._shares, self._identity, self._rounds = task.shares, identity, trial.rounds
        at_server = trial.rounds.level == "client" and trial.mechanism == "dp-sgd"
        self._trial = trial.baseline() if at_server else trial
        self._learner = task.learner(trial)
        self._weights = Weights(self._learner.model)
        self._training = task.splits(trial)[0]
        # Made on all the data, so that `clip` auto gives every client the same bound.
        self._clipper = clipper_for(self._learner, self._training.x, self._training.y, self._trial)
        alone = trial.rounds.clients == 1 and trial.mechanism == "none"
        self._centralized = trial.on(len(self._training)) if alone else None

    def train(self, content: RecordDict, state: RecordDict) -> RecordDict:
        config = content.config_records["config"]
        client, number = cast(int, config["client"]), cast(int, config["server-round"])
        own = part(self._training, self._shares[client].train)
        trial = self._trial.on(len(own))
        if self._rounds.sigmas:
            trial = replace(trial, sigma=self._rounds.sigmas[client])
        steps = trial.steps // self._rounds.count
        batches = self._batches(client, state)
        self._weights.load(vector_of(content.array_records["arrays"]))
        taken = train(
            self._learner,
            own.x,
            own.y,
            trial,
            Streams(self._identity, client, number),
            clipper=self._clipper,
            steps=range((number - 1) * steps, number * steps),
            batches=batches,
        )
        position = json.dumps(batches.bit_generator.state, default=np.ndarray.tolist)
        state["batches"] = ConfigRecord({"trial": self._identity, "position": position})
        metrics = MetricRecord({"num-examples": len(own), "equal": 1, "steps": taken})
        if self._clipper:
            metrics["clip"] = self._clipper.sensitivity
        return RecordDict({"arrays": record_of(self._weights.read()), "metrics": metrics})

    def _batches(self, client: int, state: RecordDict) -> np.random.Generator:
        """The client's stream of batches, from where its last round left it.

        A lone client without noise draws those of the centralized baseline, and so can repeat it exactly.
        """
        name = (self._centralized.identity(),) if self._centralized else (self._identity, client)
        batches = Streams(*name).numpy("batches")
        saved = state.config_records.get("batches")
        if saved and saved["trial"] == self._identity:
            batches.bit_generator.state = json.loads(cast(str, saved["position"]))
        return batches


def client_app(clients_of: Callable[[str], Clients]) -> ClientApp:
    """`clients_of` is given a trial's identity, in the process where the app runs."""
    app = ClientApp()

    @app.train()
    def _train(message: Message, context: Context) -> Message:
        try:
            with repeatable():
                clients = clients_of(cast(str, message.content["config"]["trial"]))
                return Message(clients.train(message.content, context.state), reply_to=message)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    return app
