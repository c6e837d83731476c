from collections import Counter

import numpy as np
import pandas as pd
import pytest

from dpcalc import InputError
from dpcalc.training.data import load


def recordings(seed):
    """Runs of random length, whose one feature is the row's own position."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 400, 24)
    labels, cars = np.repeat(np.arange(24) // 2 % 3, lengths), np.repeat(np.arange(24) % 2, lengths)
    return pd.DataFrame({"place": np.arange(lengths.sum()), "label": labels, "car": cars})


def rows_of(split):
    return split.x[:, 0].long().numpy()


@pytest.mark.parametrize(("seed", "window", "stride"), [(0, 20, None), (1, 20, 1), (2, 30, 7), (3, 8, 20)])
def test_no_window_straddles_anything(seed, window, stride):
    frame = recordings(seed)
    gappy = frame.assign(place=frame.place.where(frame.index % 500 != 77))
    data = load(
        gappy,
        columns="place",
        group="car",
        window=window,
        stride=stride,
        missing="drop",
        unscaled=True,
        seed=seed,
    )
    used = []
    for split in (data.train, data.val, data.test):
        rows = rows_of(split)
        assert rows.shape[1] == window
        assert (np.diff(rows) == 1).all()
        assert (frame.label.to_numpy()[rows] == split.y.numpy()[:, None]).all()
        assert (frame.car.to_numpy()[rows] == split.groups.numpy()[:, None]).all()
        used.append(set(rows.ravel()))
    assert len(set.union(*used)) == sum(map(len, used))
    assert data.examples_per_row == max(Counter(rows_of(data.train).ravel()).values())
    assert ("overlap" in data.unit) == (stride is not None and stride < window)


def test_windows_that_do_not_overlap_are_all_used():
    frame = pd.DataFrame({"speed": np.sin(np.arange(2000)), "label": np.repeat([0, 1], 1000)})
    data = load(frame, window=10)
    assert (len(data.train), len(data.val), len(data.test)) == (140, 30, 30)
    assert data.unit == "one window of 10 rows"
    assert float(data.train.x.std(correction=0)) == pytest.approx(1)
    few = load(frame, window=10, stride=3, limit=50)
    assert len(few.train) + len(few.val) + len(few.test) == 50
    assert few.examples_per_row == 4


def test_a_given_test_series_is_cut_whole():
    frame = pd.DataFrame({"speed": np.sin(np.arange(400)), "label": np.repeat([0, 1], 200)})
    assert len(load(frame, window=10, stride=5, test_data=frame).test) == 2 * 39


def test_a_table_shaped_like_the_driver_data(tmp_path):
    rng = np.random.default_rng(0)
    sensors = pd.DataFrame(rng.normal(size=(4000, 51)).round(2), columns=[f"sensor_{n}" for n in range(51)])
    sensors[["sensor_7", "sensor_8"]] = 0.1
    extra = {"Time(s)": np.arange(4000) % 500 + 1, "Class": np.repeat(list("ABCD"), 1000), "PathOrder": 1}
    path = tmp_path / "drivers.csv"
    sensors.assign(**extra).rename(columns={"sensor_20": "sensor_3"}).to_csv(path, index=False)
    data = load(path, label="Class", window=100, stride=50)
    assert (data.kind, data.classes, data.train.x.shape[1:]) == ("window", tuple("ABCD"), (52, 100))
    assert not data.test.x[:, 7:9].any()
    assert data.unit == "one window of 100 rows (windows overlap: one row is in up to 2 of them)"


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1] * 100, {"window": 10}, "no more than 1 consecutive rows"),
        ([0] * 100 + [1] * 95 + [2] * 5, {"window": 10}, "class '2' has too few consecutive rows"),
        ([0] * 100 + [1] * 100, {"stride": 10}, "Give `window` too"),
        ([0] * 200_000 + [1] * 200_000, {"window": 10_000, "stride": 1}, "limit is 8 GB"),
    ],
)
def test_impossible_windows_are_explained(labels, options, message):
    frame = pd.DataFrame({name: np.sin(np.arange(len(labels))) for name in "abc"}).assign(label=labels)
    with pytest.raises(InputError, match=message):
        load(frame, **options)


def test_windows_of_a_given_test_set_keep_to_its_groups():
    rows = np.arange(600)
    frame = pd.DataFrame({"trip": rows // 15, "level": rows // 15 * 2.0, "label": rows // 300})
    options = {"window": 10, "group": "trip", "keep": "level", "unscaled": True}
    x = load(frame, test_data=frame, **options).test.x
    assert len(x) == 40
    assert (x == x[:, :, :1]).all()
    assert len(load(frame, test_data=frame.drop(columns="trip"), **options).test) == 60
