"""Texts as rows of token ids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpcalc.errors import InputError
from dpcalc.training.data.records import Array, Examples
from dpcalc.training.data.scaling import check_size
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.pretrained.hub import Checkpoint
from dpcalc.training.sampling import PADDING

_USUAL_TOKENS = 128
_TEXTS_AT_ONCE = 1000


class Tokens:
    """A checkpoint's tokenizer, under the user's limit on a text's length."""

    def __init__(self, checkpoint: Checkpoint, settings: DataSettings) -> None:
        self._tokenizer = checkpoint.tokenizer()
        config = checkpoint.config().get_text_config()
        limits = (self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", None))
        longest = min(limit for limit in limits if limit and limit > 0)
        self._most = settings.max_tokens or min(_USUAL_TOKENS, longest)
        if self._most > longest:
            raise InputError(f"{checkpoint.title} takes at most {longest:,} tokens. Lower `max_tokens`.")
        # A language model also learns where a text ends.
        self._end = self._tokenizer.eos_token_id if settings.task == "next-token" else None

    def __call__(self, examples: Examples, positions: Array) -> Tensor:
        """One row for each text, filled up with `PADDING`."""
        check_size(2 * len(positions) * self._most)
        (column,) = examples.features.values()
        rows = np.full((len(positions), self._most), PADDING)
        for start in range(0, len(positions), _TEXTS_AT_ONCE):
            texts = column.cells.take(column.codes[positions[start : start + _TEXTS_AT_ONCE]]).to_pylist()
            encoded = self._tokenizer(texts, truncation=True, max_length=self._most)["input_ids"]
            for row, ids in zip(rows[start:], encoded, strict=False):
                if self._end is not None and ids[-1:] != [self._end]:
                    ids = [*ids, self._end][: self._most]
                row[: len(ids) or 1] = ids or [padding_id(self._tokenizer)]  # A model needs one token.
        return torch.from_numpy(rows[:, : (rows != PADDING).sum(axis=1).max()].copy())

    def notes(self, rows: Tensor) -> tuple[str, ...]:
        full = int((rows[:, self._most - 1 :] != PADDING).sum())
        note = (
            f"Training texts that reach {self._most:,} tokens and are cut there: {full:,} of {len(rows):,}."
        )
        return (f"{note} `max_tokens` sets the length.",) if full else ()


def padding_id(tokenizer: Any) -> int:
    """GPT-2 has no token for padding, and borrows the one that ends a text."""
    return int(next(id_ for id_ in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if id_ is not None))


def run_on_tokens(model: Callable[..., Any], rows: Tensor, padding: int) -> Any:
    real = rows != PADDING
    return model(input_ids=rows.masked_fill(~real, padding), attention_mask=real.long())
