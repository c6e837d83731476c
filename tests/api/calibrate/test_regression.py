"""Labels that are amounts, and losses of the user's."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from torch import nn
from torch.nn import functional

import dpcalc
from dpcalc.training.data import load

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
PRICE = (300_000 + 50_000 * (X @ [1, -1, 0.5, 0] + 0.75 * RNG.normal(size=600))).round(2)
HOUSES = pd.DataFrame(X).add_prefix("x").assign(label=PRICE)


def quick(data=HOUSES, **options):
    usual = {"model": "logistic", "sigmas": 1, "lr": 0.1, "epochs": 6, "jobs": 1}
    return dpcalc.calibrate(data, **usual | options)


def squared(outputs, labels):
    return (outputs[:, 0] - labels) ** 2


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (PRICE, "regression"),
        (PRICE.round(), "regression"),
        (np.resize(load_diabetes().target, 600), "regression"),
        (np.arange(600) % 5 / 2, "classification"),
        (np.arange(600) % 30, "classification"),
        (np.arange(600) % 30 + 18, None),
        (np.r_[np.arange(300) % 30, np.zeros(300, dtype=int)], None),
    ],
)
def test_the_task_follows_from_the_label_or_is_asked_for(labels, task):
    for data in ((X, labels), HOUSES.assign(label=labels)):
        if task:
            assert load(data).task == task
        else:
            with pytest.raises(dpcalc.InputError, match="Set `task`"):
                load(data)
            assert len(load(data, task="classification").classes) == 30
        assert load(data, task="regression").classes == ()


def test_a_baseline_reaches_the_r2_of_least_squares(tmp_path):
    data, result = load(HOUSES), quick(out=tmp_path)
    fitted = LinearRegression().fit(data.train.x.numpy(), data.train.y.numpy())
    assert (result.task, result.metric, result.classes) == ("regression", "r2", ())
    assert result.rows[0].test_score == pytest.approx(
        fitted.score(data.test.x.numpy(), data.test.y), abs=0.02
    )
    assert result.rows[0].test_accuracy is None
    assert "R²" in (tmp_path / "report.html").read_text()
    assert quick(out=tmp_path) == result


def test_the_scale_is_the_training_splits_in_any_unit(tmp_path):
    data = load(HOUSES)
    assert (float(data.train.y.mean()), float(data.train.y.std())) == pytest.approx((0, 1), abs=0.002)
    HOUSES.assign(label=[f"${price:,.2f}" for price in PRICE]).to_csv(tmp_path / "t.csv", index=False)
    assert torch.equal(load(tmp_path / "t.csv").test.y, data.test.y)
    assert torch.allclose(load((X, PRICE * 1e200)).test.y, data.test.y, atol=1e-5)
    np.savez(tmp_path / "a.npz", x=X, y=PRICE, x_test=X[:9], y_test=PRICE[:9] + 1e6)
    assert load(tmp_path / "a.npz").test.y.min() > 5
    assert load(HOUSES, test_data=HOUSES[:9].assign(label=PRICE[:9] + 1e6)).test.y.min() > 5


def test_a_window_predicts_its_last_row():
    data = load(HOUSES.assign(x0=PRICE), window=5, stride=2)
    assert np.corrcoef(data.test.x[:, 0, -1], data.test.y)[0, 1] > 0.9999


@pytest.mark.parametrize(
    "options",
    [
        {
            "mechanism": "dp-sgd,input,hidden,weights,gradients,labels",
            "sigmas": 0.3,
            "model": "mlp",
            "lr": 0.03,
        },
        {"federated": True, "partition": "dirichlet:1"},
        {"federated": True, "per_client": True, "sigmas": [1, 2]},
        {"data": HOUSES.assign(who=np.arange(600) // 3), "person": "who"},
        {"data": (X, PRICE), "model": lambda: nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))},
        {"data": (PRICE[:, None, None] / 3e5 * np.ones((8, 8)) - 1, PRICE), "model": "cnn-small"},
    ],
)
def test_every_kind_of_sweep_learns_an_amount(options):
    assert all(row.val_score > 0.4 for row in quick(**options).rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": HOUSES.assign(label=["high", *PRICE[1:]]), "task": "regression"}, "row 0, column 'label'"),
        ({"data": HOUSES.assign(label=[None, *PRICE[1:]])}, "has no value"),
        ({"data": (X, np.r_[np.inf, PRICE[1:]])}, "index 0 has no label"),
        ({"data": (X, ["a", "b"] * 300), "task": "regression"}, "not all numbers"),
        ({"data": (X, np.ones(600)), "task": "regression"}, "single value"),
        ({"data": None, "task": "regression"}, "labels are classes"),
        ({"task": "classification"}, "set `task` to regression"),
        ({"metric": "auc"}, "does not suit regression"),
        ({"model": lambda: nn.Linear(4, 2)}, "1 output"),
        ({"federated": True, "stop_at_accuracy": 0.5}, "has an accuracy"),
        ({"loss": "l1"}, "must be a function"),
        ({"loss": lambda outputs, labels: squared(outputs, labels).mean()}, r"returns shape \(\)"),
        ({"loss": lambda outputs, labels: (outputs - labels) ** 2}, r"returns shape \(8, 8\)"),
        ({"loss": lambda outputs, labels: squared(outputs, labels) / len(labels)}, "alone than in a batch"),
        ({"loss": lambda outputs, labels: squared(outputs, labels - labels.mean())}, "alone than in a batch"),
        ({"loss": lambda outputs, labels: squared(outputs, labels).detach()}, "no gradient"),
        ({"loss": lambda outputs: outputs}, "raised TypeError"),
    ],
)
def test_what_cannot_be_learnt_is_explained(options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        quick(**options)


def test_the_tasks_own_loss_by_hand_gives_the_same_rows():
    for data, loss in ((HOUSES, squared), ((X, PRICE > 3e5), nn.CrossEntropyLoss(reduction="none"))):
        for own, usual in zip(quick(data, loss=loss).rows, quick(data).rows, strict=True):
            assert (own.test_score, own.test_loss) == pytest.approx(
                (usual.test_score, usual.test_loss), rel=1e-4
            )


def test_a_loss_that_branches_on_values_trains_too():
    def absolute(outputs, labels):
        return torch.stack([gap if gap > 0 else -gap for gap in outputs[:, 0] - labels])

    plain = quick(loss=lambda outputs, labels: (outputs[:, 0] - labels).abs(), epochs=1)
    assert quick(loss=absolute, epochs=1).rows[1].test_loss == pytest.approx(
        plain.rows[1].test_loss, rel=1e-4
    )


def test_outputs_of_another_shape_are_scored_by_what_can_read_them():
    def binary(outputs, labels):
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.float(), reduction="none")

    def gaussian(outputs, labels):
        return squared(outputs, labels) / outputs[:, 1].exp() + outputs[:, 1]

    result = quick((X, PRICE > 3e5), model=lambda: nn.Linear(4, 1), loss=binary, lr=0.5)
    assert (result.metric, result.rows[0].val_score > 0.75) == ("accuracy", True)
    result = quick(model=lambda: nn.Linear(4, 2), loss=gaussian)
    assert (result.metric, result.rows[0].test_score) == ("loss", result.rows[0].test_loss)
    assert result.rows[0].test_loss < 0


def test_a_study_tells_losses_apart_by_their_constants(tmp_path):
    def trials_after(delta):
        def huber(outputs, labels):
            return functional.huber_loss(outputs[:, 0], labels, reduction="none", delta=delta)

        quick(loss=huber, epochs=1, out=tmp_path)
        return len(list((tmp_path / "trials").iterdir()))

    assert [trials_after(delta) for delta in (8, 8, 9)] == [2, 2, 4]


@pytest.mark.parametrize(
    ("last", "loss"),
    [
        (nn.Identity, functional.binary_cross_entropy_with_logits),
        (nn.Sigmoid, functional.binary_cross_entropy),
        (nn.Sigmoid, functional.mse_loss),
    ],
)
def test_one_output_is_read_as_its_loss_reads_it(last, loss):
    result = dpcalc.calibrate(
        (X, X[:, 0] > 0),
        model=lambda: nn.Sequential(nn.Linear(4, 1), last()),
        loss=lambda outputs, labels: loss(outputs[:, 0], labels.float(), reduction="none"),
        sigmas=[1],
        lr=2,
        epochs=5,
    )
    assert result.rows[0].test_accuracy > 0.9
