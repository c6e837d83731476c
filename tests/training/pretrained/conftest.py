"""Tiny models with random weights, saved as users save theirs."""

import random

import pandas as pd
import pytest
import torch

WORDS = ["[PAD]", "[UNK]", "[END]", "good", "bad", "the", "film", "was", "very", "and", "long"]


def _tokenizer(**special):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.TokenizersBackend(tokenizer_object=words, unk_token="[UNK]", **special)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The hf: name of each. No dropout, so that gradients can be compared."""
    import transformers as hf

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    text = {**sizes, "vocab_size": len(WORDS), "max_position_embeddings": 32, "initializer_range": 0.2}
    bert = hf.BertConfig(**text, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    gpt2 = hf.GPT2Config(**text, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=2, eos_token_id=2)
    vit = hf.ViTConfig(**sizes, image_size=8, patch_size=4, initializer_range=0.2)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        made = {
            "bert": (hf.BertForPreTraining(bert), _tokenizer(pad_token="[PAD]")),
            "gpt2": (hf.GPT2LMHeadModel(gpt2), _tokenizer(eos_token="[END]")),
            "llama": (hf.LlamaForCausalLM(hf.LlamaConfig(**text)), _tokenizer(eos_token="[END]")),
            "vit": (
                hf.ViTForImageClassification(vit),
                hf.ViTImageProcessorPil(size={"height": 8, "width": 8}),
            ),
        }
    folder = tmp_path_factory.mktemp("models")
    for name, parts in made.items():
        for part in parts:
            part.save_pretrained(folder / name)
    return {name: f"hf:{folder / name}" for name in made}


@pytest.fixture(scope="session")
def reviews():
    """Texts of many lengths, in which one word tells the label."""
    rng = random.Random(0)
    labels = rng.choices(["good", "bad"], k=300)
    texts = [" ".join([*rng.choices(WORDS[5:], k=rng.randrange(1, 9)), label]) for label in labels]
    return pd.DataFrame({"review": texts, "label": labels})
