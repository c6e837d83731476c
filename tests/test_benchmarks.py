"""The frame of the benchmarks. Clocks are fake here: nothing depends on the machine's speed."""

import importlib
import time
from pathlib import Path

import pytest


@pytest.fixture
def frame(monkeypatch):
    """The benchmarks are no part of the installed package."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return importlib.import_module("benchmarks.page"), importlib.import_module("benchmarks.timing")


def test_a_suite_rewrites_only_its_own_section(frame):
    page, timing = frame
    kept = timing.Row(job="kept | job", peer="peer", ours=0.002, theirs=3, other_times={"Large": 4})
    only_b = page.updated("", "b", [kept], "Method of b.", "a laptop")
    text = page.updated(only_b, "a", [timing.Row(job="stale")], "Stale method.", "a laptop")
    text = page.updated(text, "a", [timing.Row(job="new", target="4x", met=False)], "New.", "a server")

    a = "\n## a\n\nNew. The machine is a server.\n\n| Job | Target |\n|---|---|\n| new | 4x: **missed** |\n"
    assert text == only_b.replace("\n## b\n", a + "\n## b\n")
    assert text.endswith("| kept \\| job | 2 ms | 4 s | 1,500x peer |\n")
    assert text.count("a laptop") == 1


def test_a_race_compares_geometric_means_on_the_questions_that_both_answer(frame):
    _, timing = frame
    now = [0.0]

    def spend(seconds):
        now[0] += seconds
        return 1.0

    their_times = {1000: 1, 1: 0.5, 4: 800}
    peers = [
        timing.Peer(package="numpy", module="numpy", answer=lambda n: spend(their_times[n]), target=9),
        timing.Peer(
            package="numpy",
            module="numpy",
            answer=lambda n: spend(their_times[n]),
            target=9,
            never_faster=True,
        ),
        timing.Peer(package="absent", module="an_absent_peer", answer=spend, target=9),
    ]
    plain, strict, absent = timing.race("job", [1000, 1, 4, 16], spend, peers, clock=lambda: now[0])

    assert (plain.ours, plain.theirs) == pytest.approx((2, 20))
    assert "failed on 1 more" in plain.note
    assert (plain.met, strict.met, absent.met) == (True, False, None)
    assert absent.note == "skipped: an_absent_peer is not installed"


def test_an_isolated_call_reports_its_value_its_error_or_its_stop(frame):
    _, timing = frame
    large = timing.isolated(lambda: len(b"x" * 50_000_000), 30)
    assert large.value == 50_000_000 < large.peak_bytes
    assert "ZeroDivisionError" in timing.isolated(lambda: 1 / 0, 30).error
    assert timing.isolated(lambda: time.sleep(30), 0.05).stopped
