import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_study_of_samplers_has_a_line_for_each(capsys):
    example = runpy.run_path(EXAMPLES / "samplers.py")
    example["main"](
        ["--epsilons", "2", "--batch-size", "100", "--epochs", "2", "--seeds", "1", "--jobs", "1"]
    )
    cells = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    sigmas = {training: float(sigma) for _, training, sigma, *_ in cells}
    assert len(sigmas) == 6
    assert sigmas["dp-sgd, balls-in-bins"] < sigmas["dp-sgd, shuffle"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_opacus_scores_what_was_foretold_for_a_rare_label():
    result, scores = runpy.run_path(str(EXAMPLES / "with_opacus.py"))["rare_label"](None)
    assert result.metric == "auc"
    assert scores.mean() > 0.85
    assert scores.mean() == pytest.approx(result.rows[result.recommended.row].test_score, abs=0.02)
