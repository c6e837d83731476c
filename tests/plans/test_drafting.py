"""A plan that is drafted from a config points at its keys, and passes only once the rest is stated."""

import tomllib
from pathlib import Path

import jsonschema
import pytest

import dpcalc
from dpcalc import InputError
from dpcalc.plans.schema import schema

STATED = {"epsilon": 99, "delta": 1e-5, "sampling": '"poisson"', "dataset_size": 6000, "devices": 2}
FLOWER = """
[tool.flwr.app.config]
num-server-rounds = 3
noise-multiplier = 1.5
{}
[tool.flwr.federations.local]
options.num-supernodes = 50
"""


def finished(config, text):
    Path(config).parent.mkdir(exist_ok=True)
    Path(config).write_text(text)
    unstated, plan = dpcalc.draft(config).unstated, Path("privacy.toml")
    for key in unstated:
        with pytest.raises(InputError, match=r"is still \?\?\?"):
            dpcalc.check()
        value = (STATED | {"client_sizes": 600})[key]
        plan.write_text(plan.read_text().replace(f'\n{key} = "???"', f"\n{key} = {value}"))
    jsonschema.validate(tomllib.loads(plan.read_text()), schema())
    return set(unstated) - {"epsilon", "delta"}, dpcalc.check()


@pytest.mark.parametrize(
    ("config", "text", "unstated"),
    [
        (
            "a.yaml",
            "dataset_size: 6000\nbatch_size: 30\ngrad_accum: 2\nepochs: 2\neval: {batch_size: 9}\n"
            "dp: {sigma: 1.5, poisson_sampling: true}",
            set(),
        ),
        ("a.json", '{"noise_multiplier": 1.5, "sample_rate": 0.01, "max_steps": 200}', {"sampling"}),
        ("a.sh", "B=60\npython a.py --sigma 1.5 --batch-size $B --epochs 2", {"sampling", "dataset_size"}),
        ("a.py", "SIGMA = 1.5\nBATCH_SIZE = 60\nEPOCHS = 2", {"sampling", "dataset_size"}),
        (
            "a.yaml",
            "per_device_train_batch_size: 30\nnum_train_epochs: 2\nnoise_multiplier: 1.5",
            {"sampling", "dataset_size", "devices"},
        ),
        ("conf/a.yaml", "defaults: [_self_]\nsigma: 1.5\nq: 0.01\nepochs: 2", {"sampling"}),
    ],
)
def test_a_training(config, text, unstated):
    missing, result = finished(config, text)
    (row,) = result.rows
    assert (missing, result.passed, row.sigma, row.q, row.steps) == (unstated, True, 1.5, 0.01, 200)


@pytest.mark.parametrize(
    ("keys", "level", "steps"),
    [("num-sampled-clients = 10", "client", 3), ("batch-size = 60\nlocal-epochs = 2", "record", 60)],
)
def test_a_flower_app(keys, level, steps):
    _, result = finished("pyproject.toml", FLOWER.format(keys))
    assert (result.passed, result.level, result.rows[0].steps) == (True, level, steps)


def test_flower_must_not_divide_its_noise_by_more_clients_than_train():
    Path("app.toml").write_text(FLOWER.format("num-sampled-clients = 20"))
    stage = {"mechanism": "federated", "level": "client", "clients": 50, "weights": "equal", "rounds": 3}
    stage |= {"fraction": 0.2, "sigma": {"file": "app.toml", "key": "tool.flwr.app.config.noise-multiplier"}}
    (alarm,) = dpcalc.check({"budget": {"epsilon": 99, "delta": 1e-5}, "stage": [stage]}).alarms
    assert alarm.key.endswith("num-sampled-clients")


def test_two_values_are_left_to_the_user_and_options_are_taken():
    Path("a.yaml").write_text(
        "a: {batch_size: 8}\nb: {batch_size: 9}\nepochs: 2\ndp: {epsilon: 3, delta: 1e-6}"
    )
    assert dpcalc.draft("a.yaml", epsilon=4, delta=1e-5, sampling="poisson", dataset_size=900).unstated == (
        "batch_size",
    )
    assert 'target_epsilon = { file = "a.yaml", key = "dp.epsilon" }' in Path("privacy.toml").read_text()


def test_nothing_is_replaced_and_nothing_is_made_up():
    Path("a.toml").write_text("colour = 1")
    with pytest.raises(InputError, match="would replace"):
        dpcalc.draft("a.toml", "a.toml", force=True)
    with pytest.raises(InputError, match="no noise, batch or length"):
        dpcalc.draft("a.toml")
    assert not Path("privacy.toml").exists()


def test_any_name_stays_text_in_the_draft():
    name = 'a"\n[x]\x7f.yaml'
    Path(name).write_text("sigma: 1")
    dpcalc.draft(name)
    assert tomllib.loads(Path("privacy.toml").read_text())["stage"][0]["sigma"]["file"] == name
