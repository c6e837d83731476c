import os

import pytest

# pytest's workers share the cores, and threads that spin for one can make a test 40 times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def any_score_will_do(monkeypatch):
    """For tests of what follows a pick, whose trials are too short to learn."""
    monkeypatch.setattr("dpcalc.calibration.selection.Rules._with_doubt", lambda self, choice, rows: choice)


@pytest.fixture(params=["contour first", "grids only"])
def either_engine(request, monkeypatch):
    """Most Poisson runs never reach the grids, unless `contour` is made to decline them."""
    if request.param == "grids only":
        monkeypatch.setattr("dpcalc.accounting.contour.layout.for_delta", lambda *_, **__: None)
        monkeypatch.setattr("dpcalc.accounting.bounds._by_contour", lambda *_: None)  # It has a cache.
