import csv
import json

import pytest

from dpcalc.cli.app import load

KEYS = {
    "gdp": ({"mu", "delta_floor", "mu_clt", "regret", "advantage", "epsilon", "delta"}, {"fpr", "tpr"}),
    "federated": (
        {"epsilon", "delta", "level"},
        {"client", "dataset_size", "q", "steps", "sigma", "epsilon"},
    ),
}
THREE = "federated --client-sizes 500,5000,50000 --batch-size 64 --sigma 1.1 --rounds 20"


@pytest.mark.parametrize("name", KEYS)
def test_the_examples_in_help_run_in_every_format(run, name):
    keys, row_keys = KEYS[name]
    for example in load(name).examples:
        line = example.removeprefix("dpcalc ")
        record = json.loads(run(f"{line} --json")[1], parse_constant=pytest.fail)
        assert record.keys() >= keys
        rows = list(csv.DictReader(run(f"{line} --format csv")[1].splitlines()))
        for key in row_keys:
            assert [row[key] for row in rows] == [str(row[key]) for row in record["rows"]]
        code, out, err = run(line)
        assert (code, err) == (0, "")
        assert max(map(len, out.splitlines())) <= 80
        assert run(f"{line} --format markdown")[1].startswith(f"**{out.splitlines()[0]}**")


@pytest.mark.parametrize("line", ["gdp --q 0.01 --sigma 1 --epochs 1", "gdp --epsilon 1", THREE])
def test_a_plot_leaves_stdout_clean(run, tmp_path, line):
    code, out, _ = run(f"{line} --json --plot {tmp_path / 'a.svg'}")
    assert (code, json.loads(out)["schema"]) == (0, 1)
    assert b"<svg" in (tmp_path / "a.svg").read_bytes()


def test_the_estimate_is_labelled(run):
    assert "0.25396, an estimate and no bound" in run("gdp --q 0.01 --sigma 4 --epochs 100")[1]


def test_the_gate(run):
    assert run(f"{THREE} --sampling poisson --local-epochs 1 --max-epsilon 10")[0] == 0
    assert run(f"{THREE} --max-epsilon 10")[0] == 2
    code, out, err = run(f"{THREE} --sampling poisson --local-epochs 1 --max-epsilon 2 --json")
    assert (code, json.loads(out)["passed"]) == (1, False)
    assert "--max-epsilon 2 for 2 of 3 clients" in err


def test_a_long_table_shows_the_worst_and_names_stay_text(run):
    sizes = ",".join([*map(str, range(100, 130)), "=[red]\x1b[2J=900"])
    line = f"federated --level client --client-sizes '{sizes}' --sigma 30 --rounds 2"
    out = run(line)[1]
    assert r"the worst client, =[red]\x1b[2J" in out
    assert "JSON and CSV list all 31" in out
    assert run(f"{line} --format csv")[1].splitlines()[31].startswith("'=[red]")
