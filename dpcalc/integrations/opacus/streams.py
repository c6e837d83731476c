"""Random streams for batches and noise that no seed can replay.

A script that sets a seed and then resumes would draw its first batches and noise again, and ranks with one
seed would sample their shards alike. The analysis needs them all independent. So a stream's seed joins the
user's randomness to the steps spent, the rank and a serial number. One seed still gives one training.
"""

from collections.abc import Callable

import numpy as np
import torch

from dpcalc.auditing import ranks

_TWISTER_WORDS = slice(3, 3 + 624)
"""Where the state of torch's CPU generator, read as 64-bit numbers, holds its Mersenne Twister."""


class Streams:
    """The streams of one accountant. Each is seeded at its first use, from the user's generator `source`."""

    def __init__(self, steps_spent: Callable[[], int]) -> None:
        self._steps_spent = steps_spent
        self._serial = 0
        self.restart()

    def restart(self) -> None:
        """Seed each stream again at its next use."""
        self._batches: np.random.Generator | None = None
        self._noise: dict[torch.device, torch.Generator] = {}

    def for_batches(self, source: torch.Generator | None) -> np.random.Generator:
        if self._batches is None:
            self._batches = np.random.default_rng(self._seed(source))
        return self._batches

    def for_noise(self, source: torch.Generator | None, device: torch.device) -> torch.Generator:
        if device not in self._noise:
            self._noise[device] = torch_generator(self._seed(source), device)
        return self._noise[device]

    def _seed(self, source: torch.Generator | None) -> np.random.SeedSequence:
        entropy = torch.randint(2**62, (4,), generator=source, device=source.device if source else "cpu")
        self._serial += 1
        return np.random.SeedSequence(
            entropy.tolist(), spawn_key=(self._steps_spent(), ranks.own(), self._serial)
        )


def torch_generator(seed: np.random.SeedSequence, device: torch.device) -> torch.Generator:
    generator = torch.Generator(device).manual_seed(int(seed.generate_state(1, np.uint64)[0]))
    if device.type == "cpu":
        # On a CPU, manual_seed keeps 32 bits, so two of some thousand trainings could share their noise.
        state = generator.get_state()
        state.numpy().view(np.uint64)[_TWISTER_WORDS] = seed.generate_state(624)
        generator.set_state(state)
    return generator
