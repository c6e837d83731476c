"""The client who spends the most, found without accounting for every client.

One training with a group's largest rate and batch, most steps and least noise costs at least as much as each
of its members does. A group is opened only if that exceeds what the worst client spends.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from dpcalc.runs.dp_sgd import DpSgd
from dpcalc.runs.federation import Federation
from dpcalc.runs.run import Run
from dpcalc.runs.samplers import BallsInBins, Fixed, Poisson, PublicDraw, Shuffle, Truncated
from dpcalc.runs.stages import Stage

_SMALL_GROUP = 12
"""Up to so many clients are accounted one by one."""
_BRANCHES = 3


class Clients:
    """The clients of a run, of which one without a federation has one."""

    def __init__(self, run: Run) -> None:
        self._run = run
        federations = tuple(stage for stage in run.stages if isinstance(stage, Federation))
        self._trainings, self._places = (
            _unlike(replace(run, stages=federations)) if federations else ([], [0])
        )

    def worst(self, cost: Callable[[Run], float]) -> int:
        """The place of a client whose `cost` bounds that of all. A cost is a bound on what a run spends."""
        if len(self._places) == 1:
            return self._places[0]
        # The costliest comes first and, among equals, a single client.
        waiting = [(-math.inf, len(self._places), self._places)]
        while True:
            _, size, group = heapq.heappop(waiting)
            if size == 1:
                return group[0]
            step = 1 if size <= _SMALL_GROUP else -(-size // _BRANCHES)
            for part in (group[start : start + step] for start in range(0, size, step)):
                run = self._covering(part)
                heapq.heappush(waiting, (-cost(run) if run else -math.inf, len(part), part))

    def most(self, cost: Callable[[Run], float]) -> float:
        """A bound on the `cost` of every client."""
        return cost(self._run.of_client(self.worst(cost)))

    def _covering(self, places: list[int]) -> Run | None:
        if len(places) == 1:
            return self._run.of_client(places[0])
        members = [self._trainings[place] for place in places]
        shared = tuple(stage for stage in self._run.stages if not isinstance(stage, Federation))
        if any(len(stages) + len(shared) < len(self._run.stages) for stages in members):
            return None  # Someone sits a federation out.
        covers = [cover for stages in zip(*members, strict=True) if (cover := _cover(stages))]
        return replace(self._run, stages=(*covers, *shared)) if len(covers) == len(members[0]) else None


@lru_cache(maxsize=1)  # A report asks for the worst client by several measures.
def _unlike(run: Run) -> tuple[list[tuple[Stage, ...]], list[int]]:
    """Each client's trainings, and the place of the first client of each kind, with near kinds together."""
    trainings, clients = [each.stages for each in run.per_client()], run.clients
    first = {stages: place for place, stages in reversed(list(enumerate(trainings)))}
    return trainings, sorted(first.values(), key=lambda at: (clients[at].size or 0, clients[at].sigma))


def _cover(stages: Sequence[Stage]) -> DpSgd | None:
    """A training that dominates one federation's `stages`, where its sampler's cost rises with the rate."""
    trainings = [stage for stage in stages if isinstance(stage, DpSgd)]
    # A full batch can have a lower sensitivity than a sampled one.
    if len(trainings) < len(stages) or len({(each.sampler, each.q == 1) for each in trainings}) > 1:
        return None
    sampler = trainings[0].sampler
    if not isinstance(sampler, Poisson | Fixed | Shuffle | BallsInBins | PublicDraw | Truncated):
        return None
    return replace(
        trainings[0],
        rate=max(each.rate for each in trainings),
        sigma=min(each.sigma for each in trainings),
        steps=max(each.steps for each in trainings),
        stated_epochs=max(each.passes for each in trainings),
        # Under shuffling, a larger batch can hold more of a group.
        stated_batch=max(each.stated_batch or 0 for each in trainings) or None,
        covered=tuple(trainings) if sampler.capped else (),
        stand_in=True,
    )
