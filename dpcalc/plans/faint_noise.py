"""Noise below the accountants' limits. A gate counts it as none, which can only overstate the cost."""

from collections.abc import Mapping
from dataclasses import dataclass

from dpcalc.errors import InputError
from dpcalc.runs import limits
from dpcalc.runs.parsing import number

_LEAST = {"sigma": limits.SIGMA.least, "noise_multiplier": limits.SIGMA.least, "scale": limits.SCALE.least}
_HOLDERS = ("privacy_accountant_state_dict", "compositions", "event", "stages")


@dataclass(kw_only=True)
class FaintNoise:
    """Replaces such noise by 0, and remembers the least that it met."""

    least: float | None = None

    def zeroed(self, table: Mapping[str, object]) -> dict[str, object]:
        """A copy of a stage's values or of a saved state."""
        copy = dict(table)
        for name, value in table.items():
            if name in _LEAST:
                copy[name] = self._noise(value, _LEAST[name])
            elif name in _HOLDERS:
                copy[name] = self.within(value)
            elif name == "history" and isinstance(value, list | tuple):
                copy[name] = list(map(self._opacus_entry, value))
        return copy

    def within(self, saved: object) -> object:
        """The same for a table or a list of tables. Anything else is left for its reader to refuse."""
        if isinstance(saved, list):
            return [self.zeroed(item) if isinstance(item, Mapping) else item for item in saved]
        return self.zeroed(saved) if isinstance(saved, Mapping) else saved

    def _opacus_entry(self, entry: object) -> object:
        if not isinstance(entry, list | tuple) or not entry:
            return entry
        sigma = entry[0].item() if getattr(entry[0], "ndim", None) == 0 else entry[0]
        return [self._noise(sigma, limits.SIGMA.least), *entry[1:]]

    def _noise(self, value: object, limit: float) -> object:
        if isinstance(value, list):
            return [self._noise(item, limit) for item in value]
        try:
            noise = number("sigma", value)
        except InputError:
            return value
        if not 0 < noise < limit:
            return value
        self.least = min(noise, self.least or noise)
        return 0
