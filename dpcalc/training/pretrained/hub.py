"""Loading what a user names, and nothing else: no telemetry, no downloaded code and no pickles."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import huggingface_hub.constants
import torch
import transformers

from dpcalc.errors import InputError
from dpcalc.options.calibration import HUGGING_FACE

_SWITCHES = {
    # By default transformers fetches compiled kernels from the hub, and runs them.
    "USE_HUB_KERNELS": "NO",
    # And it asks a service there to convert any model that has no safetensors.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}


class Checkpoint:
    """A model on the hub or in a folder. `given` is hf:NAME, the value of `option`."""

    def __init__(self, option: str, given: str) -> None:
        self.title = f"`{option}` {given}"
        name = given.removeprefix(HUGGING_FACE)
        folder = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)
        self._local = folder.is_dir()
        self._name = str(folder) if self._local else name
        # A mistyped path must not be sent to the hub.
        looks_local = name.startswith(("~", ".")) or folder.is_absolute()
        if (self._local or looks_local) and not (folder / "config.json").is_file():
            raise InputError(
                f"{self.title} is no folder with a config.json. Name one that save_pretrained wrote, or a "
                "model on the Hugging Face hub."
            )

    def config(self) -> Any:
        return self._load(transformers.AutoConfig, "a model")

    def tokenizer(self) -> Any:
        tokenizer = self._load(transformers.AutoTokenizer, "a tokenizer")
        # Without its files, transformers makes one that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{self.title} has no tokenizer. Save that in the same folder.")
        return tokenizer

    def image_processor(self) -> Any:
        # Pillow gives the same pixels whether or not torchvision is installed.
        return self._load(transformers.AutoImageProcessor, "a model of images", backend="pil")

    def model(self, auto: Any, purpose: str, **config: object) -> tuple[Any, set[str]]:
        """The model in evaluation mode, and the names of its weights that start at random."""
        model, found = self._load(
            auto,
            purpose,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **config,
        )
        model.config.use_cache = False
        fresh = {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}
        body = set(model.base_model.parameters())
        for name, parameter in model.named_parameters():
            if name in fresh and parameter in body and "pooler" not in name:
                raise InputError(f"{self.title} has no weights that fit {name}. Name a whole model.")
        return model, fresh

    def _load(self, auto: Any, purpose: str, **options: object) -> Any:
        try:
            with guarded():
                return auto.from_pretrained(
                    self._name, trust_remote_code=False, local_files_only=self._local, **options
                )
        except MemoryError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].replace("`", "'")
            raise InputError(
                f"{self.title} cannot be loaded as {purpose} ({type(error).__name__}: {cause}). Name a "
                "folder or a model on the hub that transformers can load without code of the model's own."
            ) from error


@contextmanager
def guarded() -> Iterator[None]:
    """Without the libraries' traffic and advice. The caller's own use of them stays as it was."""
    logging: Any = transformers.logging
    with ExitStack() as undo:
        undo.enter_context(patch.dict(os.environ, _SWITCHES))
        undo.enter_context(patch.object(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True))
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        # This silences the bar of "Loading weights". A download keeps its own.
        undo.callback(logging.set_tqdm_hook, logging.set_tqdm_hook(_no_bar))
        yield


def _no_bar(bar: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return bar(*arguments, **(options | {"disable": True}))
