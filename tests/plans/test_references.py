"""Values taken from a config: read as the job reads them, or refused."""

import os
from pathlib import Path

import pytest
import yaml

from dpcalc.errors import InputError
from dpcalc.plans.reading import read_plan


def stage_with(name, content, key="dp.sigma", value="sigma"):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    stage = {"sampling": "poisson", "q": 0.01, "sigma": 4, "steps": 10, value: {"file": name, "key": key}}
    return read_plan({"budget": {"epsilon": 1, "delta": 1e-5}, "stage": [stage]}).run.stages[0]


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("a.yaml", "dp:\n  sigma: 1.5\n", "dp.sigma"),
        ("a.YML", "\ufeffdp:\r\n  sigma: 15e-1 # noise\r\n", "dp.sigma"),
        ("a.yaml", "dp: {sigma: '1.5'}".encode("utf-16"), "dp.sigma"),
        ("a.yaml", "---\ndp: {sigma: !!float 1.5}\n---\n", "dp.sigma"),
        ("a.yaml", "s: &s 1.5\ndp: {sigma: *s}", "dp.sigma"),
        ("a.yaml", "dp: {sigma: 1.5}\nx: [!include b, 010, '${y}', .nan]\ny: ???\n? [1]\n: 2", "dp.sigma"),
        ("a.yaml", "dp.sigma: 1.5", "dp.sigma"),
        ("a.yaml", "dp.sigma: 9\ndp: {sigma: 1.5}", ["dp", "sigma"]),
        ("a.yaml", "dp.sigma: 1.5\ndp: {sigma: 9}", ["dp.sigma"]),
        ("a.yaml", "phases: [{sigma: 9}, {sigma: 1.5}]", "phases[1].sigma"),
        ("a.yaml", "phases: [{sigma: 9}, {sigma: 1.5}]", "phases.1.sigma"),
        ("a.yaml", "on: {20: 1.5}", "on.20"),
        ("a.yaml", "defaults: [dp: weak, _self_, run: null, override hydra/sweeper: x]\ns: 1.5", "s"),
        ("a.json", '\ufeff{"dp": {"sigma": 1.5}, "loss": NaN}', "dp.sigma"),
        ("a.json", '[{"sigma": "1.5"}]', "[0].sigma"),
        ("a.toml", "\ufeff[dp]\r\nsigma = 1.5\r\n", "dp.sigma"),
    ],
)
def test_a_config_as_people_save_it(name, content, key):
    assert stage_with(name, content, key).sigma == 1.5


@pytest.mark.parametrize(
    "merge",
    ["{<<: *a}", "{<<: [*a, *b]}", "{<<: [*b, *a]}", "{sigma: 3, <<: *a}", "{<<: {<<: *b, x: 1}}", "*b"],
)
def test_merge_keys_give_what_pyyaml_gives(merge):
    content = f"a: &a {{sigma: 1}}\nb: &b {{sigma: 2}}\ndp: {merge}"
    assert stage_with("a.yaml", content).sigma == yaml.safe_load(content)["dp"]["sigma"]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
REFUSED = [
    ("a.yaml", "dp: {sigma: 010}", "dp.sigma in a.yaml, which is 010"),
    ("a.yaml", "dp:\n  sigma: 1:30", "read differently"),
    ("a.yaml", "dp: {sigma: no}", "not False. `sigma` comes from dp.sigma in a.yaml"),
    ("a.yaml", "dp: {sigma: .nan}", "must be a number"),
    ("a.yaml", "dp:\n  sigma: 1,5", "has a comma"),
    ("a.yaml", "dp:\n  sigma:\n", "is empty"),
    ("a.yaml", "dp:\n  sigma: ${noise}\nother: 4", "unresolved"),
    ("a.yaml", "dp:\n  sigma: ???", "unresolved"),
    ("a.yaml", "dp: ${other}", "dp is '${other}', an unresolved"),
    ("a.yaml", "dp: {sigma: !env 4}", "has the tag '!env'"),
    ("a.yaml", "dp: !!python/object:Config {sigma: 4}", "has the tag"),
    ("a.yaml", "dp: {sigma: [1, 4]}", "is a list"),
    ("a.yaml", "dp: {sigma: {value: 4}}", "is a table"),
    ("a.yaml", "dp:\n  sigma: 4\n  'sigma': 1", "'sigma' appears twice (line 3)"),
    ("a.yaml", "a: &a {}\ndp: {<<: *a, <<: *a, sigma: 4}", "'<<' appears twice"),
    ("a.yaml", "dp: {<<: 3, sigma: 4}", "merge key"),
    ("a.yaml", "dp: {sigma: 4}\n---\ndp: {sigma: 1}", "2 YAML documents"),
    ("a.yaml", "dp.sigma: 1\ndp: {sigma: 4}", "more than one value"),
    ("a.yaml", "dp: {sigam: 4}", "Did you mean dp.sigam?"),
    ("a.yaml", "dp: [4]", "a list of 1"),
    ("a.yaml", "", "is empty"),
    ("a.yaml", "dp: &d {sigma: 4, again: *d}", "no finished anchor"),
    ("a.yaml", "dp: {sigma: 4}\n" + BOMB, "aliases expand"),
    ("a.yaml", "[" * 100_000, "nest"),
    ("a.yaml", "[" * 200 + "]" * 200, "nested"),
    ("a.yaml", "dp:\n\tsigma: 4", "not tabs"),
    ("a.yaml", b"dp: {sigma: 4} # \xe9\n", "UTF-8"),
    ("a.json", '{"dp": {"sigma": 4, "sigma": 1}}', "'sigma' appears twice"),
    ("a.json", '{"dp": {"sigma": NaN}}', "finite"),
    ("a.json", '{"dp": {"sigma": true}}', "not True"),
    ("a.json", '{"dp": {"sigma": null}}', "is empty"),
    ("a.json", '{"dp": {"sigma": 4}} {}', "not valid JSON"),
    ("a.json", '{"dp": {"sigma": ' + "9" * 5000 + "}}", "not valid JSON"),
    ("a.json", "[" * 100_000, "nested"),
    ("a.toml", "[dp]\nsigma = 4\nsigma = 1\n", "'sigma' appears twice (line 3)"),
    ("a.toml", "[dp]\nsigma = 2020-01-01", "must be a number"),
    ("a.toml", "a = " + "[" * 100_000, "nested"),
    ("a.toml", "a." * 100_000 + "a = 1", "nested"),
    ("a.toml", "[dp]\nsigma = 4".encode("utf-16"), "UTF-8"),
    ("a.ini", "[dp]\nsigma = 4", "must end in"),
    ("a.yaml", "dp: {sigma: 4}\n" + "#" * 10_000_000, "10 MB"),
    ("absent.yaml", None, "does not exist"),
    (".", None, "is a folder"),
    (os.devnull, None, "device"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_what_is_unclear_is_refused_with_its_file_and_key(name, content, cause):
    with pytest.raises(InputError) as refusal:
        stage_with(name, content)
    assert all(part in str(refusal.value) for part in (cause, name, "`sigma`"))


def test_an_empty_value_does_not_fall_back_to_the_default():
    with pytest.raises(InputError, match=r"trials in a\.yaml, which is empty"):
        stage_with("a.yaml", "trials: ~", "trials", value="repeat")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_refused_without_waiting_for_it():
    os.mkfifo("pipe.yaml")
    with pytest.raises(InputError, match="pipe"):
        stage_with("pipe.yaml", None)


def test_a_product_multiplies_counts_only():
    def batch(*factors):
        stage = {"sampling": "poisson", "dataset_size": 1000, "sigma": 4, "steps": 1}
        stage["batch_size"] = {"product": list(factors)}
        return read_plan({"budget": {"epsilon": 1, "delta": 1e-5}, "stage": [stage]}).run.stages[0].q

    Path("a.yaml").write_text("batch: 25\ndevices: -1")
    assert batch({"file": "a.yaml", "key": "batch"}, 4) == 0.1
    with pytest.raises(InputError, match=r"a factor, from devices in a\.yaml"):
        batch({"file": "a.yaml", "key": "devices"}, -1)
    with pytest.raises(InputError, match="from 1 to 10"):
        batch()


def test_a_syntax_error_does_not_print_the_value_on_its_line():
    with pytest.raises(InputError, match="'token'") as refusal:
        stage_with("a.toml", "token = hunter2")
    assert "hunter2" not in str(refusal.value)
