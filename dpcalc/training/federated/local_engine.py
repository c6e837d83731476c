"""A Flower `Grid` that calls the clients in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.training.federated.client import Clients
from dpcalc.training.federated.server import run_rounds
from dpcalc.training.isolation import repeatable
from dpcalc.training.task import Task

Answer = Callable[[Sequence[tuple[Message, Context]]], list[Message]]


def run_in_process(task: Task, trials: Sequence[Trial]) -> list[TrialRecord]:
    with repeatable(), _as_a_server():
        return run_rounds(task, trials, LocalGrid(Clients(task).answer, len(task.shares)))


class LocalGrid(Grid):
    """`answer` gets the messages that are sent together. They are no copies, so it must not change them."""

    def __init__(self, answer: Answer, nodes: int) -> None:
        self._answer, self._run = answer, Run.create_empty(run_id=1)
        self._nodes = range(2, nodes + 2)  # 1 is the server.
        # A group of messages is a trial, and a node keeps a state for each.
        self._context = cache(
            lambda node, _: Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})
        )
        self._replies: dict[str, Message] = {}
        self._ids = map(str, count())

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        requests = [
            (each, self._context(each.metadata.dst_node_id, each.metadata.group_id)) for each in messages
        ]
        replies = {next(self._ids): reply for reply in self._answer(requests)}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(each) for each in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))


@contextmanager
def _as_a_server() -> Iterator[None]:
    """A `Message` takes its sender from globals that Flower's runtimes set. The user's own are put back."""
    before = {name: getattr(TaskIdentity, name) for name in ("_task_id", "_run_id", "_node_id")}
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(TaskIdentity, name, value)
