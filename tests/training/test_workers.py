import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

from dpcalc.calibration import progress
from dpcalc.calibration.trials import Trial, TrialRecord
from dpcalc.errors import InputError, TrainingError
from dpcalc.training import pool, workers
from dpcalc.training.devices import gpus_for

TRIALS = [Trial(steps=steps, batch_size=1, lr=1) for steps in (1, 2, 3, 4)]


@pytest.fixture(autouse=True)
def spawned(monkeypatch):
    """Whether pytest's process has other threads depends on the tests that came before."""
    monkeypatch.setattr(workers, "can_fork", lambda: False)


def engine_of(run, jobs, gpus=()):
    return workers.LocalEngine(
        lambda stack: map(run, stack), lambda trials, _: [[trial] for trial in trials], jobs, gpus
    )


def run_locally(run, trials, jobs):
    with closing(engine_of(run, jobs)) as engine:
        yield from engine.run(trials)


def processes(count, lock=None):
    """The processes that the trials ran in."""
    records = list(
        run_locally(
            lambda t: TrialRecord(trial=t, steps_taken=os.getpid(), clip=lock and 1), TRIALS, jobs=count
        )
    )
    assert sorted(record.trial.steps for record in records) == [1, 2, 3, 4]
    return {record.steps_taken for record in records}


def test_a_short_sweep_starts_no_worker():
    assert processes(None) == {os.getpid()}


def test_workers_serve_every_round_and_are_gone_afterwards():
    with closing(engine_of(lambda t: TrialRecord(trial=t, steps_taken=os.getpid()), 2)) as engine:
        used = {record.steps_taken for _ in range(3) for record in engine.run(TRIALS)}
    assert len(used) <= 2
    assert os.getpid() not in used
    assert not any(map(psutil.pid_exists, used))


def test_each_worker_sees_a_gpu_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    assert [gpus_for(name) for name in ("cpu", "cuda", "cuda:1")] == [[], ["5", "3"], ["3"]]

    def run(trial):
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return TrialRecord(trial=trial, steps_taken=int(os.environ["CUDA_VISIBLE_DEVICES"]))

    with closing(engine_of(run, 2, gpus_for("cuda"))) as engine:
        assert {record.steps_taken for record in engine.run(TRIALS)} == {5, 3}


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(TrainingError, match="worker process died"):
        list(run_locally(lambda _: os._exit(1), TRIALS, jobs=2))


def test_what_cannot_be_sent_runs_here_unless_jobs_were_asked_for(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_WORTH_WORKERS", 0)
    assert processes(None, threading.Lock()) == {os.getpid()}
    with pytest.raises(InputError, match="Set `jobs` to 1"):
        processes(2, threading.Lock())


@pytest.fixture
def long_sweep(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_WORTH_WORKERS", 0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)


def test_a_long_sweep_trains_here_too_and_keeps_a_workers_trial_after_a_failure(long_sweep, tmp_path):
    parent, second = os.getpid(), tmp_path / "the worker has a second trial"
    trials = [Trial(steps=steps, batch_size=1, lr=1) for steps in range(1, 7)]
    seen = tmp_path / "the worker had one"

    def run(trial):
        if os.getpid() != parent:
            (second if seen.exists() else seen).touch()
        elif trial != trials[0]:
            deadline = time.monotonic() + 60
            while not second.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            raise TrainingError("failed here")
        return TrialRecord(trial=trial, steps_taken=os.getpid(), clip=None)

    kept = []
    with pytest.raises(TrainingError, match="failed here"):
        kept.extend(record.steps_taken for record in run_locally(run, trials, jobs=None))
    (worker,) = set(kept) - {parent}
    assert not psutil.pid_exists(worker)


def test_a_long_sweep_of_one_stack_is_shared_out(long_sweep):
    def run(stack):
        return [TrialRecord(trial=trial, steps_taken=len(stack)) for trial in stack]

    def stacks(trials, ways):
        return [trials[start::ways] for start in range(ways)]

    trials = [Trial(steps=1, batch_size=1, lr=1, seed=seed) for seed in range(9)]
    with closing(workers.LocalEngine(run, stacks, None)) as engine:
        assert [record.steps_taken for record in engine.run(trials)] == [1] + [4] * 8


def test_a_daemon_process_trains_alone_unless_jobs_were_asked_for(long_sweep, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert processes(None) == {os.getpid()}
    with pytest.raises(InputError, match="daemon process"):
        processes(2)


def test_large_data_limits_the_workers_on_a_cpu_but_not_the_gpus(long_sweep, monkeypatch):
    monkeypatch.setattr(workers, "_BYTES_FOR_COPIES", 1500)
    assert [workers._workers(bytes(1000), None, gpus)[0] for gpus in (0, 4)] == [1, 4]


def test_a_long_sweep_runs_each_trial_once(long_sweep):
    assert len(processes(None) - {os.getpid()}) <= 1


@pytest.mark.parametrize("jobs", [2, None])
def test_a_worker_is_heard_while_its_stack_trains(jobs, long_sweep, tmp_path):
    """Without `jobs`, this process is in the middle of a stack of its own."""
    parent, heard, steps = os.getpid(), tmp_path / "heard", []

    def run(trial):
        record, deadline = TrialRecord(trial=trial, steps_taken=os.getpid()), time.monotonic() + 60
        if os.getpid() != parent:
            progress.ON_STEP.get()(trial, 7)
            progress.ON_RECORD.get()(record)
        while trial != TRIALS[0] and not heard.exists():
            assert time.monotonic() < deadline
            progress.ON_STEP.get()(trial, 1)
            time.sleep(0.01)
        return record

    with progress.listening(lambda _, count: steps.append(count), lambda _: heard.touch()):
        assert len(list(run_locally(run, TRIALS, jobs))) == 4
    assert 7 in steps


def test_what_a_worker_scored_before_it_died_is_kept():
    def run(trial):
        progress.ON_RECORD.get()(TrialRecord(trial=trial, steps_taken=1))
        os._exit(1)

    kept = []
    with progress.listening(print, kept.append), pytest.raises(TrainingError, match="worker process died"):
        list(run_locally(run, TRIALS, jobs=2))
    assert kept


FORKING = """
import contextlib, gc, io, os, tempfile, threading
import joblib, psutil
from joblib.externals.loky import process_executor
import dpcalc
from dpcalc.training import workers

forks = []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
joblib.cpu_count = lambda: 3
job = dict(model="logistic", limit=300, sigmas=[1, 2, 3], steps=40, device="cpu")
alone = dpcalc.calibrate(**job, jobs=1)
workers._STEPS_WORTH_FORKS = 40

# To loky, every worker now seems to leak.
process_executor._MAX_MEMORY_LEAK_SIZE, process_executor._MEMORY_LEAK_CHECK_DELAY = -(10**9), 0
gc.disable()
garbage = tempfile.TemporaryDirectory()
garbage.itself, folder = garbage, garbage.name
del garbage
with contextlib.redirect_stderr(io.StringIO()):
    assert dpcalc.calibrate(**job).rows == alone.rows
assert os.path.exists(folder)
assert len(forks) == 2 and not psutil.Process().children()
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert not workers.can_fork()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_process_with_one_thread_forks_its_workers_and_gets_the_same_rows():
    subprocess.run([sys.executable, "-c", FORKING], env=os.environ | pool.ONE_THREAD, check=True, timeout=120)
