"""One table in every format, with and without a header."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from dpcalc import InputError
from dpcalc.training.data import load

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "pay": RNG.integers(50_000, 900_000, 60) / 100,
        "age": RNG.integers(18, 80, 60),
        "city": RNG.choice(["Sète", "Köln", "New York"], 60),
        "label": np.sort(RNG.choice(["high", "low"], 60)),
    }
)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
RECORDS = CSV.split("\n", 1)[1]
LINES = FRAME.to_json(orient="records", lines=True, force_ascii=False)
ARFF = (
    "% Staff\n@RELATION staff\n@attribute pay real\n@attribute age integer\n@attribute city string\n"
    "@attribute label {low, high}\n@data\n" + RECORDS.replace("New York", "'New York'")
)
ALIGNED = "".join(f' {a:>8}  {b}\t"{c}"   {d} \n' for a, b, c, d in [FRAME.columns, *FRAME.to_numpy()])
FILES = {
    "cp1252.csv": CSV.encode("cp1252"),
    "utf16.txt": CSV.replace(",", "\t").encode("utf-16"),
    "t.jsonl": LINES.encode(),
    "old line ends.ndjson": LINES.replace("\n", "\r").encode(),
    "t.jsonl.gz": gzip.compress(LINES.encode(), mtime=0),
    "array.json": FRAME.to_json(orient="records").encode(),
    "t.ARFF": ARFF.encode(),
    "aligned.data": ALIGNED.encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, **options)

    return read


def is_the_frame(data):
    return data.fingerprint == load(FRAME).fingerprint


def test_a_clean_table_has_the_fingerprint_that_saved_studies_know():
    assert load(FRAME, unscaled=True).fingerprint.startswith("9914b354fca7aa8f")


@pytest.mark.parametrize("name", FILES)
def test_every_format_holds_the_same_data(name, read):
    data = read(FILES[name], name)
    assert is_the_frame(data)
    assert data.notes[0] == f"The data is '{name}'."


def test_a_guessed_encoding_is_named_and_another_can_be_given(read):
    assert "read as cp1252" in " ".join(read(FILES["cp1252.csv"]).notes)
    assert read(
        CSV.replace("high", "да").replace("è", "e").replace("ö", "o").encode("cp1251"), encoding="cp1251"
    ).classes == ("low", "да")


@pytest.mark.parametrize("name", ["\u22123", "€", "é", "→§¶", "東京", "Ã¤"])
def test_utf8_is_never_taken_for_another_encoding(name, read):
    assert name in read("n,label\n" + f"1,{name}\n3,x\n" * 9).classes


def test_a_workbook_is_read_below_its_title_and_asks_which_table(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Staff", "2024"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="Staff", index=False, startrow=2, startcol=1)
        book.sheets["Staff"]["A1"] = "Our staff"
    assert is_the_frame(load(path))
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME[:40].to_excel(book, sheet_name="Some", index=False)
    with pytest.raises(InputError, match=r"'Staff', 'Some'. Name one as `sheet`"):
        load(path)
    assert is_the_frame(load(path, sheet="staff"))


def test_a_partitioned_folder_gives_its_names_as_a_column(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["label"])
    (tmp_path / "_SUCCESS").touch()
    assert is_the_frame(load(tmp_path))
    assert "Its 2 files are read as one table." in load(tmp_path).notes
    FRAME.drop(columns=["label", "age"]).to_parquet(tmp_path / "label=low" / "more.parquet")
    with pytest.raises(InputError, match="have different columns"):
        load(tmp_path)


def test_arff_may_have_dates(read):
    text = ARFF.replace("@data", "@attribute 'seen on' DATE 'yyyy-MM-dd'\n@data")
    assert is_the_frame(read(re.sub("(?m)(high|low)$", r"\1,2024-03-01", text), "t.arff"))


def test_arff_says_which_numbers_are_codes_and_where_it_is_broken(read):
    text = "@relation r\n@attribute ward {1,2,3}\n@attribute class {a,b}\n@data\n" + "1,a\n3,b\n2,a\n" * 9
    assert read(text, "t.arff").train.x.shape[1] == 3
    with pytest.raises(InputError, match="as ARFF, at line 32"):
        read(text + "4,a\n", "t.arff")


@pytest.mark.parametrize("label", [None, "4", "high", "outcome", str(FRAME.age[0]), str(FRAME.age[7])])
def test_a_record_is_never_taken_for_the_header(label, read):
    with pytest.raises(InputError, match=r"seems to have no header.*from 1 to 4"):
        read(RECORDS, label=label)


@pytest.mark.parametrize(
    "text", [RECORDS, "|a remark\n\n" + RECORDS, ALIGNED.split("\n", 1)[1]], ids=range(3)
)
def test_without_a_header_the_columns_are_numbered_from_one(text, read):
    assert is_the_frame(read(text, no_header=True, label=4))


def test_a_class_that_is_met_once_makes_no_header(read):
    with pytest.raises(InputError, match="seems to have no header"):
        read(RECORDS.replace("low", "target", 1))


def test_rows_that_repeat_under_no_header_get_that_advice_too(read):
    with pytest.raises(InputError, match=r"set `no_header`.* from 1 to 3"):
        read("Alice,HIV,yes\n" + "Bob,flu,no\nCy,cold,yes\n" * 20, label="outcome")


def test_a_header_may_have_numbers(read):
    assert is_the_frame(read("2019,2020,2021,label\n" + RECORDS))
    assert is_the_frame(read("0,1,2,3\n" + RECORDS, label=3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X1,X2,X3,Y\n" + CSV, "second header"),
        ("pay,age,city,label\nEUR,years,,\n" + RECORDS, "units or a second header"),
        ("".join(f'"{line}"\n' for line in CSV.splitlines()), "whole row in quotes"),
    ],
    ids=range(3),
)
def test_a_damaged_table_gets_its_cause(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)
