import json
import random
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import dpcalc
from dpcalc.cli.app import main
from tests.audit import jobs, loops

FLAGS = "--sigma 1.1 --batch-size 16 --sampling poisson"
RUN = {"dataset_size": loops.RECORDS, "batch_size": loops.BATCH, "epochs": 5}
PLAN = """
[budget]
epsilon = 10
delta = 1e-5
[statement]
audit = "audit.json"
[[stage]]
sampling = "poisson"
dataset_size = 320
batch_size = 16
sigma = 1.1
epochs = 5
"""


@pytest.fixture
def run(capsys):
    def run(line):
        code = main(shlex.split(line.replace("@", "tests.audit.jobs:")))
        return code, *capsys.readouterr()

    return run


def test_a_pass_is_json_without_what_the_job_prints(run):
    code, out, err = run(f"audit @honest {FLAGS} --epochs 5 --json")
    result = json.loads(out)
    assert (code, err, result["passed"]) == (0, "", True)
    assert result["epsilon"] == dpcalc.epsilon(sigma=1.1, **RUN).epsilon
    assert all({"check", "passed", "detail"} <= row.keys() for row in result["rows"])
    assert sum("never prove" in note for note in result["notes"]) == 1


def test_a_refutation_exits_1_and_fails_in_junit(run, tmp_path):
    code, out, _ = run(f"audit @half_the_noise {FLAGS} --junit {tmp_path}/audit.xml")
    assert code == 1
    assert out.startswith("Refuted")
    assert "Likely cause" in out
    assert "sigma" in ElementTree.parse(tmp_path / "audit.xml").find(".//failure").get("message")


def test_what_could_not_be_checked_exits_3(run):
    code, out, _ = run(f"audit @signs {FLAGS} --format markdown")
    assert code == 3
    assert "Could not be checked" in out


def test_the_measured_epsilon_is_that_of_the_true_job():
    result = dpcalc.audit(jobs.half_the_noise, **loops.DECLARED, epochs=5)
    assert result.epsilon_measured == pytest.approx(dpcalc.epsilon(sigma=0.55, **RUN).epsilon, rel=0.1)
    result = dpcalc.audit(loops.by_hand(loader=loops.shuffled), **loops.DECLARED, epochs=5)
    assert (result.passed, result.sampling_measured) == (False, "shuffle")
    true = dpcalc.epsilon(sigma=1.1, sampling="shuffle", **RUN).epsilon
    assert result.epsilon_measured == pytest.approx(true, rel=0.05)


def test_a_sampler_that_could_not_be_checked_is_not_called_found():
    inputs, labels = loops.table()
    result = dpcalc.audit(loops.by_hand(data=lambda: (inputs[labels], labels)), **loops.DECLARED)
    assert (result.passed, result.sampling_measured) == (None, None)


def test_the_physical_batch_is_refuted_with_the_true_epsilon():
    result = dpcalc.audit(loops.with_opacus(physical=4), **loops.DECLARED | {"batch_size": 4}, epochs=5)
    assert [row.check for row in result.rows if not row.passed] == ["batch-size"]
    assert result.epsilon_measured == pytest.approx(dpcalc.epsilon(sigma=1.1, **RUN).epsilon, rel=0.1)


@pytest.mark.parametrize(("job", "code", "words"), [("honest", 0, "passed all"), ("shuffling", 1, "refuted")])
def test_the_statement_quotes_the_audit_of_its_plan(run, tmp_path, job, code, words):
    (plan := tmp_path / "privacy.toml").write_text(PLAN)
    (tmp_path / "audit.json").write_text(run(f"audit @{job} --plan {plan} --json")[1])
    outcome, out, _ = run(f"statement {plan} --format markdown")
    assert outcome == code
    assert words in out
    plan.write_text(PLAN.replace("1.1", "1.2"))
    assert "audits another sigma" in run(f"statement {plan}")[2]
    (tmp_path / "audit.json").write_text("[]")
    assert "not the result of an audit" in run(f"statement {plan}")[2]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (FLAGS, "train.py:build"),
        (f"missing.py:build {FLAGS}", "missing.py"),
        (f"@missing {FLAGS}", "Importing"),
        (f"builtins:list {FLAGS}", "return (model, loader, step)"),
        (f"@failing {FLAGS}", "raised ValueError at line"),
        ("@honest --sigma 1 --batch-size 16", "--sampling"),
        ("@honest --batch-size 16 --sampling poisson", "--sigma"),
        ("@honest --sigma 1 --plan privacy.toml", "cannot stand beside"),
    ],
)
def test_bad_input_gets_one_message_without_a_record(run, line, words):
    code, out, err = run(f"audit {line}")
    assert (code, out) == (2, "")
    assert words in err
    assert "tensor(" not in err


def test_the_caller_keeps_seeds_threads_and_generators():
    own = np.random.default_rng(5)

    def build():
        torch.set_num_threads(threads + 1)
        draw = loops.by_hand(
            noise=lambda: lambda total, **_: torch.tensor(own.normal(size=total.shape)).float()
        )
        return draw()

    def states():
        torch_state = torch.get_rng_state().tolist()
        return torch_state, np.random.get_state()[1].tolist(), random.getstate(), own.bit_generator.state

    threads, before = torch.get_num_threads(), states()
    assert dpcalc.audit(build, **loops.DECLARED).passed
    assert (torch.get_num_threads(), states()) == (threads, before)


def test_ranks_may_share_noise_only_after_their_sum(tmp_path):
    command = [sys.executable, "-m", "tests.audit.jobs", str(tmp_path / "store")]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, stdout=subprocess.PIPE, cwd=root, timeout=300, check=True)
    opacus, own, shared, after = json.loads(done.stdout.splitlines()[-1])
    assert [opacus, own, after] == 3 * [[pytest.approx(loops.SIGMA, rel=0.05), []]]
    assert shared[1] == ["fresh-ranks"]


def test_lora_on_a_hugging_face_model():
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    import opacus

    def build():
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
        base = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=30, num_labels=3, **sizes)
        )
        model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_dropout=0.1, task_type="SEQ_CLS")).train()
        records = [
            {"input_ids": x, "attention_mask": torch.ones_like(x), "labels": y}
            for x, y in zip(*loops.tokens(), strict=True)
        ]
        model, optimizer, loader = opacus.PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.AdamW([each for each in model.parameters() if each.requires_grad]),
            data_loader=torch.utils.data.DataLoader(records, batch_size=loops.BATCH),
            noise_multiplier=loops.SIGMA,
            max_grad_norm=1.0,
        )

        def step(batch):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()

        return model, loader, step

    result = dpcalc.audit(build, **loops.DECLARED)
    assert result.passed is True, result.failure()
    assert result.sigma_measured == pytest.approx(loops.SIGMA, rel=0.04)
