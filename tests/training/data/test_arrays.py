import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from dpcalc import InputError
from dpcalc.training.data import load

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = np.arange(40) % 2


def positions(data):
    return [split.x[:, 0].long().tolist() for split in (data.train, data.val, data.test)]


def test_digits_are_scaled_images():
    data = load()
    assert (data.kind, data.classes) == ("image", tuple("0123456789"))
    assert (data.train.x.dtype, data.train.y.dtype) == (torch.float32, torch.int64)
    assert (data.train.x * 16).unique().tolist() == list(range(17))


@pytest.mark.parametrize("seed", range(5))
def test_splits_share_out_every_example_and_every_class(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.choice(4, 999, p=[0.7, 0.2, 0.09, 0.01]), 4)
    data = load((np.arange(1000.0), labels), unscaled=True, seed=seed)
    train, val, test = positions(data)
    assert sorted(train + val + test) == list(range(1000))
    assert (len(val), len(test)) == (150, 150)
    assert data.train.y.tolist() == labels[train].tolist()
    assert "a single example, which may be slips: '4'" in data.quoting_notes[0]
    assert set(labels[train]) == set(range(5))
    assert np.abs(np.bincount(labels[test], minlength=5) - 0.15 * np.bincount(labels)).max() < 2


def test_the_seed_decides_the_split_and_the_subset():
    first, again, other = (load((X, Y), limit=20, seed=seed) for seed in (1, 1, 2))
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert (len(first.train), len(first.val), len(first.test)) == (14, 3, 3)


def test_test_features_do_not_reach_the_other_splits():
    *_, test = positions(load((np.arange(40.0), Y), unscaled=True))
    changed = X.copy()
    changed[test] *= 1000
    before, after = load((X, Y)), load((changed, Y))
    assert torch.equal(before.train.x, after.train.x)
    assert torch.equal(before.val.x, after.val.x)
    assert not torch.equal(before.test.x, after.test.x)


class Pairs(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, position):
        return torch.from_numpy(X[position]), int(Y[position])


class Stream(IterableDataset):
    def __iter__(self):
        return ({"x": x, "y": y} for x, y in zip(X, Y, strict=True))


TENSORS = TensorDataset(torch.tensor(X), torch.tensor(Y))


@pytest.mark.parametrize(
    "data",
    [
        (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
        (X.tolist(), Y.astype(str).tolist()),
        (np.asfortranarray(X, dtype=">f8"), Y[:, None].astype(float)),
        (X, np.eye(2)[Y]),
        TENSORS,
        Subset(TENSORS, range(40)),
        Pairs(),
        Stream(),
    ],
)
def test_every_container_gives_the_same_data(data):
    assert load(data).fingerprint == load((X, Y)).fingerprint


def test_a_random_transform_is_seeded_and_leaves_the_global_stream_alone():
    class Noisy(Pairs):
        def __getitem__(self, position):
            return torch.randn(3), position % 2

    state = torch.get_rng_state()
    first = load(Noisy())
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert load(Noisy()).fingerprint == first.fingerprint


def test_only_integer_tensors_are_indices():
    tokens = np.arange(120).reshape(40, 3)
    assert load((torch.tensor(tokens), Y)).train.x.dtype == torch.int64
    assert load((tokens, Y), unscaled=True).train.x.dtype == torch.int64
    assert load((tokens, Y)).train.x.dtype == torch.float32


@pytest.mark.parametrize(
    ("shape", "layout", "kind", "arranged"),
    [
        ((8, 8), None, "image", (1, 8, 8)),
        ((8, 6, 3), None, "image", (3, 8, 6)),
        ((3, 8, 6), None, "image", (3, 8, 6)),
        ((3, 50), None, "window", (3, 50)),
        ((50, 3), "nlc", "window", (3, 50)),
        ((8, 6), "nhw", "image", (1, 8, 6)),
    ],
)
def test_channels_come_second(shape, layout, kind, arranged):
    data = load((np.random.default_rng(0).random((40, *shape)), Y), layout=layout)
    assert (data.kind, data.train.x.shape[1:]) == (kind, arranged)
    assert data.train.x.is_contiguous()


def test_a_third_array_gives_the_groups():
    data = load((X, Y, np.where(Y == 1, "north", "south")))
    assert data.group_names == ("north", "south")
    assert torch.equal(data.train.groups, 1 - data.train.y)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y[1:]), {}, "there are 39 labels"),
        ((np.where(X[5, 1] == X, np.nan, X), Y), {}, r"nan at index \[5, 1\]"),
        ((X, np.where(np.arange(40) == 3, np.nan, Y)), {}, "index 3 has no label"),
        ((X, X[:, 0]), {"task": "classification"}, "measurement or an ID"),
        ((X, X), {}, "one-hot row"),
        ((X, Y * 0), {}, "single class"),
        ((X[:0], Y[:0]), {}, "no examples"),
        ((X[:3], Y[:3]), {}, "Too few examples"),
        (([[1], [1, 2]], [0, 1]), {}, "differ in shape"),
        ((np.full((40, 2), "a"), Y), {}, "not all numbers"),
        ((X.astype(float) * 1e300, Y), {"unscaled": True}, "too large for float32"),
        ((X, Y), {"test_data": (X[:, :2], Y)}, r"shape \(3,\), but .* shape \(2,\)"),
        ((X, Y), {"test_data": (X, Y), "test_fraction": 0.2}, "comes with a test set"),
        ((X, Y), {"window": 5}, "`window` is for tables"),
        ((X, Y), {"layout": "nhwc"}, "names 4 axes"),
        ((X, Y), {"limit": 0}, "`limit` must be"),
        ((X, Y), {"val_fraction": "50%", "test_fraction": 0.5}, "nothing to train on"),
        ((X, Y), {"encoding": "klingon"}, "must be a text encoding"),
        (None, {"label": "kind"}, "built-in digits"),
        (X, {}, "Give a path, a pair"),
        ("~nobody-at-all/such.csv", {}, "does not exist"),
        ("", {}, "is empty"),
    ],
)
def test_bad_input_gets_its_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        load(data, **options)
