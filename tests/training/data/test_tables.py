import gzip

import numpy as np
import pandas as pd
import pytest
import torch

from dpcalc import InputError
from dpcalc.training.data import load

SIZE = 60


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "pay": rng.integers(50_000, 900_000, SIZE) / 100,
            "age": rng.integers(18, 80, SIZE),
            "city": rng.choice(["Köln", "Oslo", "NA"], SIZE),
            "kind": ["yes", "no", "NA"] * (SIZE // 3),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(text, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load(path, **{"label": "kind", **options})

    return read


def as_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def with_line(text, row, line):
    lines = text.split("\n")
    return "\n".join([*lines[: row - 1], line, *lines[row - 1 :]])


def every_x(data):
    return torch.cat([data.train.x, data.val.x, data.test.x])


def test_values_are_those_of_the_table(frame):
    data = load(frame, label="kind", unscaled=True)
    assert data.classes == ("NA", "no", "yes")
    labels = torch.cat([data.train.y, data.val.y, data.test.y])
    found = sorted((*x, data.classes[y]) for x, y in zip(every_x(data).tolist(), labels, strict=True))
    assert found == sorted(
        (float(np.float32(pay)), age, city == "Köln", city == "NA", city == "Oslo", kind)
        for pay, age, city, kind in frame.itertuples(index=False)
    )


def test_numbers_are_standardised_on_the_training_split(frame):
    raw, scaled = (load(frame, label="kind", unscaled=unscaled) for unscaled in (True, False))
    train = raw.train.x[:, :2]
    expected = (raw.test.x[:, :2] - train.mean(0)) / train.std(0, correction=0)
    torch.testing.assert_close(scaled.test.x[:, :2], expected)


def test_a_large_offset_keeps_its_small_differences(frame):
    data = load(frame.assign(age=frame.age + 10**11), label="kind")
    torch.testing.assert_close(data.train.x, load(frame, label="kind").train.x, atol=1e-4, rtol=0)


def german(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "plain": as_csv,
    "semicolons": lambda frame: as_csv(frame, sep=";", decimal=","),
    "semicolons with points": lambda frame: as_csv(frame, sep=";"),
    "tabs": lambda frame: as_csv(frame, sep="\t"),
    "quoted decimal commas": lambda frame: as_csv(frame, decimal=","),
    "byte-order mark": lambda frame: "\ufeff" + as_csv(frame).replace("\n", "\r\n"),
    "old line ends": lambda frame: as_csv(frame).replace("\n", "\r"),
    "title": lambda frame: "Survey, by kind\n\n" + as_csv(frame),
    "padded title": lambda frame: (
        "sep=;\nkind;;;\nExported;2024;;\n;;;\n" + as_csv(frame, sep=";", decimal=",")
    ),
    "empty rows": lambda frame: (
        with_line(with_line(with_line(as_csv(frame), 9, ""), 5, ",,,"), 2, "  ") + "\n\n"
    ),
    "rows end in a separator": lambda frame: as_csv(frame).replace("\n", ",\n").replace(",\n", "\n", 1),
    "header ends in a separator": lambda frame: as_csv(frame).replace("\n", ",\n", 1),
    "spaces": lambda frame: as_csv(frame).replace(",", " , "),
    "capitals in the header": lambda frame: as_csv(frame.rename(columns=str.upper)),
    "capitals in some cells": lambda frame: as_csv(frame).replace("yes", "Yes", 2).replace("Oslo", "OSLO", 1),
    "unseen differences": lambda frame: as_csv(frame).replace("ö", "o\u0308", 2).replace("no", "no\u00a0", 2),
    "a full stop": lambda frame: as_csv(frame).replace("yes", "yes.", 1),
    "thousands": lambda frame: as_csv(frame.assign(pay=frame.pay.map("{:,.2f}".format))),
    "german thousands": lambda frame: as_csv(frame.assign(pay=frame.pay.map(german)), sep=";"),
    "currency": lambda frame: as_csv(frame.assign(pay=frame.pay.map("${:,.2f}".format))),
    "unit": lambda frame: as_csv(frame.assign(age=frame.age.map("{} years".format))),
    "index": lambda frame: frame.set_axis(frame.index * 3).to_csv(),
    "id": lambda frame: as_csv(frame.assign(patientId=np.arange(SIZE) * 7 % 61)),
    "counter": lambda frame: as_csv(frame.assign(n=np.arange(SIZE) + 100)),
    "dates": lambda frame: as_csv(frame.assign(seen=pd.date_range("2024-01-01", periods=3).repeat(20))),
    "seconds": lambda frame: as_csv(frame.assign(**{"Time(s)": np.arange(SIZE) % 30 / 2})),
    "names": lambda frame: as_csv(frame.assign(name=[f"Doe, {n}\nthe {n}th" for n in range(SIZE)])),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_is_the_same_data(form, frame, read):
    assert read(SAVED[form](frame)).fingerprint == load(frame, label="kind").fingerprint


def test_other_containers_hold_the_same_data(frame, read):
    found = [
        read(frame.to_parquet(), "table.parquet"),
        read(frame.set_axis(frame.index[::-1].to_list()).to_parquet(), "table.parquet"),
        read(gzip.compress(as_csv(frame).encode()), "table.csv.gz"),
        read(as_csv(frame).encode("cp1252"), encoding="cp1252"),
        load((frame.drop(columns="kind"), frame.kind)),
        load(frame.astype({"city": "category", "age": "Int64", "pay": object}), label="kind"),
        load(frame.rename(columns={"kind": "Target"})),
    ]
    assert {data.fingerprint for data in found} == {load(frame, label="kind").fingerprint}


def test_one_changed_value_changes_the_fingerprint(frame):
    before = load(frame, label="kind").fingerprint
    for row in range(0, SIZE, 6):
        assert load(frame.assign(age=frame.age + (frame.index == row)), label="kind").fingerprint != before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("10.5,,Oslo,no", "row 9, column 'age' has no value"),
        ("10.5,NA,Oslo,no", "row 9, column 'age' has no value"),
        ("10.5,20,,no", "row 9, column 'city' has no value"),
        ("10.5,20,Oslo,", "row 9, column 'kind' has no value"),
        ("10.5,old,Oslo,no", "row 9, column 'age' holds text among numbers"),
        ("inf,20,Oslo,no", "row 9, column 'pay' is infinite"),
        ("10.5,20,no", "row 9 has 3 cells, but the table has 4"),
        ("10,5,20,Oslo,no", "row 9 has 5 cells"),
        ('10.5,20,"Oslo,no', "row 9 has 3 cells"),
        ('10.5,20,Oslo,"no', "row 9, column 'kind' opens a quote"),
    ],
)
def test_a_fault_is_named_by_its_row_in_the_spreadsheet(line, message, frame, read):
    text = with_line(with_line("Title\n\n" + as_csv(frame), 5, " "), 7, "")
    with pytest.raises(InputError, match=message):
        read(with_line(text, 9, line))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"label": "knid"}, "no column 'knid'.*Did you mean 'kind'"),
        ({}, {"label": None}, "needs `label`.*'pay', 'age', 'city', 'kind'"),
        ({}, {"label": "pay", "task": "classification"}, "column 'pay' has 60 different values"),
        ({}, {"drop": "pay,town"}, r"no column 'town' \(`drop`\)"),
        ({}, {"drop": ["pay", "age", "city"]}, "no column left"),
        ({}, {"group": "kind"}, "both name 'kind'"),
        ({"age": [*(f"{n} kg" for n in range(59)), "2 lb"]}, {}, "row 61, column 'age' holds text"),
        ({"kind": "one"}, {}, "column 'kind' has a single class"),
        ({"kind": ["1", "2", "NA"] * 20}, {}, "row 4, column 'kind' has no value"),
        ({"age": ["unknown"] * 50 + list(range(10))}, {}, "column 'age' holds text among numbers"),
    ],
)
def test_an_unusable_column_is_named(change, options, message, frame, read):
    with pytest.raises(InputError, match=message):
        read(as_csv(frame.assign(**change)), **options)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "table.csv", "holds no table"),
        ("a,kind\n", "table.csv", "holds no table"),
        ("1.5,2,x\n2.5,3,z\n", "table.csv", "Set `no_header`"),
        ("kind,a,kind\nx,1,x\n", "table.csv", "two columns named 'kind'"),
        ("a,kind\nKöln,x\n".encode("utf-16-le"), "table.csv", "name its `encoding`"),
        ("a,kind\n1,x\n", "table.parquet", "cannot be read as Parquet"),
        ("a,kind\n1,x\n", "table.csv.gz", "cannot be read"),
        ("PK", "table.xlsx", "cannot be read as a workbook"),
    ],
)
def test_an_unusable_file_gets_its_cause(content, name, message, read):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_an_ambiguous_mark_is_asked_for(read):
    text = "count;kind\n" + "1.250;a\n900;b\n" * 10
    with pytest.raises(InputError, match=r"row 2, column 'count' holds a number whose mark"):
        read(text)
    assert every_x(read(text, decimal="comma", unscaled=True)).unique().tolist() == [900, 1250]
    assert every_x(read(text, decimal="point", unscaled=True)).unique().tolist() == [1.25, 900]


def test_signs_and_percentages(read):
    cells = ["\u22123", "(4)", "-$5", "50%", "1 000", "1'200", "2e3"]
    data = read("a\tkind\n" + "".join(f"{cell}\t{kind}\n" for cell in cells for kind in "xz"), unscaled=True)
    assert every_x(data).unique().tolist() == [-5, -4, -3, 0.5, 1000, 1200, 2000]


def test_gaps_are_dropped_or_filled_on_request(frame):
    gappy = frame.assign(age=frame.age.where(frame.index % 10 != 0))
    dropped = load(gappy, label="kind", missing="drop")
    assert dropped.fingerprint == load(gappy.dropna(), label="kind").fingerprint
    assert "Rows left out for a missing value: 6 of 60." in dropped.notes
    filled = every_x(load(gappy, label="kind", missing="fill"))
    assert (len(filled), int((filled[:, 1].abs() < 1e-6).sum())) == (SIZE, 6)


def test_columns_are_chosen_and_typed_on_request(frame):
    frame = frame.assign(store_id=np.arange(SIZE) % 4)
    assert "'store_id' (an ID)" in load(frame, label="kind").notes[1]
    assert load(frame, label="kind", columns="Age, store_id").train.x.shape[1] == 2
    assert load(frame, label="kind", drop="city", categorical="store_id").train.x.shape[1] == 2 + 4


def test_ranks_and_bins_are_categories(frame):
    frame = frame.assign(age=pd.cut(frame.age, 4), city=["1st", "2nd", "3rd", "4th", "5th"] * 12)
    assert load(frame, label="kind").train.x.shape[1] == 1 + 4 + 5


def test_only_the_commonest_of_many_categories_get_a_column():
    shops = [f"shop {n % 300}" for n in range(3000)] + ["usual"] * 500
    data = load(pd.DataFrame({"shop": shops, "y": [0, 1] * 1750}))
    assert data.train.x.shape[1] == 100
    assert every_x(data)[:, -1].sum() == 500


def test_a_group_is_no_feature(frame):
    data = load(frame, label="kind", group="city", unscaled=True)
    assert data.train.x.shape[1] == 2
    cities = dict(zip(frame.pay.astype("float32"), frame.city, strict=True))
    assert [data.group_names[n] for n in data.train.groups] == [
        cities[n] for n in data.train.x[:, 0].tolist()
    ]


def test_a_given_test_table_changes_nothing_else(frame):
    other = frame.iloc[:25, ::-1].assign(pay=1e9, city="Lima")
    first, second = (load(frame, label="kind", test_data=test) for test in (frame, other))
    assert torch.equal(first.train.x, second.train.x)
    assert torch.equal(first.val.x, second.val.x)
    assert len(first.train) + len(first.val) == SIZE
    assert [second.classes[y] for y in second.test.y] == list(other.kind)
    assert second.test.x[:, 0].min() > 1000
    assert not second.test.x[:, 2:].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"kind": "yse"}, "a class that the training data lacks"), ({"age": "old"}, "column 'age' holds text")],
)
def test_a_test_table_must_match(change, message, frame):
    with pytest.raises(InputError, match=message):
        load(frame, label="kind", test_data=frame.assign(**change))


def test_a_column_of_lists_is_named(frame):
    with pytest.raises(InputError, match="column 'vector' holds values of type list"):
        load(frame.assign(vector=[[1.0, 2.0]] * SIZE), label="kind")
