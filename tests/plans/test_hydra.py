"""Configs that Hydra itself composes, without the user's code or environment."""

import tomllib
from pathlib import Path

import pytest

from dpcalc import InputError, MissingExtraError
from dpcalc.plans.reading import read_plan

SWEEP = "# @package _global_\nhydra: {sweeper: {params: {seed: '1,2'}}}"
FILES = {
    "config": "defaults: [schema, dp: strong, _self_, experiment: null,\n"
    " override hydra/job_logging: colorlog]\n"
    "noise: ${dp.noise}\nout: ${oc.env:HOME}\nhydra: {job: {env_copy: [NOT_SET_ANYWHERE]}}",
    "dp/strong": "noise: 1.5\nenabled: true",
    "dp/weak": "noise: 0.7",
    "experiment/big": "# @package _global_\ndefaults: [override /dp: weak]",
}


def plan(*overrides, **files):
    for name, text in (FILES | files).items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", f"{name}.yaml").write_text(text)
    sigma = {"hydra": "conf", "config": "config", "overrides": list(overrides), "key": "noise"}
    stage = {"sampling": "poisson", "q": 0.01, "epochs": 10, "sigma": sigma}
    return {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage]}


@pytest.mark.parametrize(
    ("overrides", "sigma"), [((), 1.5), (("experiment=big",), 0.7), (("dp.noise=2",), 2)]
)
def test_groups_overrides_and_aliases(overrides, sigma):
    read = read_plan(plan(*overrides))
    assert (read.run.stages[0].sigma, read.alarms) == (sigma, ())


def test_the_composed_config_is_watched():
    tables = plan("dp.enabled=false", "+sweep=a", **{"sweep/a": SWEEP})
    alarms = read_plan(tables).alarms
    assert [alarm.key for alarm in alarms] == ["hydra.sweeper.params.seed", "dp.enabled"]
    settled = read_plan(tables | tomllib.loads("\n".join(alarm.require for alarm in alarms)))
    assert (settled.alarms, [each.holds for each in settled.requirements]) == ((), [True, True])


@pytest.mark.parametrize(
    ("overrides", "files", "cause"),
    [
        (["dp=absent"], {}, "Could not find 'dp/absent'"),
        (["dp.noise=1,2"], {}, "Ambiguous"),
        (["dp.noise=${oc.env:NOISE}"], {}, "unresolved"),
        ([], {"config": "defaults: [dp: '${oc.env:GROUP}']\nnoise: 1"}, "cannot compose"),
        ([], {"config": "defaults: [_self_, schema]\nnoise: 1"}, "Could not load 'schema'"),
        ([], {"config": "noise: 1\nhydra: {searchpath: ['pkg://hydra_plugins']}"}, "searchpath"),
        (["hydra.searchpath=[pkg://hydra_plugins]"], {}, "searchpath"),
    ],
)
def test_no_code_and_no_environment(overrides, files, cause, monkeypatch):
    Path("hydra_plugins").mkdir()
    Path("hydra_plugins/__init__.py").write_text("open('ran', 'w')")
    for name, value in {"NOISE": "1", "GROUP": "weak", "PYTHONPATH": str(Path.cwd())}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=cause):
        read_plan(plan(*overrides, **files))
    assert not Path("ran").exists()


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr("dpcalc.plans.readers.hydra.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"\[hydra\]"):
        read_plan(plan())
