"""Write a tiny language model and two files of made-up notes, so that the guide needs no download."""

import random
from pathlib import Path

import tokenizers
import torch
import transformers

PARTS = [["mild", "severe", "chronic"], ["cough", "fever", "rash"], ["since"], ["monday", "friday"]]
WORDS = ["[UNK]", "[END]", *(word for part in PARTS for word in part)]

transformers.logging.disable_progress_bar()
random.seed(0)
torch.manual_seed(0)

for name, count in {"public.txt": 600, "private.txt": 2000}.items():
    notes = [" ".join(random.choice(part) for part in PARTS) for _ in range(count)]
    Path(name).write_text("\n".join(notes) + "\n", encoding="utf-8")

vocabulary = {word: number for number, word in enumerate(WORDS)}
splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
transformers.TokenizersBackend(tokenizer_object=splitter, eos_token="[END]").save_pretrained("base")

config = transformers.LlamaConfig(
    vocab_size=len(WORDS),
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    initializer_range=0.2,
)
transformers.LlamaForCausalLM(config).save_pretrained("base")
