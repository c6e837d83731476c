"""What `calibrate` decides by itself: the rate, the batch, the metric, and when to recommend nothing."""

import json

import numpy as np
import pandas as pd
import pytest

import dpcalc
from dpcalc.cli.app import main
from dpcalc.errors import InputError

QUICK = {"model": "logistic", "sigmas": [1], "lr": 0.4, "epochs": 3, "jobs": 1}


def rare(size=4000, signal=1.5):
    """About 6% are positive. At the site "east" the features say nothing."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(size, 4))).add_prefix("x")
    table["site"] = random.choice(["north", "east"], size, p=[0.7, 0.3])
    lead = signal * table.x0 * (table.site == "north")
    table["label"] = (random.random(size) < 1 / (1 + np.exp(3.3 - lead))).astype(int)
    return table


def test_a_budget_gets_the_recipe_that_one_rate_would_miss():
    trials, steps = [], []
    result = dpcalc.calibrate(
        epsilon=1, jobs=1, progress=lambda *at: trials.append(at), step_progress=lambda *at: steps.append(at)
    )
    choice, (baseline, *levels) = result.recommended, result.rows
    row = result.rows[choice.row]
    assert row.test_score > 0.82  # A rate of 0.4 reaches 0.71.
    assert (baseline.sigma, [level.batch_size for level in levels]) == (0, [64, 256])
    assert (choice.batch_size, choice.steps, choice.lr, choice.clip) == (row.batch_size, row.steps, row.lr, 1)
    job = {"dataset_size": 1257, "batch_size": choice.batch_size, "steps": choice.steps}
    assert 0.999 < dpcalc.epsilon(sigma=choice.sigma, **job).epsilon <= 1
    for told in (trials, steps):
        assert [done for done, _ in told] == sorted(done for done, _ in told)
        assert all(done <= total for done, total in told)
        assert told[-1][0] == told[-1][1]
    assert len(steps) > 100 * len(trials)


def test_a_search_is_accounted_whole_resumes_and_gives_the_row_of_its_rate(tmp_path, monkeypatch):
    monkeypatch.setattr("dpcalc.report.study.page", lambda _: "")
    options = QUICK | {"lr": "auto", "sigmas": [4], "out": tmp_path}
    result = dpcalc.calibrate(**options)
    row, tried = result.rows[1], len(list((tmp_path / "trials").glob("dp-sgd*")))
    assert tried >= 5
    composed = dpcalc.epsilon(q=row.q, sigma=4, steps=tried * row.steps).epsilon
    assert result.trials_epsilon == pytest.approx(composed, rel=0.01)
    monkeypatch.setattr("dpcalc.training.engines.run_stack", lambda *_: pytest.fail("it trained again"))
    assert dpcalc.calibrate(**options).rows == result.rows
    monkeypatch.undo()
    assert dpcalc.calibrate(**QUICK | {"lr": row.lr, "sigmas": [4]}).rows[1].val_score == row.val_score


@pytest.mark.parametrize("options", [{}, {"per_client": True}, {"level": "client"}])
def test_a_federation_finds_its_rates(options):
    pytest.importorskip("flwr")
    small = {"federated": True, "model": "logistic", "limit": 400, "sigmas": [1], "rounds": 2, "jobs": 1}
    found, fixed = (dpcalc.calibrate(**small | options, lr=lr) for lr in ("auto", 0.05))
    assert len(found.rows) == 2
    assert found.rows[0].val_score > fixed.rows[0].val_score + 0.05
    assert found.federation.centralized[0].val_score > fixed.federation.centralized[0].val_score


def test_a_rare_label_is_scored_by_auc_and_a_tie_does_not_buy_noise():
    options = QUICK | {"sigmas": [8, 30], "epsilon": 2}
    result = dpcalc.calibrate(rare(), **options)
    assert (result.task, result.metric, result.label) == ("classification", "auc", "label")
    assert result.recommended.sigma == result.rows[1].sigma < 2
    assert result.rows[1].pos == result.rows[1].test_score / result.rows[0].test_score
    assert result.rows[1].val_accuracy > 0.9 > result.rows[1].val_score > 0.65


def test_a_lower_loss_is_better():
    result = dpcalc.calibrate(**QUICK | {"sigmas": [0.5, 40]}, metric="loss", max_drop=1)
    baseline, gentle, harsh = result.rows
    assert baseline.val_score < gentle.val_score < harsh.val_score
    assert harsh.test_score == harsh.test_loss > 1
    assert harsh.pos == pytest.approx(1 / harsh.poa)
    assert result.recommended.sigma == 0.5


def test_a_metric_must_suit_the_task():
    with pytest.raises(InputError, match="r2 does not suit classification"):
        dpcalc.calibrate(**QUICK, metric="r2")


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy", "auc", "f1", "loss"])
def test_labels_that_cannot_be_learnt_get_no_recommendation(metric):
    result = dpcalc.calibrate(rare(signal=0), **QUICK, metric=metric, epsilon=9)
    assert {choice.row for choice in result.choices} == {None}
    assert "baseline learns nothing" in result.recommended.reason


def test_a_budget_too_small_to_learn_gets_no_recipe_and_no_plan(tmp_path, capsys):
    plan, page = tmp_path / "privacy.toml", tmp_path / "study" / "report.html"
    trials = "--model logistic --sigmas 0 --lr 0.4 --epochs 3 --jobs 1 --epsilon 0.01 --seed 1"
    assert main(["calibrate", *trials.split(), "--write-plan", str(plan), "--out", str(page.parent)]) == 0
    printed = capsys.readouterr()
    for text in (printed.out, page.read_text(encoding="utf-8")):
        assert "No sigma is recommended" in text
        assert "The best validation accuracy within the budget is" in text
    assert "nothing was written" in printed.out + printed.err
    assert not plan.exists()


def test_class_weights_survive_clipping():
    options = QUICK | {"metric": "balanced-accuracy", "lr": 2}
    plain, weighed = (dpcalc.calibrate(rare(), **options, class_weight=each) for each in (None, "balanced"))
    for before, after in zip(plain.rows, weighed.rows, strict=True):
        assert after.train_score > before.train_score + 0.1
        assert after.epsilon == before.epsilon


def test_slices_are_the_scores_of_their_own_examples():
    result = dpcalc.calibrate(rare(), **QUICK, slices="site", metric="accuracy")
    for place, row in enumerate(result.rows):
        own = [each for each in result.slices if each.row == place]
        assert [each.value for each in own] == ["east", "north"]
        right = sum(each.test_size * each.test_score for each in own)
        assert right == pytest.approx(result.test_size * row.test_score)
    clean_east, clean_north, east, _ = dpcalc.calibrate(rare(), **QUICK, slices="site").slices
    assert clean_north.test_score > clean_east.test_score + 0.15
    assert east.drop == clean_east.test_score - east.test_score


@pytest.mark.parametrize("column", ["site", "surname", "patient"])
def test_a_study_names_no_rare_slice_and_no_person(column, tmp_path, monkeypatch):
    monkeypatch.setattr("dpcalc.report.study.SECTIONS", ())
    table = rare(2000)
    table.loc[:59, "site"] = [f"Secret{number // 6}" for number in range(60)]
    table["surname"] = [f"Secret{number % 25}" for number in range(2000)]
    table["patient"] = [f"Secret{number % 4}" for number in range(2000)]
    options = QUICK | {"columns": ["x0", "x1"], "slices": column, "out": tmp_path}
    result = dpcalc.calibrate(table, **options)
    assert any(each.value.startswith("Secret") for each in result.slices)
    assert not [path for path in tmp_path.rglob("*.*") if "Secret" in path.read_text()]
    assert ("north" in (tmp_path / "report.html").read_text()) == (column == "site")
    monkeypatch.setattr("dpcalc.training.engines.run_stack", lambda *_: pytest.fail("it trained again"))
    assert dpcalc.calibrate(table, **options).slices == result.slices


def test_a_trial_saved_without_scores_gives_the_same_row(tmp_path, monkeypatch):
    monkeypatch.setattr("dpcalc.report.study.page", lambda _: "")
    fresh = dpcalc.calibrate(**QUICK, out=tmp_path)
    for path in (tmp_path / "trials").iterdir():
        saved = json.loads(path.read_text())
        del saved["slices"]
        for part in ("metrics", "curves"):
            saved[part] = {
                key: each for key, each in saved[part].items() if key[-5:] not in ("score", "error")
            }
        path.write_text(json.dumps(saved))
    monkeypatch.setattr("dpcalc.training.engines.run_stack", lambda *_: pytest.fail("it trained again"))
    for old, new in zip(dpcalc.calibrate(**QUICK, out=tmp_path).rows, fresh.rows, strict=True):
        assert (old.val_score, old.pos, old.curves) == (new.val_score, new.pos, new.curves)
        assert old.val_error == pytest.approx(new.val_error)


def test_the_report_leads_with_the_recipe_and_keeps_the_rest_for_verbose(capsys):
    words = ["calibrate", "--model", "logistic", "--sigmas", "1", "--lr", "0.4", "--epochs", "3"]
    assert main([*words, "--max-drop", "0.5"]) == main([*words, "--verbose"]) == 0
    printed = capsys.readouterr()
    short, _, long = printed.out.partition("where you can.")
    assert short.startswith("Recommended: sigma 1, batch 64, 59 steps, rate 0.4, clip norm 1\n")
    assert all(words in " ".join(short.split()) for words in ("price of stability", "price of anarchy"))
    assert [("attack AUC" in text, "Rule max-snr" in text) for text in (short, long)] == [(0, 0), (1, 1)]
    assert "Rule budget" not in long
    assert "Trials: 1/2, 59 of 118 steps, 0:00:" in printed.err


def test_the_batches_that_a_budget_tries_suit_the_job_and_not_its_proxy():
    job = {"target_size": 1_000_000, "target_epochs": 0.05, "epsilon": 1}
    result = dpcalc.calibrate(model="logistic", limit=200, epochs=1, jobs=1, **job)
    assert [row.batch_size for row in result.rows] == [1024, 1024, 4096, 16384]
