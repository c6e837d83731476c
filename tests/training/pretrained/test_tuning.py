"""Fine-tuning, against transformers' own model on one unpadded text at a time."""

import json
import os
import shutil

import huggingface_hub.constants
import pandas as pd
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

import dpcalc
from dpcalc.calibration.settings import Settings
from dpcalc.calibration.trials import Trial
from dpcalc.errors import InputError
from dpcalc.report.calibration import calibration_report
from dpcalc.training import products, sampling
from dpcalc.training.clipping import layers
from dpcalc.training.clipping.clipper import Clipper
from dpcalc.training.data import load
from dpcalc.training.isolation import repeatable
from dpcalc.training.models import trainable
from dpcalc.training.task import fit_for, prepare

QUICK = {"sigmas": [0.5], "batch_size": 32, "jobs": 1, "device": "cpu"}
TRIAL = Trial(steps=1, batch_size=1, lr=1)


def task_of(data, model, options, **settings):
    settings = Settings(model=model, device="cpu", **settings)
    with repeatable():
        return prepare(load(data, fit=fit_for(settings), text="review", **options), settings)[0]


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize(
    ("name", "task", "lora"),
    [
        ("bert", "classification", None),
        ("bert", "classification", 2),
        ("gpt2", "classification", None),
        ("gpt2", "next-token", None),
        ("gpt2", "next-token", 2),
        ("llama", "next-token", 2),
    ],
)
def test_the_clipped_sum_is_in_closed_form_and_equals_autograd(
    tiny, reviews, monkeypatch, name, task, lora, onednn
):
    made = task_of(reviews, tiny[name], {"task": task}, lora=lora)
    learner, x, y = made.learner(TRIAL), made.data.train.x[:15], made.data.train.y[:15]
    weights = trainable(learner.model)
    torch.manual_seed(0)
    for weight in weights:  # Half of LoRA starts at zero.
        weight.data += 0.1 * torch.randn_like(weight)
    losses, gradients = [], []
    for row, label in zip(x, y, strict=True):
        ids = row[row >= 0]
        logits = learner.model.model(ids[None]).logits[0]
        losses.append(
            cross_entropy(logits[:-1], ids[1:]) if task == "next-token" else cross_entropy(logits, label)
        )
        gradients.append(torch.autograd.grad(losses[-1], weights))
    norms = torch.stack([torch.cat([part.flatten() for part in one]).norm() for one in gradients])
    scales = (norms.median() / norms).clamp(max=1)

    monkeypatch.delattr(layers, "_by_torch_func")
    monkeypatch.setitem(sampling._TOKENS_AT_ONCE, "cpu", 40)
    if onednn:
        monkeypatch.setattr(products, "_LARGE", 1)
    clipper = Clipper(learner, x, y, [float(norms.median())])
    totals = {weight: torch.zeros_like(weight) for weight in weights}
    clipper.add_clipped_sum(x, y, totals, 1.0)
    assert clipper.method == "by_layer"
    expected = [torch.tensordot(scales, torch.stack(column), 1) for column in zip(*gradients, strict=True)]
    torch.testing.assert_close(list(totals.values()), expected, rtol=1e-3, atol=1e-4)
    assert learner.answers(x, y).losses == pytest.approx(torch.stack(losses).tolist(), rel=1e-4)


@pytest.mark.parametrize(("name", "lora"), [("bert", 4), ("gpt2", None)])
def test_a_classifier_learns(tiny, reviews, name, lora):
    result = dpcalc.calibrate(reviews, text="review", model=tiny[name], lora=lora, epochs=8, lr=0.02, **QUICK)
    assert min(row.test_score for row in result.rows) > 0.85
    assert result.unit == "one text"


def test_a_regression_learns_at_a_rate_that_is_searched_for(tiny, reviews):
    stars = (reviews.label == "good") * 3.5 + reviews.index / 1000
    result = dpcalc.calibrate((reviews.review, stars), model=tiny["gpt2"], **QUICK)
    assert result.metric == "r2"
    assert result.rows[0].test_score > 0.8


def test_a_language_model_learns_and_is_compared_with_itself_before(tiny, reviews):
    options = {"task": "next-token", "model": tiny["gpt2"], "epsilon": 50, **QUICK}
    result = dpcalc.calibrate(list(reviews.review), lr=0.01, **options)
    (before,) = (float(note.split()[-1][:-1]) for note in result.notes if note.startswith("Before"))
    assert (result.task, result.metric, result.label) == ("next-token", "loss", None)
    assert max(row.val_score for row in result.rows) < before - 0.2
    assert result.recommended.sigma
    spoilt = dpcalc.calibrate(list(reviews.review), lr=10, steps=2, **options)
    assert "no trial beats" in spoilt.recommended.reason


def test_trials_and_seeds_share_the_frozen_weights_and_no_others(tiny, reviews):
    task = task_of(reviews, tiny["bert"], {}, lora=2, seeds=2)
    first, second = task.learner(TRIAL).model, task.models[1]
    for (name, one), other in zip(first.named_parameters(), second.parameters(), strict=True):
        assert one.requires_grad == ("lora_" in name or "modules_to_save" in name)
        if "classifier" not in name:
            assert (one is other) != one.requires_grad
        if "lora_A" in name:
            assert not torch.equal(one, other)


def test_a_study_resumes_and_a_federation_runs(tiny, reviews, tmp_path, monkeypatch):
    options = {"text": "review", "model": tiny["bert"], "lora": 2, "lr": 0.01, **QUICK}
    first = dpcalc.calibrate(reviews, steps=2, out=tmp_path, **options)
    monkeypatch.delattr("dpcalc.training.engines.run_stack")
    second = dpcalc.calibrate(reviews, steps=2, out=tmp_path, **options)
    assert second.rows == first.rows
    monkeypatch.undo()
    result = dpcalc.calibrate(reviews, federated=True, rounds=2, **options)
    assert not any(row.diverged for row in result.rows)


def test_texts_are_the_same_in_every_form(tiny, reviews, tmp_path):
    def tokens(data, **options):
        return load(data, fit=fit_for(Settings(model=tiny["gpt2"])), **options).train.x.tolist()

    prose = reviews.assign(review=reviews.review.str.replace("film ", 'film, "very"\nlong, '))
    prose.to_csv(tmp_path / "both.csv", index=False)
    prose[["review"]].to_csv(tmp_path / "one.csv", index=False)
    prose.to_json(tmp_path / "both.jsonl", orient="records", lines=True)
    expected = tokens(prose, text="review")
    assert tokens((list(prose.review), prose.label)) == expected
    for name in ("both.csv", "both.jsonl"):
        assert tokens(tmp_path / name, text="Review") == expected
    assert tokens(tmp_path / "one.csv", text="review", task="next-token") == tokens(
        prose.review, task="next-token"
    )
    (tmp_path / "lines.txt").write_bytes("\r\n\r\n".join(reviews.review).encode())
    assert tokens(tmp_path / "lines.txt", task="next-token") == tokens(reviews.review, task="next-token")


def test_a_quote_left_open_in_a_text_is_still_refused(tmp_path):
    rows = ["a,good film", "b,bad film"] * 20
    (tmp_path / "open.csv").write_text("\n".join(["label,review", *rows, 'a,"oh', *rows, 'b,"so so"', *rows]))
    with pytest.raises(InputError, match="opens a quote"):
        load(tmp_path / "open.csv", text="review")


def test_long_texts_are_cut_and_counted_and_people_stay_together(tiny, reviews):
    data = load(
        reviews.assign(author=reviews.index // 3),
        fit=fit_for(Settings(model=tiny["bert"])),
        text="review",
        person="author",
        max_tokens=4,
    )
    full = int((data.train.x[:, 3] >= 0).sum())
    assert data.train.x.shape[1] == 4
    assert any(f"cut there: {full} of {len(data.train)}" in note for note in data.notes)
    assert set(pd.Series(data.train.people).value_counts()) == {3}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (None, {}, "Text needs a pretrained model"),
        (None, {"task": "next-token"}, "needs a language model"),
        (None, {"lora": 2}, "`lora` needs a `model` hf:NAME"),
        (None, {"backbone": "bert"}, "must be hf:NAME"),
        ("bert", {"text": None, "categorical": "review"}, "fine-tuned on text"),
        ("bert", {"text": "reveiw"}, "Did you mean 'review'"),
        ("bert", {"text": "label"}, "no column left"),
        ("bert", {"max_tokens": 33}, "at most 32 tokens"),
        ("bert", {"task": "next-token"}, "not trained to predict the next token"),
        ("gpt2", {"task": "next-token", "label": "label"}, "its own label"),
        ("gpt2", {"task": "next-token", "metric": "auc"}, "does not suit next-token"),
        ("vit", {}, "tokenizer"),
        ("hf:./no/such/folder", {}, "no folder with a config.json"),
        ("hf:", {}, "no folder with a config.json"),
    ],
)
def test_what_cannot_work_is_refused(tiny, reviews, model, options, message):
    with pytest.raises(InputError, match=message):
        dpcalc.calibrate(reviews, model=tiny.get(model, model), **{"text": "review", **options})


@pytest.mark.parametrize("fault", ["own code", "pickle", "no tokenizer", "other sizes"])
def test_a_folder_that_is_unsafe_or_incomplete_is_refused(tiny, reviews, tmp_path, fault):
    folder, ran = shutil.copytree(tiny["bert"][3:], tmp_path / "model"), tmp_path / "ran"
    config = json.loads((folder / "config.json").read_text())

    class Code:
        def __reduce__(self):
            return os.mkdir, (str(ran),)

    if fault == "own code":
        config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
        (folder / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    elif fault == "pickle":
        (folder / "model.safetensors").unlink()
        torch.save({"weight": Code()}, folder / "pytorch_model.bin")
    elif fault == "no tokenizer":
        for file in folder.glob("tokenizer*"):
            file.unlink()
    else:
        config["intermediate_size"] = 8
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"cannot be loaded|has no (tokenizer|weights)"):
        dpcalc.calibrate(reviews, text="review", model=f"hf:{folder}")
    assert not ran.exists()


def test_loading_has_no_telemetry_or_hub_kernels_and_leaves_the_settings(tiny, reviews, monkeypatch):
    def state():
        kernels = transformers.integrations.hub_kernels._kernels_enabled()
        return kernels, "telemetry/off" not in transformers.utils.hub.http_user_agent()

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(transformers.utils.hub, "is_training_run_on_sagemaker", lambda: False)
    seen, usual = [], transformers.BertModel.__init__
    monkeypatch.setattr(
        transformers.BertModel, "__init__", lambda *a, **k: seen.append(state()) or usual(*a, **k)
    )
    task_of(reviews, tiny["bert"], {})
    assert seen == [(False, False)]
    assert state() == (True, True)


def test_next_token_prediction_takes_a_test_set(tiny, reviews):
    texts, fit = list(reviews.review), fit_for(Settings(model=tiny["gpt2"]))
    data = load(texts[:200], test_data=texts[200:], task="next-token", fit=fit)
    assert (len(data.train) + len(data.val), len(data.test)) == (200, 100)


def test_the_recipe_names_the_optimiser_that_its_rate_is_for(tiny, reviews):
    options = {"model": tiny["gpt2"], "task": "next-token", "lr": 0.01, "steps": 5, "epsilon": 50}
    result = dpcalc.calibrate(list(reviews.review), **QUICK, **options)
    assert "rate 0.01 for Adam" in calibration_report(result).headline
