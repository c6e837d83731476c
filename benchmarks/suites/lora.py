"""A sweep fine-tunes MiniLM at rank 8 on 700 texts of Debian's `fortunes`, for 20 steps, at 4 noise levels
and without noise. It is measured as in [training](#training), but once. dpcalc also gains by grouping texts
of like length.
"""

import random
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pandas as pd
import torch

import dpcalc
from benchmarks.sweeps import with_opacus, with_peak
from benchmarks.timing import Row

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FORTUNES = Path("/usr/share/games/fortunes")
_SIGMAS = (0, 0.7, 1, 2, 4)
_TEXTS, _TOKENS, _BATCH, _STEPS, _RANK, _LR = 700, 64, 64, 20, 8, 0.003
_TARGET = 1.5


def run(rng: random.Random) -> Iterator[Row]:
    job = f"Batch {_BATCH}"
    if not (_FORTUNES / "computers").exists():
        yield Row(job=job, note="skipped: Debian's fortunes is not installed")
        return
    texts = [
        (text, name)
        for name in ("computers", "politics")
        for text in (_FORTUNES / name).read_text().split("\n%\n")
        if text.strip()
    ]
    frame = pd.DataFrame(rng.sample(texts, _TEXTS), columns=["text", "label"])
    mode = _fastest_mode(frame)
    ours, our_peak = with_peak(_seconds, _ours, frame, _SIGMAS, _STEPS)
    theirs, their_peak = with_peak(_seconds, _opacus, frame, _SIGMAS, _STEPS, mode)
    yield Row(
        job=job,
        peer=f"opacus {metadata.version('opacus')}, {mode}",
        ours=ours,
        theirs=theirs,
        target=f"{_TARGET:g}x",
        met=theirs >= _TARGET * ours and our_peak <= their_peak,
        note=f"{our_peak / 1e6:.0f} MB against {their_peak / 1e6:.0f}",
    )


def _fastest_mode(frame: pd.DataFrame) -> str:
    seconds = {}
    for mode in ("ghost", "ew", "hooks"):
        with suppress(RuntimeError, ValueError, NotImplementedError):
            seconds[mode] = _seconds(_opacus, frame[:100], (1,), 3, mode)
    return min(seconds, key=seconds.__getitem__)


def _seconds(
    sweep: Callable[..., None], frame: pd.DataFrame, sigmas: tuple[float, ...], steps: int, *options: object
) -> float:
    with warnings.catch_warnings(action="ignore"):
        sweep(frame[:100].assign(text=frame.text[:100].str[:20]), (1,), 1, *options)
        start = time.process_time()
        sweep(frame, sigmas, steps, *options)
        return time.process_time() - start


def _ours(frame: pd.DataFrame, sigmas: tuple[float, ...], steps: int) -> None:
    dpcalc.calibrate(
        frame,
        text="text",
        max_tokens=_TOKENS,
        model=f"hf:{_MODEL}",
        lora=_RANK,
        sigmas=sigmas,
        steps=steps,
        batch_size=_BATCH,
        lr=_LR,
        device="cpu",
        jobs=1,
    )


def _opacus(frame: pd.DataFrame, sigmas: tuple[float, ...], steps: int, mode: str) -> None:
    # Here, so that dpcalc's process does not hold them.
    import peft
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MODEL)
    tokens = tokenizer(
        list(frame.text), truncation=True, max_length=_TOKENS, padding=True, return_tensors="pt"
    )
    columns = tokens.input_ids, tokens.attention_mask, torch.tensor(frame.label.factorize()[0])
    training = len(frame) * 7 // 10
    data = torch.utils.data.TensorDataset(*(column[:training] for column in columns))

    def logits(model: torch.nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        longest = int(mask.sum(dim=1).max())
        return model(ids[:, :longest], attention_mask=mask[:, :longest]).logits

    for sigma in sigmas:
        base = transformers.AutoModelForSequenceClassification.from_pretrained(_MODEL, use_kernels=False)
        config = peft.LoraConfig(r=_RANK, target_modules="all-linear", task_type="SEQ_CLS")
        network = peft.get_peft_model(base, config).train()
        optimizer = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], lr=_LR)
        loader = torch.utils.data.DataLoader(data, _BATCH, shuffle=True)
        model, optimizer, criterion, loader = with_opacus(network, optimizer, loader, sigma, mode)
        batches = (batch for _ in range(steps) for batch in loader)
        for _, (ids, mask, labels) in zip(range(steps), batches, strict=False):
            optimizer.zero_grad()
            criterion(logits(model, ids, mask), labels).backward()
            optimizer.step()
        with torch.no_grad():
            for ids, mask, labels in zip(
                *(column[training:].split(_BATCH) for column in columns), strict=True
            ):
                torch.nn.functional.cross_entropy(logits(network.eval(), ids, mask), labels)
