"""The gate does not pass a config that overrides or disables what the plan reads from it."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml

import dpcalc
from dpcalc.plans.reading import read_plan
from dpcalc.runs.samplers import SAMPLERS


def at(key, file="job.yaml"):
    return {"file": file, "key": key}


def plan(**changes):
    stage = {"sampling": "poisson", "dataset_size": 60_000, "batch_size": at("batch"), "epochs": at("passes")}
    stage |= {"sigma": at("privacy.noise")} | changes
    stage = {name: value for name, value in stage.items() if value is not None}
    return {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage]}


def write(extra="", privacy=""):
    Path("job.yaml").write_text(
        f"batch: 600\npasses: 10\nlength: 1000\n{extra}\nprivacy:\n  noise: 1.5\n  {privacy}"
    )


def alarmed(tables):
    return [alarm.key for alarm in read_plan(tables).alarms]


def assert_alarm_that_its_table_settles(tables, key):
    (alarm,) = read_plan(tables).alarms
    assert alarm.key == key
    settled = read_plan(tables | tomllib.loads(alarm.require))
    assert (settled.alarms, [each.holds for each in settled.requirements]) == ((), [True])


ANYWHERE = [
    "update_freq: 4",
    "max_epochs: -1",
    *(f"use_dp: {off}" for off in ("no", "false", "'false'", "'False'", "0", "null", "off", "none")),
    "dp: false",
    "useDP: false",
    "enable-dp: false",
    "dp.enabled: false",
    "differential_privacy: false",
    "private: false",
    "disable_dp: true",
    "disable_dp: 1",
    "non_private: 'yes'",
    "no_dp: true",
    "dp_mode: none",
    "clipping_mode: nonDP",
    "use_dp: [true, false]",
    "use_dp: ${oc.env:DP}",
    "poisson_sampling: false",
    "sampler: shuffle",
    "target_epsilon: 50",
    "noise_multiplier: 0.5",
    "max_steps: 100000",
    "max_steps: 10",
    "max_iters: 6e5",
    "max_train_steps: ???",
    "num_train_epochs: 11",
    "gradient_accumulation_steps: 4",
    "accumulate_grad_batches: 2",
    "n_accumulation_steps: 2",
    "devices: 4",
    "devices: -1",
    "devices: auto",
    "devices: [0, 1]",
    "gpus: '0,1'",
    "num_nodes: 2",
    "world_size: 8",
    "nproc_per_node: 8",
    "per_sample_max_grad_norm: .inf",
    *(
        f"{name}: 8192"
        for name in ("batch_size", "logical_batch_size", "total_batch_size", "train_bs", "lot_size")
    ),
    "batch_size: [600, 1200]",
    *(f"{name}: 2000" for name in ("max_train_samples", "dataset_size", "n_train", "num_training_examples")),
    "sampling_probability: 0.2",
    "add_noise: false",
    "disable_noise: true",
    "sigma: 0.1",
    "sampling_method: shuffle",
    "sampler_type: shuffle",
    "use_dp_optimizer: false",
    "DPEnabled: false",
    "max_global_steps: 99999",
    "steps_per_epoch: 5000",
    *(f"sampler: {name}" for name in ("weighted", "RandomSampler", "torch.utils.data.WeightedRandomSampler")),
    *(f"max_duration: {length}" for length in ("900000ba", "11ep", "5000tok")),
    "total_steps: 100k",
    "batch_size: 4_096",
    "clipping_mode: adaptive",
    "use_adaptive_clipping: true",
    "noise_std: 0.5",
    "noise_stddev: 0",
    "group_by_length: true",
]
IN_PRIVACY = [
    "enabled: false",
    "enable: 0",
    "disabled: true",
    "mechanism: none",
    "add_noise: false",
    "epsilon: 3",
    "max_grad_norm: inf",
    "clip_norm: null",
    "noise_decay: 0.9",
    "sample_rate: 0.2",
    "q: 0.011",
    "final_noise_multiplier: 0.1",
    "sigma_min: 0.1",
    "noise_scheduler: exponential",
    "clipping: adaptive",
]
NESTED = [
    ("dp: {adaptive_clipping: {enabled: true}}", "dp.adaptive_clipping.enabled"),
    ("defaults: [unreadable, _self_]", "defaults.0"),
    ("max_steps: {value: 5000}", "max_steps.value"),
    ("accumulate_grad_batches: {0: 1, 4: 8}", "accumulate_grad_batches.4"),
    ("gradient_accumulation: {steps: 8}", "gradient_accumulation.steps"),
    ("trainer: {max_steps: 5000}", "trainer.max_steps"),
    ("data: {num_samples: 2000}", "data.num_samples"),
    ("sampler: {type: shuffle}", "sampler.type"),
    ("overrides: {sigma: 0.1}", "overrides.sigma"),
    ("overrides: {noise: 0.1}", "overrides.noise"),
    ("dp: {noise: 1}", "dp.noise"),
    ("opacus: {enabled: false}", "opacus.enabled"),
    ("dp: {clipping: {enabled: false}}", "dp.clipping.enabled"),
    ("dp: {noise_scheduler: {gamma: 0.9}}", "dp.noise_scheduler.gamma"),
    ("flag: false\ndp: {enabled: '${flag}'}", "dp.enabled"),
    ("hydra: {sweeper: {params: {privacy.noise: '0.5,1.5'}}}", "hydra.sweeper.params.privacy.noise"),
    ("sweep: {parameters: {noise: {values: [0.5, 1.5]}}}", "sweep.parameters.noise.values"),
]


@pytest.mark.parametrize(
    ("extra", "privacy", "key"),
    [
        *((line, "", line.partition(":")[0]) for line in ANYWHERE),
        *(("", line, "privacy." + line.partition(":")[0]) for line in IN_PRIVACY),
        *((text, "", key) for text, key in NESTED),
    ],
)
def test_what_overrides_the_plan_raises_an_alarm(extra, privacy, key):
    write(extra, privacy)
    assert_alarm_that_its_table_settles(plan(), key)


HARMLESS = """
wandb: {enabled: false, private: false, mode: disabled}
amp: {enabled: false}
ema: {enabled: false, decay: 0.99}
use_ddp: false
fsdp: ''
hub_private_repo: false
disable_tqdm: true
no_cuda: true
do_eval: false
use_dp: 'true'
disable_dp: false
non_private: 'no'
dp: {enabled: '${use_dp}', secure_mode: false, poisson_sampling: true, adaptive_clipping: {enabled: false}}
target_epsilon: null
adam_epsilon: 1e-8
optimizer: {eps: 1e-8, epsilon: 0.1}
max_grad_norm: 0
max_steps: -1
max_iters: 0
warmup_steps: 500
eval_steps: 100
eval_accumulation_steps: 8
gradient_accumulation_steps: 1
max_physical_batch_size: 64
dataloader_num_workers: 8
trainer: {max_steps: null, min_epochs: 1, max_epochs: '${passes}', devices: [3], gradient_clip_val: null}
lr_scheduler: {total_steps: 1000}
eval: {steps: 50, devices: 8}
data: {shuffle: true, add_noise: false, sampler: uniform}
noise_scheduler: {type: cosine}
callbacks: [{name: early, enabled: false}]
hydra: {sweep: {dir: out}}
gpu: 3
devices: cpu
max_duration: 10ep
sampling_method: ddim
eval_batch_size: 4096
test_batch_size: 10000
micro_batch_size: 64
dataset_size: 60000
train_size: 0.8
max_eval_samples: 100
num_samples: 16
steps_per_epoch: 100
audio: {sample_rate: 16000}
model: {sigma: 0.1, sample_size: 64}
use_dp_ghost_clipping: false
group_by_length: false
filter_by_length: true
loss: normalize_by_length
noise_std: 1.5
include: a:1.yaml
sampler: {type: poisson}
"""


def test_unrelated_and_unset_keys_raise_none():
    write(HARMLESS, "noise_decay: 1")
    assert dpcalc.check(plan()).passed


@pytest.mark.parametrize("suffix", ["json", "toml"])
def test_every_format_is_watched(suffix):
    config = (
        "use_dp = false\nnoise = 1.5" if suffix == "toml" else json.dumps({"use_dp": False, "noise": 1.5})
    )
    Path(f"job.{suffix}").write_text(config)
    assert alarmed(plan(batch_size=600, epochs=10, sigma=at("noise", f"job.{suffix}"))) == ["use_dp"]


@pytest.mark.parametrize("sigma", [at("noise_std"), at("privacy.noise")])
def test_a_deviation_counts_in_clip_norms(sigma):
    write("noise_std: 1.5\nmax_grad_norm: 4")
    assert_alarm_that_its_table_settles(plan(sigma=sigma), "max_grad_norm")
    write("noise_std: 1.5\nmax_grad_norm: 0.5")
    assert alarmed(plan(sigma=sigma)) == []


def test_a_deviation_of_just_sigma_clip_norms_is_enough():
    write("noise_std: 3.3\nmax_grad_norm: 3")
    assert alarmed(plan(sigma=1.1)) == []


@pytest.mark.parametrize("line", ["group_by_length: true", "train_sampling_strategy: group_by_length"])
def test_batches_that_follow_the_records_are_no_shuffle_either(line):
    write(line)
    assert alarmed(plan(sampling="shuffle")) == [line.partition(":")[0]]


def test_epochs_beside_the_steps_that_the_plan_reads():
    write("num_train_epochs: 3")
    assert alarmed(plan(epochs=None, steps=at("length"))) == ["passes", "num_train_epochs"]


def test_a_length_in_the_plan_is_held_against_the_config():
    write("max_steps: 1000")
    assert alarmed(plan(epochs=10)) == []
    assert alarmed(plan(epochs=9)) == ["passes", "max_steps"]


def test_the_batch_must_multiply_in_accumulation_and_devices():
    write("accumulation: 4\ndevices: 2")
    both = [at("batch"), at("accumulation"), at("devices")]
    assert alarmed(plan(batch_size={"product": both})) == []
    assert alarmed(plan(batch_size={"product": both[:2]})) == ["devices"]
    assert alarmed(plan(batch_size={"product": [*both[:2], 2]})) == []
    assert alarmed(plan(batch_size=4800)) == []
    assert alarmed(plan(batch_size=2400)) == ["accumulation", "devices"]
    assert alarmed(plan(sampling="shuffle")) == []
    write("global_batch_size: 4800\nrate: 0.01\naccumulation: 4\ndevices: 2")
    assert alarmed(plan(batch_size=at("global_batch_size"))) == []
    assert alarmed(plan(batch_size=None, dataset_size=None, q=at("rate"))) == ["accumulation"]


def test_a_number_in_the_plan_does_not_hide_the_configs_batch():
    by_rate = plan(batch_size=None, dataset_size=None, q=0.01)
    write("gradient_accumulation_steps: 16")
    assert alarmed(by_rate) == ["gradient_accumulation_steps", "batch"]
    write("dataset_size: 60000")
    assert alarmed(by_rate) == []
    write("dataset_size: 59000")
    assert alarmed(by_rate) == ["batch"]
    Path("job.yaml").write_text("passes: 10\ndevices: 8\nprivacy: {noise: 1.5}")
    assert alarmed(plan(batch_size=600)) == ["devices"]
    assert alarmed(plan(batch_size={"product": [75, at("devices")]})) == []


@pytest.mark.parametrize("name", ["class_balanced", "non_poisson", "UniformWithoutReplacement"])
def test_a_sampler_of_any_other_name_is_not_poisson(name):
    write(f"sampler: {name}")
    assert alarmed(plan()) == ["sampler"]


@pytest.mark.parametrize(("section", "alarms"), [("base", []), ("pretraining", ["pretraining.batch"])])
def test_only_a_template_is_overridden_by_the_section_that_merges_it(section, alarms):
    Path("job.yaml").write_text(f"{section}: &b {{batch: 6000}}\ndp: {{<<: *b, batch: 600, sigma: 1.5}}")
    found = alarmed(plan(batch_size=600, epochs=10, sigma=at("dp.sigma")))
    assert found == alarms


@pytest.mark.parametrize(
    ("start", "key"),
    [
        ("CUDA_VISIBLE_DEVICES=0,1 python", "CUDA_VISIBLE_DEVICES"),
        ("accelerate launch --multi_gpu", "--multi_gpu"),
        ("accelerate launch --multi_gpu -m", "--multi_gpu"),
        ("#SBATCH --gres=gpu:a100:2\nsrun python", "SBATCH.gpus"),
        ("#SBATCH -N 2\nCUDA_VISIBLE_DEVICES=3 srun python", "SBATCH.nodes"),
    ],
)
def test_a_scripts_launcher_multiplies_the_batch(start, key):
    Path("job.sh").write_text(f"{start} train.py --batch_size 300")
    batch = {"file": "job.sh", "flag": "--batch_size"}
    assert alarmed(plan(batch_size=batch, epochs=1, sigma=2)) == [key]
    assert alarmed(plan(batch_size={"product": [batch, 2]}, epochs=1, sigma=2)) == []


@pytest.mark.parametrize(
    ("setting", "changes"), [("batch", {"batch_size": 6000}), ("dataset_size", {"dataset_size": 6000})]
)
def test_a_target_for_a_shuffled_job_is_not_solved_at_a_higher_rate(setting, changes):
    Path("job.yaml").write_text("batch: 600\npasses: 10\ndataset_size: 60000")
    target = {"sampling": "shuffle", "sigma": None, "target_epsilon": 3, "target_delta": 1e-5}
    assert alarmed(plan(**target)) == []
    assert alarmed(plan(**target, **changes)) == [setting]


def test_a_plan_that_says_shuffle_needs_no_poisson():
    write("poisson_sampling: false")
    assert alarmed(plan(sampling="shuffle")) == []


@pytest.mark.parametrize("sampling", sorted(SAMPLERS.keys() - {"shuffle"}))
def test_every_sampler_but_shuffling_is_a_claim(sampling):
    tables = plan(sampling=sampling, max_batch_size=900 if SAMPLERS[sampling].capped else None)
    write("sampler: shuffle\nbatch_size: 8192")
    assert alarmed(tables) == ["sampler", "batch_size"]
    write(f"sampler: {sampling}")
    assert alarmed(tables) == []


def test_a_clients_sampler_is_watched_too():
    write("train_sampler: torch.utils.data.RandomSampler")
    federation = {"mechanism": "federated", "client_sizes": [9000, 8000], "rounds": 2, "local_epochs": 10}
    assert alarmed(plan(**federation, dataset_size=None, epochs=None)) == ["train_sampler"]


def test_correlated_noise_counts_on_its_order_of_batches():
    write("sampler: shuffle\ndp: {pca: 7}")
    ftrl = {"mechanism": "dp-ftrl", "coefficients": [1, 0.5], "epochs": None, "steps": 1000}
    in_order = {"sampling": None, "batch_size": None, "min_separation": 100}
    for tables in (plan(**ftrl, sampling="cyclic"), plan(**ftrl, **in_order)):
        assert alarmed(tables) == ["sampler"]


def test_each_stage_answers_for_its_own_section():
    config = {"first": {"sigma": 2, "epochs": 3}, "second": {"sigma": 1, "max_steps": 50}, "dp": {"pca": 7}}
    stages = [
        {"sampling": "poisson", "q": 0.01, "sigma": at("first.sigma"), "epochs": at("first.epochs")},
        {"sampling": "poisson", "q": 0.01, "sigma": at("second.sigma"), "steps": at("second.max_steps")},
        {"mechanism": "gaussian", "sigma": at("dp.pca")},
    ]
    Path("job.yaml").write_text(yaml.dump(config))
    assert alarmed(plan() | {"stage": stages}) == []
    config["dp"]["poisson_sampling"] = False
    Path("job.yaml").write_text(yaml.dump(config))
    assert alarmed(plan() | {"stage": stages}) == ["dp.poisson_sampling"]


def test_a_flower_run_config_in_pyproject():
    config = "[tool.other]\nprivate = false\n[tool.flwr.app.config]\nnoise-multiplier = 2\nnum-nodes = 9\n"
    stage = {"mechanism": "federated", "level": "client", "clients": 9, "weights": "equal", "rounds": 5}
    stage["sigma"] = at("tool.flwr.app.config.noise-multiplier", "pyproject.toml")
    Path("pyproject.toml").write_text(config + "num-server-rounds = 5\nlocal-epochs = 20")
    assert alarmed(plan() | {"stage": [stage]}) == []
    Path("pyproject.toml").write_text(config + "num-server-rounds = 50")
    assert alarmed(plan() | {"stage": [stage]}) == ["tool.flwr.app.config.num-server-rounds"]


GLOBAL = "# @package _global_\n"
GROUPS = {
    "dp/strong": "noise: 1.5",
    "dp/weak": "noise: 0.5",
    "dp/unused": "enabled: false",
    "model/small": "noise: 0.1",
    "experiment/fast": GLOBAL + "dp: {noise: 0.5}",
    "experiment/switch": GLOBAL + "defaults: [override /dp: weak]",
    "experiment/long": GLOBAL + "max_steps: 99999",
}
OWN, GROUP = ("conf/config.yaml", "dp.noise"), ("conf/dp/strong.yaml", "noise")
NOISE = "\ndp: {noise: 1.5}"
# Where there is no alarm, Hydra 1.3 composes a noise of 1.5, with privacy on and the plan's length.
HYDRA = [
    (OWN, "defaults: [_self_, experiment: null, override experiment: fast]" + NOISE, "experiment/fast"),
    (OWN, "defaults: [experiment: null, _self_, override experiment: fast]" + NOISE, None),
    (OWN, "defaults: [_self_, dp: weak]" + NOISE, "dp/weak"),
    (OWN, "defaults: [dp: weak]" + NOISE, None),
    (OWN, "defaults: [_self_, model: small, optional local: mine]" + NOISE, None),
    (OWN, "defaults: [_self_, model@dp: small]" + NOISE, "model/small"),
    (OWN, "defaults: [_self_, dp: null, experiment: switch]" + NOISE, "dp/weak"),
    (OWN, "defaults: [_self_, experiment: from_a_package]" + NOISE, "config"),
    (OWN, "defaults: [dp: unused, _self_]" + NOISE, "dp/unused"),
    (OWN, "defaults: [dp: unused, _self_]\ndp: {noise: 1.5, enabled: true}", None),
    (OWN, "defaults: [experiment: long, _self_]" + NOISE, "experiment/long"),
    (GROUP, "defaults: [dp: strong, model: small, _self_]", None),
    (GROUP, "defaults: [dp: strong, _self_]\ndp: {noise: 0.5}", "config"),
    (GROUP, "defaults: [_self_, dp: strong]\ndp: {noise: 0.5}", None),
    (GROUP, "defaults: [dp: strong]\ndp: null", "config"),
    (GROUP, "defaults: [dp: null]", "config"),
    (GROUP, "defaults: [dp: weak]", "config"),
    (GROUP, "defaults: [dp: strong, experiment: switch]", "experiment/switch"),
    (GROUP, "defaults: [dp: strong, experiment: fast]", "experiment/fast"),
    (GROUP, "defaults: [dp: strong]\nhydra: {sweeper: {params: {dp.noise: 'range(0.5, 2)'}}}", "config"),
    (("conf/base.yaml", "dp.noise"), "defaults: [base, _self_]\ndp: {noise: 0.5}", "config"),
]


@pytest.mark.parametrize(("read", "primary", "culprit"), HYDRA)
def test_hydra(read, primary, culprit):
    for name, text in (GROUPS | {"config": primary, "base": NOISE}).items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", f"{name}.yaml").write_text(text)
    tables = plan(batch_size=600, epochs=10, sigma=at(read[1], read[0]))
    alarms = read_plan(tables).alarms
    assert [Path(alarm.file) for alarm in alarms] == ([Path(f"conf/{culprit}.yaml")] if culprit else [])
    if culprit:
        assert_alarm_that_its_table_settles(tables, alarms[0].key)


def test_defaults_that_include_themselves_end_in_an_alarm():
    write("defaults: [_self_, loop, loop]")
    Path("loop.yaml").write_text("defaults: [loop, loop]")
    assert alarmed(plan())
