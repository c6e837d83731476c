"""Our YAML reader gives the value that PyYAML gives, or none."""

import random

import pytest
import yaml

from dpcalc.errors import InputError
from dpcalc.plans.values import Unclear, as_number
from dpcalc.plans.yaml_documents import parse

KEYS = ["a", "b", "c", "a", "b", "<<", "<<", "'<<'", "!!merge m", "!!str <<", "! <<", "*x ", "&y a", "&x <<"]
KEYS += ["1", "1.0", "01", "0x1", "on", "true", "!!str a", "=", "~"]
SCALARS = [
    "1",
    "2",
    "3.5",
    "1e-5",
    "010",
    "08",
    "1_0",
    "0x10",
    "1:30",
    "no",
    "'no'",
    "~",
    "'4'",
    ".inf",
    "+.5",
]
SCALARS += ["!!str no", "!!float 2", "!!int '010'", "!!float '1:30'", "!!bool yes", "! 5", "!!null 1", "0_1"]


def document(rng, depth=0):
    kind = rng.random() if depth else 1
    if kind < 0.2:
        return rng.choice(["*x", "*y"])
    anchor = rng.choice(["", "", "&x ", "&y "])
    if kind < 0.6 or depth > 2:
        return anchor + rng.choice(SCALARS)
    items = [document(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    if kind < 0.68:
        return f"{anchor}[{', '.join(items)}]"
    tag = rng.choice([""] * 12 + ["!!map ", "!!str ", "!!float ", "!!set "])
    return f"{anchor}{tag}{{{', '.join(f'{rng.choice(KEYS)}: {item}' for item in items)}}}"


def agrees(ours, theirs):
    if isinstance(ours, Unclear):
        return True
    if isinstance(ours, dict):
        if not isinstance(theirs, dict) or not {key for key in theirs if isinstance(key, str)} <= ours.keys():
            return False
        names = {key: key if key in theirs else yaml.safe_load(key) for key in ours}
        return all(name in theirs and agrees(ours[key], theirs[name]) for key, name in names.items())
    if isinstance(ours, list):
        return isinstance(theirs, list) and len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    if isinstance(ours, str) and type(theirs) in (int, float):
        return as_number(ours) in (None, theirs)  # A plan refuses text that is no number.
    return type(ours) is type(theirs) and ours == theirs


def test_random_documents():
    rng, compared = random.Random(0), 0
    for _ in range(4000):
        text = document(rng)
        try:
            ours, theirs = parse(text.encode()), yaml.safe_load(text)
        except (ValueError, yaml.YAMLError):
            continue
        compared += 1
        assert agrees(ours, theirs), text
    assert compared > 300


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: &a {s: 1}\nb: {<<: {s: 2}, !!merge m: *a}", "has the tag"),
        ("a: &x {s: 1, b: &x {s: 2}}\nc: *x", "inside itself"),
        ("a: &m <<\nb: {*m : {s: 1}}", "stands for a key"),
    ],
)
def test_what_pyyaml_reads_otherwise_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text.encode())
