"""The Flower `ClientApp`: one round of the one training loop, on each client's share."""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from dpcalc.calibration.trials import Trial
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.federated.weights import Weights, record_of, vector_of
from dpcalc.training.isolation import repeatable
from dpcalc.training.loop import Member, clipper_for, train
from dpcalc.training.stack import Stack
from dpcalc.training.stacking import in_stacks, likeness
from dpcalc.training.streams import Streams
from dpcalc.training.task import Task


class _Federation:
    """What the clients of one trial share."""

    def __init__(self, task: Task, identity: str) -> None:
        trial = Trial.read(json.loads(identity))
        assert trial.rounds is not None
        self._shares, self._identity, self._rounds = task.shares, identity, trial.rounds
        at_server = trial.rounds.level == "client" and trial.mechanism == "dp-sgd"
        self.trial = trial.baseline() if at_server else trial
        self.likeness = likeness(trial)
        self.learner = task.learner(trial)
        self.weights = Weights(self.learner.model)
        self.training = task.splits(trial)[0]
        # Made on all the data, so that `clip` auto gives every client the same bound.
        self.clipper = clipper_for(self.learner, self.training.x, self.training.y, [self.trial])
        alone = trial.rounds.clients == 1 and trial.mechanism == "none"
        self._centralized = trial.on(len(self.training)) if alone else None

    def turn(self, message: Message, state: RecordDict) -> "_Turn":
        config = message.content.config_records["config"]
        client, number = cast(int, config["client"]), cast(int, config["server-round"])
        share = self._shares[client].train
        trial = self.trial.on(len(share))
        if self._rounds.sigmas:
            trial = replace(trial, sigma=self._rounds.sigmas[client])
        steps = trial.steps // self._rounds.count
        member = Member(trial, Streams(self._identity, client, number), share, self._batches(client, state))
        return _Turn(self, member, range((number - 1) * steps, number * steps), message, state)

    def reply(self, turn: "_Turn", weights: Weights) -> Message:
        batches, share = turn.member.batches, turn.member.share
        assert batches is not None
        assert share is not None
        position = json.dumps(batches.bit_generator.state, default=np.ndarray.tolist)
        turn.state["batches"] = ConfigRecord({"trial": self._identity, "position": position})
        metrics = MetricRecord({"num-examples": len(share), "equal": 1, "steps": len(turn.steps)})
        if self.clipper:
            metrics["clip"] = self.clipper.sensitivities[0]
        content = RecordDict({"arrays": record_of(weights.read()), "metrics": metrics})
        return Message(content, reply_to=turn.message)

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


@dataclass(frozen=True, eq=False)
class _Turn:
    """One client's training in one round."""

    federation: _Federation
    member: Member
    steps: range
    message: Message
    state: RecordDict

    def kind(self) -> Hashable:
        return self.federation.likeness, likeness(self.member.trial), self.steps


class Clients:
    """The clients in one process, of any trials. Those that are alike train as one stack."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._federation = cache(partial(_Federation, task))
        self._stacks: dict[int, tuple[Stack, list[Weights]]] = {}

    def answer(self, requests: Sequence[tuple[Message, Context]]) -> list[Message]:
        """A reply to each message, in any order."""
        states = [RecordDict(dict(context.state)) for _, context in requests]
        try:
            with repeatable():
                turns = [self._federation(_identity(each)).turn(each, at.state) for each, at in requests]
                stacks = in_stacks(turns, _Turn.kind, lambda turn: self._task.room(turn.member.trial))
                return [reply for stack in stacks for reply in self._train(stack)]
        except Exception as error:
            if len(requests) == 1:
                reason = f"{type(error).__name__}: {error}"
                return [
                    Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=requests[0][0])
                ]
        # One at a time, the client at fault shows.
        for (_, context), state in zip(requests, states, strict=True):
            context.state = state
        return [reply for request in requests for reply in self.answer([request])]

    def _train(self, turns: Sequence[_Turn]) -> list[Message]:
        first = turns[0].federation
        x, y = first.training.x, first.training.y
        learner, weights, clipper = first.learner, [first.weights], first.clipper
        if self._task.room(turns[0].member.trial):
            learner, weights = self._stack(first.trial, len(turns))
            bounds = [turn.federation.clipper.bounds[0] for turn in turns if turn.federation.clipper]
            clipper = Clipper(learner, x, y, bounds, first.trial.clipping) if bounds else None
        for turn, own in zip(turns, weights, strict=True):
            own.load(vector_of(turn.message.content.array_records["arrays"]))
        train(learner, x, y, [turn.member for turn in turns], clipper=clipper, steps=turns[0].steps)
        return [turn.federation.reply(turn, own) for turn, own in zip(turns, weights, strict=True)]

    def _stack(self, trial: Trial, count: int) -> tuple[Stack, list[Weights]]:
        """Any trial can use it, since a stack's members have nothing but the weights that they are sent."""
        if count not in self._stacks:
            stack = Stack.of([self._task.learner(trial) for _ in range(count)])
            self._stacks[count] = stack, [Weights(member.model) for member in stack.members]
        return self._stacks[count]


def _identity(message: Message) -> str:
    return cast(str, message.content["config"]["trial"])


def client_app(clients_of: Callable[[str], Clients]) -> ClientApp:
    """`clients_of` is given a trial's identity, in the process where the app runs."""
    app = ClientApp()

    @app.train()
    def _train(message: Message, context: Context) -> Message:
        return clients_of(_identity(message)).answer([(message, context)])[0]

    return app
