"""A guess about a table is named in the notes, and an ambiguous case asks."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from dpcalc import InputError
from dpcalc.training.data import load

SIZE = 240
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=SIZE)
BY_CLASS = np.repeat(["ill", "well"], SIZE // 2)
RISING = np.cumsum(RNG.integers(1, 50, SIZE))
DAYS = pd.date_range("2021-11-01", periods=SIZE).strftime("%Y%m%d").astype(int).to_numpy()


def table(**columns):
    return pd.DataFrame({"noise": NOISE, "label": BY_CLASS} | columns)


def repeated(*cells):
    return np.resize(cells, SIZE)


def notes(data):
    return " ".join(data.notes)


@pytest.mark.parametrize("names", ["class,age,survived", "x,y,activity", "activity,x,y", "label,age,target"])
def test_a_doubtful_label_is_asked_for(names):
    with pytest.raises(InputError, match="needs `label`"):
        load(pd.DataFrame(dict.fromkeys(names.split(","), repeated(0, 1))))


@pytest.mark.parametrize(("names", "label"), [("age,Class", "Class"), ("x,y", "y"), ("target,age", "target")])
def test_a_label_found_by_its_name_is_named(names, label):
    data = load(pd.DataFrame(dict.fromkeys(names.split(","), repeated(0, 1))))
    assert f"The label is the column '{label}', by its name" in notes(data)


@pytest.mark.parametrize("codes", [("AAA", "Aaa"), ("AAb", "Aab", "aab"), ("AABBCC", "AaBbCc")])
def test_codes_that_differ_in_case_stay_apart(codes):
    data = load(table(label=repeated(*codes), rating=repeated(*codes)))
    assert (data.classes, data.train.x.shape[1]) == (codes, 1 + len(codes))
    assert notes(data).count("kept apart") == 2


def test_merged_labels_are_named_unless_they_are_rare():
    data = load(table(label=["Gout", "gout", "Flu.", *["flu"] * 117, *["well"] * 120]))
    assert data.classes == ("flu", "Gout", "well")
    assert "Among the merged: 'flu'." in notes(data)
    assert "gout" not in notes(data).lower()


def test_merged_categories_and_held_out_labels_are_noted():
    data = load(table(job=repeated("Nurse", "nurse", "clerk")), test_data=table(job="x", label="ill."))
    assert "Held-out labels are matched" in notes(data)
    assert any("spellings merged" in note and "'job'" in note for note in data.notes)


def test_codes_that_are_one_number_are_asked_about():
    with pytest.raises(InputError, match="row 2, column 'label' repeats an earlier number with other zeros"):
        load(table(label=repeated("250", "401", "250.00")))
    assert load(table(label=repeated("1.00", "2.00"))).classes == ("1", "2")


@pytest.mark.parametrize(
    ("rows", "by_point", "by_comma"),
    [
        ("1,250;2.1;a\n900;3.5;b\n", 1250, 1.25),
        ("1.250\t2\ta\n900\t3\tb\n", 1.25, 1250),
        ("1,250\t2\ta\n900\t3\tb\n", 1250, 1.25),
    ],
)
def test_a_doubtful_mark_is_asked_for(rows, by_point, by_comma, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(rows[5].join(["amount", "other", "label\n"]) + rows * 10)
    with pytest.raises(InputError, match=r"row 2, column 'amount'.*Set `decimal`"):
        load(path)
    for mark, value in (("point", by_point), ("comma", by_comma)):
        assert set(load(path, decimal=mark, unscaled=True).train.x[:, 0].tolist()) == {900, value}


@pytest.mark.parametrize(
    ("cells", "remark"),
    [
        (("$5", "$7"), "a currency"),
        (("5%", "7%"), "percentages as fractions"),
        (("5 kg", "7 kg"), "a unit"),
        (("1,250.5", "7"), "thousands separators"),
        (("1,5", "7"), "decimal commas"),
        (("(5)", "7"), "brackets as a minus"),
    ],
)
def test_what_was_read_into_numbers_is_named(cells, remark):
    assert f"Read as numbers, with {remark}: 'amount'." in load(table(amount=repeated(*cells))).notes


def test_two_currencies_are_not_put_on_one_scale():
    with pytest.raises(InputError, match="column 'price' has amounts in 2 currencies"):
        load(table(price=repeated("$100", "¥15000")))


def test_a_question_mark_is_a_gap_and_a_word_for_one_is_noted():
    data = load(table(job=repeated(" ?", "clerk", "nurse", "NA")), missing="drop")
    assert (len(data.train) + len(data.val) + len(data.test), data.train.x.shape[1]) == (180, 4)
    assert "as a category and not a gap: 'job'" in notes(data)
    assert "Gaps filled: 'job'." in load(table(job=repeated("?", "clerk")), missing="fill").notes


def test_codes_may_mix_numbers_and_capitals_but_one_slip_is_refused():
    data = load(table(diagnosis=repeated("250", "401", "428", "V57")))
    assert data.train.x.shape[1] == 1 + 4
    assert "Taken for codes" in notes(data)
    with pytest.raises(InputError, match="row 0, column 'age' holds text"):
        load(table(age=["X", *repeated("25", "40")[1:]]))


COUNTERS = {
    "rising": RISING + 10**6,
    "falling": -RISING,
    "with gaps in it": np.where(np.arange(SIZE) % 9, RISING, np.nan),
    "several rows each": RISING[::8].repeat(8),
    "text, several rows each": np.char.add("P", RISING[::8].repeat(8).astype(str)),
    "two cohorts": np.roll(RISING, SIZE // 2),
    "counted in each class": np.r_[:200, :40],
    "shuffled row numbers": RNG.permutation(SIZE),
    "dates": DAYS,
    "shuffled dates": RNG.choice(DAYS, SIZE),
    "years": np.arange(SIZE) // 30 + 2015,
    "seconds": 1.7e9 + RISING / 7,
}


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_column_that_numbers_or_dates_the_rows_is_no_feature_under_any_name(kind):
    data = load(table(k=COUNTERS[kind]))
    if data.person:  # Rows that share a number stay in one split.
        assert (data.person.examples, data.train.x.shape[1]) == (8, 1)
    else:
        assert data.fingerprint == load(table()).fingerprint
    assert "Columns left out: 'k'" in notes(data)
    assert load(table(k=COUNTERS[kind]), keep="k", missing="fill").train.x.shape[1] > 1


@pytest.mark.parametrize("values", [RNG.integers(18, 90, SIZE), RNG.normal(25, 4, SIZE)])
@pytest.mark.parametrize("first", [[], ["label"]])
def test_a_feature_that_the_table_is_sorted_by_stays(values, first):
    frame = table(k=values, label=values + RNG.normal(0, values.std(), SIZE) > values.mean())
    data = load(frame.sort_values([*first, "k"]))
    assert data.train.x.shape[1] == 2
    assert "Kept as a feature, though the rows are in its order: 'k'." in data.notes


def test_many_categories_are_spread_out_only_for_a_batch():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{n}": pd.Categorical(rng.integers(100, size=4000)) for n in range(20)})
    frame = frame.assign(amount=rng.normal(size=4000), label=rng.integers(2, size=4000))
    data = load(frame, test_data=frame, unscaled=True)
    expected = torch.tensor(pd.get_dummies(frame.iloc[:, :20]).assign(a=frame.amount).to_numpy("float32"))
    sent = pickle.dumps(data.test.x)
    assert len(sent) < expected.nbytes / 50
    assert torch.equal(pickle.loads(sent)[torch.tensor([7, 3])], expected[[7, 3]])
    assert torch.equal(data.test.x[:], expected)


@pytest.mark.parametrize(
    "times",
    [
        1.7e9 + RISING,
        1.7e12 + RISING,
        [f"2020-W{day // 8 + 1:02}" for day in range(SIZE)],
        ["2020-03", "2020-04"],
    ],
)
def test_times_are_left_out_of_shuffled_rows(times):
    data = load(table(k=np.resize(times, SIZE)).sample(frac=1, random_state=0))
    assert "'k' (a time)" in notes(data)


@pytest.mark.parametrize("orient", ["columns", "split", "table"])
def test_a_table_in_one_json_object_gets_the_fix_and_no_names(orient, tmp_path):
    table().rename(index="Name{}".format).to_json(tmp_path / "table.json", orient=orient)
    with pytest.raises(InputError, match="orient='records'") as raised:
        load(tmp_path / "table.json")
    assert "Name" not in str(raised.value)


def test_copies_of_a_row_stay_in_one_split():
    rng = np.random.default_rng(1)
    once = pd.DataFrame(rng.normal(size=(150, 4))).add_prefix("x").assign(label=rng.integers(0, 2, 150))
    data = load(pd.concat([once] * 4).sample(frac=1, random_state=0).reset_index(drop=True))
    train, val, test = ({tuple(row) for row in part.x.tolist()} for part in (data.train, data.val, data.test))
    assert len(train | val | test) == len(train) + len(val) + len(test) == 150
    assert "copies" in notes(data)


def test_rows_that_are_equal_by_chance_are_no_copies():
    rng = np.random.default_rng(1)
    columns = {"age": rng.integers(18, 90, 2000), "smokes": rng.integers(0, 2, 2000)}
    assert "copies" not in notes(load(pd.DataFrame(columns | {"label": rng.integers(0, 2, 2000)})))
