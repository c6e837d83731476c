"""Independent random streams that depend on nothing but their names."""

import hashlib
import json
from contextlib import AbstractContextManager

import numpy as np
import torch

from dpcalc.training.isolation import seeded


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

    def as_default(self, purpose: str, device: torch.device) -> AbstractContextManager[None]:
        """While this is open, the global generators draw from the stream."""
        return seeded(self._seed(purpose), device)

    def _seed(self, purpose: str) -> int:
        digest = hashlib.sha256(json.dumps([*self._name, purpose]).encode()).digest()
        return int.from_bytes(digest[:8])
