"""TrainingArguments, against the real Trainer and Accelerate's loaders."""

import json
from collections import Counter
from pathlib import Path

import pytest

from dpcalc import InputError
from dpcalc.plans.reading import read_plan

BATCH, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"


def plan(arguments, **changes):
    Path("args.json").write_text(json.dumps(arguments))
    stage = {"huggingface": {"file": "args.json"}, "devices": 1, "dataset_size": 53, "sampling": "shuffle"}
    stage = {name: value for name, value in (stage | {"sigma": 9} | changes).items() if value is not None}
    return {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage]}


def stage_of(arguments, **changes):
    read = read_plan(plan(arguments, **changes))
    assert read.alarms == ()
    return read.run.stages[0]


@pytest.mark.parametrize(
    "arguments",
    [
        {BATCH: 8, "accelerator_config": {"split_batches": False}},
        {BATCH: 4, ACCUMULATION: 3, "num_train_epochs": 2},
        {BATCH: 4, ACCUMULATION: 3, "num_train_epochs": 1.3},
        {BATCH: 5, ACCUMULATION: 2, "num_train_epochs": 2, "dataloader_drop_last": True},
        {ACCUMULATION: 2, "num_train_epochs": 50, "max_steps": 9},
    ],
)
def test_steps_and_passes_are_those_of_a_real_trainer(arguments):
    import torch
    from transformers import Trainer, TrainingArguments

    seen = Counter()

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.update(x.flatten().tolist())
            return {"loss": super().forward(x).mean()}

    settings = TrainingArguments("out", use_cpu=True, save_strategy="no", report_to=[], **arguments)
    trainer = Trainer(Model(1, 1), settings, train_dataset=[{"x": torch.tensor([n / 1])} for n in range(53)])
    steps = trainer.train().global_step
    assert stage_of(arguments, sampling="poisson").steps == steps
    assert (stage_of(arguments).steps, stage_of(arguments).passes) == (steps, max(seen.values()))


@pytest.mark.parametrize(("records", "drop_last"), [(53, False), (53, True), (48, False)])
def test_several_devices_share_the_batches_as_accelerate_does(records, drop_last):
    from accelerate.data_loader import BatchSamplerShard
    from torch.utils.data import BatchSampler

    shards = [
        list(BatchSamplerShard(BatchSampler(range(records), 4, drop_last), 3, rank)) for rank in range(3)
    ]
    seen = Counter(record for shard in shards for batch in shard for record in batch)
    arguments = {BATCH: 4, "num_train_epochs": 1, "dataloader_drop_last": drop_last}
    stage = stage_of(arguments, devices=3, dataset_size=records)
    assert (stage.steps, stage.passes, stage.batch_size) == (len(shards[0]), max(seen.values()), 12)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("a.yaml", f"train: {{{BATCH}: 4, {ACCUMULATION}: 2}}", "train"),
        ("a.yaml", f"command: fit.py --{BATCH} 4 --{ACCUMULATION} 2", "command"),
        ("a.sh", f"B=4\npython fit.py --{BATCH.replace('_', '-')} $B --{ACCUMULATION}=2", None),
        ("a.py", f"args = TrainingArguments(out, {BATCH}=4, {ACCUMULATION}=2)", "args"),
    ],
)
def test_arguments_in_any_format(name, text, key):
    Path(name).write_text(text)
    stage = stage_of({}, huggingface={"file": name} | ({"key": key} if key else {}))
    assert (stage.batch_size, stage.steps) == (8, 21)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.sh", f"python fit.py --{BATCH} 4 --max_st 5000", "for --max_steps"),
        ("a.sh", f"python fit.py --{BATCH} 4 --config long.yaml", "from elsewhere"),
        ("a.sh", f"python fit.py --{BATCH} 4 --accelerator_config a.json", "can change the batch"),
        ("a.py", f"args = dict(BASE, {BATCH}=4)", "from elsewhere"),
        ("a.py", f"class args(Base):\n  {BATCH} = 4", "from elsewhere"),
        ("a.py", f"args = TrainingArguments({BATCH}=4)\nargs.set_training(batch_size=1)", "has no"),
    ],
)
def test_a_default_that_the_job_may_replace_is_refused(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_plan(plan({}, huggingface={"file": name} | ({"key": "args"} if name == "a.py" else {})))


@pytest.mark.parametrize("sampling", ["poisson", "shuffle"])
def test_a_launcher_with_more_devices_raises_an_alarm(sampling):
    Path("a.sh").write_text(f"torchrun --nproc_per_node 4 fit.py --{BATCH} 4")
    tables = plan({}, huggingface={"file": "a.sh"}, sampling=sampling, devices=2)
    assert [alarm.key for alarm in read_plan(tables).alarms] == ["--nproc_per_node"]


@pytest.mark.parametrize(
    ("arguments", "changes", "cause"),
    [
        ({"train": {BATCH: 4}}, {}, "section"),
        ({BATCH: 4, "auto_find_batch_size": True}, {}, "restarts"),
        ({BATCH: 4, "accelerator_config": {"split_batches": True}}, {}, "can change the batch"),
        ({BATCH: 4, "accelerator_config": {"gradient_accumulation_kwargs": {"num_steps": 2}}}, {}, "change"),
        ({BATCH: "auto"}, {}, BATCH),
        ({BATCH: 4, "max_steps": None}, {}, "empty"),
        ({BATCH: 4}, {"devices": None}, "devices"),
        ({BATCH: 4}, {"epochs": 3}, "no place"),
        ({BATCH: 4}, {"sampling": None}, "sampling"),
        ({BATCH: 64, "dataloader_drop_last": True}, {}, "above `dataset_size`"),
    ],
)
def test_what_is_unclear_is_refused(arguments, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_plan(plan(arguments, **changes))
