import pytest


@pytest.fixture
def any_score_will_do(monkeypatch):
    """For tests of what follows a pick, whose trials are too short to learn."""
    monkeypatch.setattr("dpcalc.calibration.selection.Rules._with_doubt", lambda self, choice, rows: choice)
