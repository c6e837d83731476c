import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics as peer

from dpcalc.calibration.scores import METRICS, Answers, f1_of


def answers(seed, classes, size=400):
    """With ties, and with classes of unequal size. No classes make a regression."""
    random = np.random.default_rng(seed)
    if not classes:
        labels = random.normal(size=size)
        predictions = 0.5 * labels + random.normal(0, 0.6, size)
        return Answers(losses=(predictions - labels) ** 2, predictions=predictions, labels=labels)
    labels = random.choice(classes, size, p=np.arange(classes, 0, -1) ** 2 / sum(np.arange(classes + 1) ** 2))
    logits = np.round(np.eye(classes)[labels] + random.normal(size=(size, classes)), 1)
    predictions = np.round(log_softmax(logits, axis=1), 9)
    return Answers(losses=-predictions[np.arange(size), labels], predictions=predictions, labels=labels)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_scores_of_classes_equal_scikit_learns(seed, classes):
    given = answers(seed, classes)
    true, said, chances = given.labels, given.predictions.argmax(axis=1), np.exp(given.predictions)
    right = {
        "accuracy": peer.accuracy_score(true, said),
        "balanced-accuracy": peer.balanced_accuracy_score(true, said),
        "auc": peer.roc_auc_score(true, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
        "f1": peer.f1_score(true, said, average="macro"),
        "loss": peer.log_loss(true, chances),
    }
    assert {name: METRICS[name].score(given) for name in right} == pytest.approx(right)
    assert f1_of((1,)).score(given) == pytest.approx(peer.f1_score(true == 1, said == 1))


def test_r2_equals_scikit_learns():
    given = answers(0, 0)
    assert METRICS["r2"].score(given) == pytest.approx(peer.r2_score(given.labels, given.predictions))


@pytest.mark.parametrize(
    ("name", "classes"), [("r2", 0), *((name, count) for name in METRICS if name != "r2" for count in (2, 3))]
)
def test_the_standard_error_is_the_spread_over_fresh_splits(name, classes):
    metric, splits = METRICS[name], [answers(seed, classes) for seed in range(400)]
    spread = np.std([metric.score(split) for split in splits])
    assert np.mean([metric.error(split) for split in splits[:40]]) == pytest.approx(spread, rel=0.12)


def test_copies_of_a_persons_row_do_not_shrink_the_error():
    once, people = answers(0, 2), np.repeat(np.arange(400), 9)
    metric = METRICS["accuracy"]
    assert metric.error(once.of(people), people) == pytest.approx(metric.error(once))
    assert metric.error(once.of(people)) == pytest.approx(metric.error(once) / 3)


def test_labels_that_are_all_alike_have_no_auc_and_no_r2():
    given = answers(0, 2)
    assert METRICS["auc"].score(given.of(given.labels == 0)) is None
    assert METRICS["r2"].score(answers(0, 0).of([3, 3])) is None


@pytest.mark.parametrize("rare", [1, 2])
@pytest.mark.parametrize("name", ["auc", "balanced-accuracy"])
def test_being_right_on_one_or_two_rare_examples_is_within_chance(name, rare):
    labels = (np.arange(200) < rare).astype(int)
    perfect = Answers(losses=np.zeros(200), predictions=log_softmax(np.eye(2)[labels], axis=1), labels=labels)
    assert METRICS[name].score(perfect) == 1
    assert METRICS[name].error(perfect) == pytest.approx(0.5 / rare, rel=1e-3)
