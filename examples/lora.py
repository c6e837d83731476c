"""LoRA on a Hugging Face model under Opacus, for `dpcalc audit`. It downloads the model once."""

import copy
from functools import cache

import opacus
import peft
import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"


@cache  # The audit calls `build` about a hundred times.
def load():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
    numbers = range(2000)
    texts = [f"order {number} was {'late' if number % 2 else 'on time'}" for number in numbers]
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(texts, padding=True, return_tensors="pt")
    return model, [{key: rows[at] for key, rows in tokens.items()} | {"labels": at % 2} for at in numbers]


def build(sigma=1.1):
    base, records = load()
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(r=8, task_type="SEQ_CLS")).train()
    model, optimizer, loader = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad),
        data_loader=torch.utils.data.DataLoader(records, batch_size=16),
        noise_multiplier=sigma,
        max_grad_norm=1.0,
    )

    def step(batch):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

    return model, loader, step
