"""Messages end up in logs and bug reports, so none may print what a record holds."""

import numpy as np
import pandas as pd
import pytest

from dpcalc import InputError
from dpcalc.training.data import load

ROWS = "".join(f"Secret {n},{7770 + n * 7 % 40},{'ab'[n % 2]}\n" for n in range(40))
WORDS = "".join(f"Secret {n},Secret street {n}\n" for n in range(40))


def message_of(data, **options):
    with pytest.raises(InputError) as caught:
        load(data, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (ROWS, "outcome"),
        (ROWS, "Secret"),
        (ROWS, None),
        (ROWS, "Secret 5"),
        (WORDS, "Secret"),
        ("Secret,NA,a\n" + ROWS, "outcome"),
        ("name,pay,kind\n" + ROWS, "name"),
        ("name,pay,kind\n" + ROWS + "x,Secret,a\n", "kind"),
        ("name,pay,kind\n" + ROWS + "Secret,7770\n", "kind"),
        ("name,pay,kind\n" + ROWS + '"Secret,7770,a\n' + ROWS, "kind"),
        ("pay;kind\n" + "7.770;a\n900;b\n" * 9, "kind"),
    ],
    ids=range(11),
)
def test_no_message_prints_a_cell_of_a_file(text, label, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    message = message_of(tmp_path / "t.csv", label=label).replace(str(tmp_path), "")
    assert "77" not in message
    assert "Secret" not in message.replace(repr(label), "")


def test_no_message_prints_a_value_in_memory():
    frame = pd.DataFrame({"pay": [1, 5, 3, 2] * 5, "label": ["a", "b"] * 10}, index=["Secret"] * 20)
    messages = [
        message_of(frame.assign(pay=[None, *frame.pay[1:]])),
        message_of(frame, test_data=frame.assign(label="Secret")),
        message_of((np.full((20, 2), "Secret"), frame.label)),
    ]
    assert "Secret" not in "".join(messages)
