from dataclasses import fields

import pytest

import dpcalc
from dpcalc.calibration import settings
from dpcalc.options.calibration import CalibrateOptions
from dpcalc.options.data import DataOptions
from dpcalc.options.option import options_of
from dpcalc.training import architectures
from dpcalc.training.data.settings import DataSettings


def test_every_option_has_its_setting():
    kept = {field.name for field in (*fields(settings.Settings), *fields(settings.FederationSettings))}
    of_sweep = options_of(CalibrateOptions).keys() - options_of(DataOptions)
    assert kept ^ of_sweep == {
        "federation",
        "federated",
    }
    assert {field.name for field in fields(DataSettings)} ^ options_of(DataOptions).keys() == {
        "group_option",
        "clients_are_groups",
    }
    assert options_of(CalibrateOptions)["model"].kind.choices == architectures.NAMES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 1}, "sigmas"),
        ({"sigmas": "1,nan"}, "finite"),
        ({"sigmas": -1, "mechanism": "input"}, "`sigmas` must be from 0"),
        ({"sigmas": 0.01}, "`sigmas` must be 0, or from 0.05"),
        ({"sigmas": 0}, "only 0"),
        ({"mechanism": "dpsgd"}, "Did you mean dp-sgd"),
        ({"seeds": 0}, "It is a count"),
        ({"clip": 0}, "`clip` must be"),
        ({"until_spent": True}, "needs `epsilon`"),
        ({"until_spent": True, "epsilon": 1, "target_epochs": 3}, "Give one"),
        ({"select": "budget"}, "needs `epsilon`"),
        ({"epsilon": 1, "mechanism": "input"}, "which have a guarantee"),
        ({"pca_sigma": 3}, "needs `pca`"),
        ({"pca": 65}, "above the data's 64 features"),
        ({"pca": 5, "model": "cnn-small"}, "Use mlp"),
        ({"hidden": 8, "model": "logistic"}, "needs `model` mlp"),
        ({"noise_layers": 2}, "needs `mechanism` hidden"),
        ({"batch_size": 2000}, "above the 1,257 training examples"),
        ({"batch_size": 100, "target_size": 50}, "target_size"),
        ({"hidden": [100_000, 100_000]}, "limit is 100,000,000"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"device": "cuda:99"}, "GPUs here"),
        ({"feature_image": "cat.png"}, "starts with a 2-D convolution"),
        ({"feature_image": "missing.png", "model": "cnn-small"}, "cannot be read"),
        ({"until_spent": True, "epsilon": 8, "sigmas": 500}, "at most 1,000,000"),
        ({"seeds": 1000, "sigmas": range(1, 20)}, "limit is 10,000"),
    ],
)
def test_bad_options_get_one_message(options, message):
    with pytest.raises(dpcalc.InputError, match=message):
        dpcalc.calibrate(**options)
