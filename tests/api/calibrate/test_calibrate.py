import json
import math
import statistics
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dpcalc
from dpcalc.accounting import bounds
from dpcalc.runs.releases import Gaussian
from dpcalc.runs.run import Run
from dpcalc.training import mechanisms
from tests.builders import dp_sgd

MECHANISMS = ["dp-sgd", "input", "hidden", "weights", "gradients", "labels"]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def blobs(count=300, seed=0, shape=(6,)):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=count)
    centres = np.random.default_rng(99).normal(size=(3, *shape))
    return (centres[y] + random.normal(size=(count, *shape))).astype(np.float32), y


def quick(data=None, **options):
    defaults = {"sigmas": [1, 4], "epochs": 2, "batch_size": 20, "device": "cpu", "lr": 0.4}
    return dpcalc.calibrate(data or blobs(), **defaults | options)


def epsilon_of(*stages, delta=1e-5):
    return bounds.epsilon(Run(stages=stages), delta, 5e-4).upper


def stage_of(row, **changes):
    return dp_sgd(q=row.q, sigma=row.sigma, steps=row.steps, passes=row.steps, **changes)


@pytest.fixture
def steps_taken(monkeypatch):
    """The noise draws of DP-SGD, counted for each sigma."""
    counts = {}
    compute = mechanisms.DpSgd.compute

    def counted(self, *parts):
        for sigma in self.sigmas:
            counts[sigma] = counts.get(sigma, 0) + 1
        compute(self, *parts)

    monkeypatch.setattr(mechanisms.DpSgd, "compute", counted)
    return counts


@pytest.mark.parametrize("device", DEVICES)
def test_on_the_digits_accuracy_trades_against_epsilon(device):
    result = dpcalc.calibrate(device=device, jobs=1, lr=0.4)
    baseline, *levels = result.rows
    assert (baseline.sigma, baseline.epsilon, baseline.pos, baseline.poa) == (0, None, 1, 1)
    assert baseline.test_accuracy > 0.93
    assert [row.epsilon for row in levels] == sorted((row.epsilon for row in levels), reverse=True)
    assert levels[0].test_accuracy > levels[-2].test_accuracy + 0.15 > levels[-1].test_accuracy + 0.15
    assert result.recommended.rule == "tolerance"
    assert device == "cuda" or result.recommended.sigma in [row.sigma for row in levels]


def test_the_epsilon_shown_is_that_of_the_steps_really_taken(steps_taken):
    result = quick(epochs=1.5, batch_size=11)
    for row in result.rows[1:]:
        assert row.steps == steps_taken[row.sigma] == math.ceil(1.5 * result.train_size / 11)
        run = {"dataset_size": result.train_size, "batch_size": 11, "sigma": row.sigma, "steps": row.steps}
        assert row.epsilon == dpcalc.epsilon(**run).epsilon


def test_until_spent_uses_up_the_budget_with_the_pca_counted(steps_taken):
    result = quick(sigmas=[0.3, 2, 3], epsilon=1.5, until_spent=True, pca=4, pca_sigma=5)
    assert [row.sigma for row in result.rows] == [0, 2, 3]
    assert any("Sigma 0.3" in note for note in result.notes)
    for row in result.rows[1:]:
        assert row.steps == steps_taken[row.sigma]
        assert row.epsilon == pytest.approx(epsilon_of(Gaussian(sigma=5), stage_of(row)))
        assert row.epsilon <= 1.5 < epsilon_of(Gaussian(sigma=5), replace(stage_of(row), steps=row.steps + 1))


def test_the_solved_sigma_joins_the_grid_for_the_planned_job():
    result = quick(sigmas=[0.3], epsilon=2, target_epochs=50, target_size=200_000)
    solved = dpcalc.sigma(epsilon=2, dataset_size=200_000, batch_size=20, epochs=50)
    assert (result.recommended.rule, result.recommended.sigma, result.delta) == ("budget", solved.sigma, 1e-6)
    row = result.rows[result.recommended.row]
    assert (row.q, row.steps, row.epsilon, row.trial_steps) == (1e-4, 500_000, solved.epsilon, 105)


def test_a_pca_that_spends_the_whole_budget_is_out_of_reach():
    with pytest.raises(dpcalc.UnreachableError, match="raise `pca_sigma`"):
        quick(epsilon=0.2, pca=3)


def test_test_data_cannot_change_the_recommendation():
    x, y = blobs(100, seed=1)
    honest, garbled = (quick(test_data=test, epsilon=3) for test in ((x, y), (1e30 * x, (y + 1) % 3)))
    assert honest.choices == garbled.choices
    assert [row.val_accuracy for row in honest.rows] == [row.val_accuracy for row in garbled.rows]
    assert honest.rows[0].test_accuracy > 0.7 > garbled.rows[0].test_accuracy


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "shape"), [("cnn-small", (2, 6, 6)), ("cnn1d", (3, 12))])
def test_all_six_mechanisms_repeat_exactly_and_only_one_has_an_epsilon(model, shape, device):
    options = {"mechanism": MECHANISMS, "sigmas": 0.5, "epochs": 0.5, "model": model, "device": device}
    layout = "nchw" if len(shape) == 3 else "ncl"
    first, second = (quick(blobs(shape=shape), layout=layout, **options) for _ in range(2))
    assert first == second
    assert [row.mechanism for row in first.rows] == ["none", *MECHANISMS]
    assert [row.mechanism for row in first.rows if row.epsilon is not None] == ["dp-sgd"]
    assert len({row.test_loss for row in first.rows}) == 7
    assert all(0 < row.attack_auc < 1 for row in first.rows)
    assert all(np.sum(row.confusion) == first.test_size for row in first.rows)
    assert all((row.feature_maps is not None) == (model == "cnn-small") for row in first.rows[1:])


def test_seeds_give_means_spreads_and_the_composed_cost(tmp_path):
    result = quick(seeds=3, out=tmp_path)
    saved = [json.loads(path.read_text()) for path in (tmp_path / "trials").iterdir()]
    baseline = result.rows[0]
    for row in result.rows:
        losses = [trial["metrics"]["test_loss"] for trial in saved if trial["trial"]["sigma"] == row.sigma]
        assert len(set(losses)) == 3
        assert row.test_loss == pytest.approx(statistics.mean(losses))
        assert row.spread.test_loss == pytest.approx(statistics.stdev(losses))
        assert row.pos == row.test_accuracy / baseline.test_accuracy
        assert row.poa == row.test_loss / baseline.test_loss
    composed = epsilon_of(*(stage_of(row, repeat=3) for row in result.rows[1:]))
    assert result.trials_epsilon == pytest.approx(composed, rel=0.01)
    curves = [row.curves.val_accuracy for row in result.rows]
    assert np.array(result.correlation) == pytest.approx(np.corrcoef(curves))


def test_a_row_does_not_depend_on_the_other_levels_or_on_the_jobs():
    def factory():
        return nn.Sequential(nn.Linear(6, 9), nn.Dropout(0.2), nn.Linear(9, 3))

    alone, among = quick(model=factory, sigmas=4), quick(model=factory, sigmas=[0.5, 4], jobs=2)
    assert alone.rows == (among.rows[0], among.rows[2])


def test_lists_make_a_grid_with_a_baseline_for_each_recipe():
    result = quick(sigmas=1, clip="0.5,auto", lr=[0.1, 0.2], batch_size=[10, 30], epochs=1)
    assert [row.sigma for row in result.rows] == [0, 1, 1] * 4
    assert len({row.label for row in result.rows}) == 12
    best = result.rows[result.baseline_row]
    assert (best.sigma, best.val_score) == (0, max(row.val_score for row in result.rows[::3]))
    for baseline, fixed, auto in zip(*(result.rows[start::3] for start in range(3)), strict=True):
        assert fixed.poa == fixed.test_loss / best.test_loss
        assert fixed.pos == fixed.test_score / best.test_score
        assert (baseline.clip, fixed.clip, auto.epsilon) == (None, 0.5, fixed.epsilon)
        assert auto.clip > 1


@pytest.mark.parametrize("lr", [1e7, 1e30])
def test_a_trial_that_diverges_is_marked_and_never_recommended(lr, tmp_path):
    result = quick(lr=[0.3, lr], epsilon=100, sigmas=1, out=tmp_path)
    assert [row.diverged for row in result.rows] == [row.lr == lr for row in result.rows]
    assert all(choice.row is None or result.rows[choice.row].lr == 0.3 for choice in result.choices)
    assert any("diverged" in note for note in result.notes)


def test_batch_norm_is_refused_before_any_training_but_only_under_dp_sgd():
    def factory():
        return nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Linear(9, 3))

    with pytest.raises(dpcalc.InputError, match="GroupNorm"):
        quick(model=factory, progress=lambda *_: pytest.fail("the sweep started"))
    assert not any(
        row.diverged for row in quick(model=factory, mechanism="input", batch_size=2, lr=0.01).rows
    )


def test_the_users_model_and_data_are_left_as_they_were():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 3))
    x, y = map(torch.from_numpy, blobs())
    before = [x.clone(), model[1].weight.detach().clone()]
    quick((x, y), model=lambda: model, unscaled=True)
    assert all(map(torch.equal, before, [x, model[1].weight]))


def test_a_model_that_raises_in_training_is_a_training_error():
    class Fragile(nn.Linear):
        def forward(self, x):
            assert len(x) <= 3, "too many"
            return super().forward(x)

    with pytest.raises(dpcalc.TrainingError, match="baseline, seed 0, failed: AssertionError: too many"):
        quick(model=lambda: Fragile(6, 3))


def test_feature_maps_use_the_named_image(tmp_path):
    Image.new("RGB", (30, 20), (51, 51, 51)).save(tmp_path / "grey.png")
    options = {"model": "cnn-small", "mechanism": "input", "sigmas": 1, "epochs": 0.1, "lr": 1e-9}
    result = quick(blobs(shape=(3, 6, 6)), feature_image=tmp_path / "grey.png", **options)
    maps = result.rows[1].feature_maps
    assert np.array(result.feature_image) == pytest.approx(np.full((6, 6), 0.2))
    assert np.ptp(np.array(maps.clean)[:, 1:-1, 1:-1], axis=(1, 2)).max() < 1e-3
    assert np.std(np.array(maps.noisy) - maps.clean) > 0.3


def test_an_interrupted_study_resumes_to_the_same_result(tmp_path, steps_taken):
    def interrupt(done, _):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(out=tmp_path, progress=interrupt)
    resumed = quick(out=tmp_path)
    # They were one stack, and each was saved once it was scored, so neither trains again.
    assert steps_taken == {1: 21, 4: 21}
    assert resumed == quick()
    assert (
        json.loads((tmp_path / "results.json").read_text())["rows"][1]["epsilon"] == resumed.rows[1].epsilon
    )
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 4
    assert "<html" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({"select": "max-snr", "target_epochs": 2, "delta": 1e-6}, 3),
        ({"target_epochs": 9}, 0),
        ({"epochs": 1, "target_epochs": 2}, 1),  # A miniature has its job's baseline.
        ({"sigmas": [1, 2]}, 2),
        ({"clip": 2}, 1),
        ({"clipping": "per-layer"}, 1),
        ({"data": blobs(seed=1)}, 0),
        ({"unscaled": True}, 0),
        ({"hidden": 127}, 0),
        ({"seed": 1}, 0),
        ({"epochs": 1}, 0),
        ({"lr_decay": 0.5}, 0),
        ({"optimizer": "adam", "lr": 0.4}, 0),
    ],
)
def test_a_change_reuses_only_the_trials_that_it_leaves_alone(change, reused, tmp_path, monkeypatch):
    monkeypatch.setattr("dpcalc.api.calibrate.study_files", lambda _: {})  # Drawing is the slow part.
    quick(out=tmp_path)
    counts = []
    changed = quick(out=tmp_path, progress=lambda done, _: counts.append(done), **change)
    assert counts[0] == reused
    assert changed == quick(**change)
