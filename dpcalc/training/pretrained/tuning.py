"""A pretrained model of text, to be fine-tuned whole or through LoRA adapters."""

from functools import cached_property
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from dpcalc.errors import InputError
from dpcalc.training.data.inputs import Inputs
from dpcalc.training.data.records import Array, Examples
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.models import share
from dpcalc.training.objectives import NextToken, Objective
from dpcalc.training.pretrained.hub import Checkpoint, guarded
from dpcalc.training.pretrained.tokens import Tokens, padding_id, run_on_tokens
from dpcalc.training.sampling import PADDING, TakesTokens


class TextModel(TakesTokens):
    """From a text to one row of logits."""

    def __init__(self, model: nn.Module, padding: int) -> None:
        super().__init__()
        self.model, self.padding = model, padding

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = run_on_tokens(self.model, rows, self.padding).logits
        return logits


class LanguageModel(TextModel):
    """From a text to the mean loss of its tokens, each predicted from those before it."""

    def forward(self, rows: Tensor) -> Tensor:
        # Shifting the targets spares a copy of the logits, by far the largest tensor.
        targets = nn.functional.pad(rows[:, 1:], (0, 1), value=PADDING)
        losses = nn.functional.cross_entropy(
            super().forward(rows).flatten(0, 1), targets.flatten(), ignore_index=PADDING, reduction="none"
        )
        counts = (targets != PADDING).sum(dim=1, keepdim=True).clamp(min=1)
        return losses.view_as(rows).sum(dim=1, keepdim=True) / counts


def fit_tokens(
    name: str, examples: Examples, train: Array, settings: DataSettings
) -> tuple[Inputs, tuple[str, ...]]:
    """As `fit_inputs`, for the model of this name."""
    if examples.kind != "text":
        raise InputError(
            f"`model` {name} is fine-tuned on text. Name the column of a table as `text`, or for images give "
            "the model as `backbone`."
        )
    tokens = Tokens(Checkpoint("model", name), settings)
    rows = tokens(examples, train)
    return lambda part, positions: rows if positions is train else tokens(part, positions), tokens.notes(rows)


class PretrainedFactory:
    """A factory. Its models differ in the new head and the adapters, and share their frozen weights."""

    def __init__(self, name: str, objective: Objective, lora: int | None) -> None:
        self._checkpoint, self._objective, self._lora = Checkpoint("model", name), objective, lora
        self._frozen: dict[str, nn.Parameter] = {}

    def __call__(self) -> nn.Module:
        language = isinstance(self._objective, NextToken)
        model = self._language_model() if language else self._classifier()
        if self._lora:
            model = _with_lora(model, self._lora, "CAUSAL_LM" if language else "SEQ_CLS")
        for name, parameter in list(model.named_parameters(remove_duplicate=False)):
            if not parameter.requires_grad and torch.equal(
                self._frozen.setdefault(name, parameter), parameter
            ):
                share(self._frozen[name])
                layer, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(layer), attribute, self._frozen[name])
        return (LanguageModel if language else TextModel)(model, self._padding).train()

    @cached_property
    def _padding(self) -> int:
        return padding_id(self._checkpoint.tokenizer())

    def _classifier(self) -> Any:
        auto = transformers.AutoModelForSequenceClassification
        model, _ = self._checkpoint.model(auto, "a classifier", num_labels=self._objective.outputs)
        # A decoder finds a text's last token by it.
        model.config.get_text_config().pad_token_id = self._padding
        return model

    def _language_model(self) -> Any:
        model, fresh = self._checkpoint.model(transformers.AutoModelForCausalLM, "a language model")
        with torch.no_grad():
            one, other = run_on_tokens(model, torch.tensor([[5, 6], [5, 7]]), self._padding).logits[:, 0]
        if fresh or (one - other).norm() > 1e-4 * one.norm():
            raise InputError(
                f"{self._checkpoint.title} was not trained to predict the next token from those before it. "
                "Name a model that was, such as hf:distilbert/distilgpt2."
            )
        return model


def _with_lora(model: Any, rank: int, task: str) -> Any:
    import peft

    with guarded():
        config = peft.LoraConfig(r=rank, target_modules="all-linear", task_type=task)
        return peft.get_peft_model(model, config).get_base_model()
