import runpy
from pathlib import Path


def test_the_search_is_near_the_best_of_the_grid(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "learning_rates.py")
    example["main"](["--data", "breast-cancer", "--sigmas", "4", "--epochs", "3", "--jobs", "1"])
    name, metric, trials, validation, *_ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (name, metric) == ("breast-cancer", "`accuracy`")
    assert float(trials) < len(example["GRID"]) / 2
    assert 0 <= float(validation) < 2
