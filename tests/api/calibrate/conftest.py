import pytest

from dpcalc.calibration.selection import Rules


@pytest.fixture
def any_score_will_do(monkeypatch):
    """For tests of what follows a pick, whose trials are too short to learn."""
    monkeypatch.setattr(Rules, "_with_doubt", lambda self, choice, rows: choice)
