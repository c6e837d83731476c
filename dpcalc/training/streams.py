"""Independent random streams that depend on nothing but their names."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class Streams:
    """A family of streams. A trial's is `Streams(trial.identity())`.

    Two models that shared a noise draw would reveal the exact gradient, so whatever trains twice under
    one trial must add to the name, as in `Streams(trial.identity(), client, round)`.
    """

    def __init__(self, *name: str | int) -> None:
        self._name = name

    def numpy(self, purpose: str) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self._seed(purpose)))

    def generator(self, purpose: str, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(self._seed(purpose))

    @contextmanager
    def as_default(self, purpose: str, device: torch.device) -> Iterator[None]:
        """Seed torch's global generators, which initialisers and dropout read, and restore them after."""
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            torch.default_generator.manual_seed(self._seed(purpose))
            for gpu in gpus:
                torch.cuda.set_rng_state(self.generator(purpose, gpu).get_state(), gpu)
            yield

    def _seed(self, purpose: str) -> int:
        digest = hashlib.sha256(json.dumps([*self._name, purpose]).encode()).digest()
        return int.from_bytes(digest[:8])
