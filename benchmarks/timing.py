"""What suites measure with: a race on shared questions, and a call under hard limits."""

import contextlib
import math
import random
import resource
import statistics
import subprocess
import sys
import sysconfig
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module, metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any

_GIGABYTES = 4


@dataclass(frozen=True, kw_only=True)
class Row:
    """One line of the table. Times are in seconds."""

    job: str
    peer: str = ""
    ours: float | None = None
    theirs: float | None = None
    target: str = ""
    met: bool | None = None
    note: str = ""
    other_times: Mapping[str, float] = field(default_factory=dict)
    """More of dpcalc's times, by the heading of their column."""


@dataclass(frozen=True, kw_only=True)
class Peer:
    """Another library's way to do a job."""

    package: str
    """The name that pip installs it by."""
    module: str
    """What must import, or the peer is skipped."""
    answer: Callable[[Any], object]
    setting: str = ""
    target: float | None = None
    """How many times faster dpcalc must be."""
    never_faster: bool = False
    """Whether the target also asks that dpcalc win on every question."""
    limit: float | None = None
    """Seconds after which an answer is stopped, and counted at the time that it had used."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one call cost and gave."""

    seconds: float
    value: Any = None
    error: str = ""
    stopped: bool = False
    peak_bytes: int = 0


def cpu_seconds() -> float:
    """The CPU time of this process and of its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def log_uniform(rng: random.Random, least: float, most: float) -> float:
    """A draw that is as likely in each decade."""
    return math.exp(rng.uniform(math.log(least), math.log(most)))


def race(
    job: str,
    questions: Sequence[Any],
    ours: Callable[[Any], object],
    peers: Sequence[Peer],
    clock: Callable[[], float] = cpu_seconds,
) -> Iterator[Row]:
    """Put each question once to dpcalc and to each peer, and yield a row for each peer.

    The first question only warms up. Where both sides return a float, the row says how they compare.
    """
    missing = {peer: _why_missing(peer) for peer in peers}
    our_outcomes = []
    outcomes: dict[Peer, list[Outcome]] = {peer: [] for peer in peers if not missing[peer]}
    for question in questions:
        our_outcomes.append(timed(partial(ours, question), clock))
        if our_outcomes[-1].error:
            raise RuntimeError(f"dpcalc failed on {question}: {our_outcomes[-1].error}")
        for peer, theirs in outcomes.items():
            if not peer.limit:
                theirs.append(timed(partial(peer.answer, question), clock))
    # These go last: after a fork, whatever runs next pays a fault for each page that it writes.
    for peer, theirs in outcomes.items():
        if peer.limit:
            theirs += [isolated(partial(peer.answer, question), peer.limit, clock) for question in questions]
    for peer in peers:
        row = Row(job=job, peer=peer.package, ours=_mean(our_outcomes[1:]), target=_target(peer))
        if missing[peer]:
            yield replace(row, note=f"skipped: {missing[peer]}")
        else:
            yield _judged(row, peer, list(zip(our_outcomes, outcomes[peer], strict=True))[1:])


def timed(call: Callable[[], object], clock: Callable[[], float] = cpu_seconds) -> Outcome:
    """Time one call in this process."""
    with warnings.catch_warnings(action="ignore"):
        start = clock()
        try:
            value = call()
        except Exception as error:
            return Outcome(seconds=clock() - start, error=f"{type(error).__name__}: {error}")
        return Outcome(seconds=clock() - start, value=value)


def seconds_of(call: Callable[[], object]) -> float:
    """The CPU time of a call that must not fail."""
    start = cpu_seconds()
    call()
    return cpu_seconds() - start


def run_script(program: str, *words: str, folder: Path | None = None) -> None:
    """Run one of this environment's programs to its end. A failure is raised with what the program said."""
    command = [Path(sysconfig.get_path("scripts"), program), *words]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{program} {' '.join(words)} exited with {ended.returncode}: {ended.stderr}")


def isolated(call: Callable[[], object], limit: float, clock: Callable[[], float] = cpu_seconds) -> Outcome:
    """Time one call in a fork, with its peak memory. It is stopped after `limit` seconds."""
    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        if sys.platform == "linux":
            with contextlib.suppress(ValueError):  # A lower limit is already in force.
                resource.setrlimit(resource.RLIMIT_DATA, (_GIGABYTES << 30, _GIGABYTES << 30))
        outcome = timed(call, clock)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        sender.send(replace(outcome, peak_bytes=peak))

    start = clock()
    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        outcome: Outcome | None = receiver.recv() if receiver.poll(limit) else None
    except EOFError:
        outcome = Outcome(seconds=0, error="the process died")
    finally:
        child.kill()
        child.join()
        receiver.close()
    return outcome or Outcome(seconds=clock() - start, stopped=True)


def _why_missing(peer: Peer) -> str:
    try:
        import_module(peer.module)
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed"
    except Exception as error:
        return f"{peer.module} fails to import ({type(error).__name__})"
    return ""


def _judged(row: Row, peer: Peer, pairs: list[tuple[Outcome, Outcome]]) -> Row:
    """Compare the two sides on the questions that the peer did not fail."""
    name = f"{peer.package} {metadata.version(peer.package)}" + (f", {peer.setting}" if peer.setting else "")
    kept = [(ours, theirs) for ours, theirs in pairs if not theirs.error]
    if not kept:
        return replace(row, peer=name, note=f"the peer failed on every input: {pairs[0][1].error}")
    our_time, their_time = (_mean(side) for side in zip(*kept, strict=True))
    least = min(theirs.seconds / ours.seconds for ours, theirs in kept)
    notes = [f"{len(kept)} inputs", f"least {three_digits(least)}x"]
    if len(kept) < len(pairs):
        notes.append(f"it failed on {len(pairs) - len(kept)} more")
    if stopped := sum(theirs.stopped for _, theirs in kept):
        notes.append(f"{stopped} stopped at {peer.limit:g} s")
    values = [(ours.value, theirs.value) for ours, theirs in kept]
    gaps = [b / a - 1 for a, b in values if isinstance(a, float) and isinstance(b, float) and a > 0]
    if gaps and abs(gap := statistics.median(gaps)) >= 0.001:
        notes.append(f"answers {gap:+.2%}")
    met = None
    if peer.target:
        met = their_time >= peer.target * our_time and (least >= 1 or not peer.never_faster)
    return replace(row, peer=name, ours=our_time, theirs=their_time, met=met, note="; ".join(notes))


def _mean(outcomes: Sequence[Outcome]) -> float:
    return statistics.geometric_mean(outcome.seconds for outcome in outcomes)


def _target(peer: Peer) -> str:
    return f"{peer.target:g}x{', never slower' if peer.never_faster else ''}" if peer.target else ""


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
