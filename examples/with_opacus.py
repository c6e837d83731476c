"""Does the recommended recipe, trained for real with Opacus, score what calibrate said?

The real job shares no code with dpcalc. It follows the manual, and is scored on the same test examples.
The last two cases download a model, and lora reads Debian's `fortunes`.

    python examples/with_opacus.py [rare-label] [regression] [image-features] [lora]
"""

import sys
import warnings
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from opacus import PrivacyEngine
from sklearn import datasets, metrics
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dpcalc

SEEDS = 3
SCORES = {
    "auc": lambda labels, outputs: metrics.roc_auc_score(labels, outputs[:, 1] - outputs[:, 0]),
    "r2": lambda labels, outputs: metrics.r2_score(labels, outputs[:, 0]),
    "accuracy": lambda labels, outputs: metrics.accuracy_score(labels, outputs.argmax(dim=1)),
}


def rare_label(_):
    x, y = datasets.make_classification(12_000, n_informative=8, weights=[0.95], random_state=0)
    return compare(x, y, standardised, partial(mlp, 20, 2), epsilon=1)


def regression(_):
    x, y = datasets.make_friedman1(8000, noise=1, random_state=0)
    return compare(x, y, standardised, partial(mlp, 10, 1), epsilon=1)


def image_features(folder):
    import transformers

    # The images are tiny, so a sixteenth of the usual pixels will do.
    name, sizes = "facebook/dinov2-small", {"size": {"shortest_edge": 56}, "crop_size": 56}
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **sizes)
    encoder = transformers.AutoModel.from_pretrained(name)
    processor.save_pretrained(folder)
    encoder.save_pretrained(folder)

    @torch.no_grad()
    def features(images, training):
        pixels = processor(list(images[..., None].repeat(3, axis=3)), return_tensors="pt").pixel_values
        return standardised(torch.cat([encoder(part).pooler_output for part in pixels.split(64)]), training)

    digits = datasets.load_digits()
    images, head = (digits.images * 15).astype(np.uint8), partial(nn.Linear, 384, 10)
    return compare(images, digits.target, features, head, epsilon=4, backbone=f"hf:{folder}")


def lora(folder):
    import peft
    import transformers

    # One of its six layers and a few tokens, so that a CPU will do. MiniLM cannot be cut so short:
    # after a layer or two, the token that its head reads is nearly the same for every text.
    name, length = "distilbert/distilgpt2", 8
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    tokenizer.save_pretrained(folder)
    config = {"num_hidden_layers": 1, "num_labels": 2, "pad_token_id": tokenizer.pad_token_id}
    transformers.AutoModel.from_pretrained(name, **config).save_pretrained(folder)

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
            config = peft.LoraConfig(r=8, target_modules="all-linear", task_type="SEQ_CLS")
            self.model = peft.get_peft_model(model, config)

        def forward(self, ids):
            return self.model(ids, attention_mask=ids != tokenizer.pad_token_id).logits

    def tokens(texts, _):
        return tokenizer(
            list(texts), truncation=True, max_length=length, padding=True, return_tensors="pt"
        ).input_ids

    x = np.concatenate([lines(topic)[:3000] for topic in ("computers", "songs-poems")])
    y = np.repeat([0, 1], 3000)
    options = {"model": f"hf:{folder}", "lora": 8, "max_tokens": length}
    # With only 0 as `sigmas`, the one level is the sigma that meets the budget.
    options |= {"sigmas": [0], "batch_size": 50, "steps": 60, "lr": 0.005}
    return compare(x, y, tokens, Classifier, torch.optim.Adam, epsilon=8, metric="auc", **options)


def lines(topic):
    """The distinct lines of six words or more."""
    text = Path("/usr/share/games/fortunes", topic).read_text(encoding="utf-8")
    return list(
        dict.fromkeys(" ".join(words) for words in map(str.split, text.splitlines()) if len(words) >= 6)
    )


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, outputs))


def standardised(values, training):
    return torch.tensor(StandardScaler().fit(values[training]).transform(values), dtype=torch.float32)


def compare(x, y, inputs_of, make_model, optimizer=torch.optim.SGD, **options):
    """Calibrate's result, and each seed's test score under Opacus."""
    known, test = train_test_split(np.arange(len(y)), test_size=1 / 3, random_state=0)
    result = dpcalc.calibrate(
        (x[known], y[known]), test_data=(x[test], y[test]), seeds=SEEDS, device="cpu", jobs=1, **options
    )
    training = known[: result.train_size]
    inputs, amounts = inputs_of(x, training), result.task == "regression"
    labels = standardised(y[:, None], training) if amounts else torch.tensor(y)
    data, scores = TensorDataset(inputs[training], labels[training]), []
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        loss = nn.MSELoss() if amounts else nn.CrossEntropyLoss()
        model = trained(make_model().train(), optimizer, loss, data, result.recommended)
        with torch.no_grad():
            scores.append(SCORES[result.metric](labels[test], model.eval()(inputs[test])))
    return result, np.array(scores)


def trained(model, optimizer, loss, data, recipe):
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=optimizer([each for each in model.parameters() if each.requires_grad], lr=recipe.lr),
        data_loader=DataLoader(data, recipe.batch_size),
        noise_multiplier=recipe.sigma,
        max_grad_norm=recipe.clip,
    )
    for inputs, labels in islice(chain.from_iterable(repeat(loader)), recipe.steps):
        optimizer.zero_grad()
        loss(model(inputs), labels).backward()
        optimizer.step()
    return model


CASES = {"rare-label": rare_label, "regression": regression, "image-features": image_features, "lora": lora}


def main(names):
    if not set(names) <= set(CASES):
        sys.exit(f"Name any of {', '.join(CASES)}.")
    print("| Case | Epsilon | Sigma | Batch | Steps | Rate | Score | Forecast | Opacus |")
    print("|---|--:|--:|--:|--:|--:|---|--:|--:|")
    for name in names or CASES:
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            result, scores = CASES[name](folder)
        row = result.rows[result.recommended.row]
        print(
            f"| {name} | {result.target_epsilon:g} | {row.sigma:.3g} | {row.batch_size:,} | {row.steps:,} | "
            f"{row.lr:g} | `{result.metric}` | "
            f"{100 * row.test_score:.1f} ± {100 * row.spread.test_score:.1f} | "
            f"{100 * scores.mean():.1f} ± {100 * scores.std(ddof=1):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
