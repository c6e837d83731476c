"""When a live accountant's question is answered from a tally, and when from all of its stages."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dpcalc.accounting.methods import DEFAULT_METHOD
from dpcalc.accounting.tally import Tally
from dpcalc.budget.meter import Meter
from dpcalc.runs.run import Run
from dpcalc.runs.stages import Stage

_FEW_PIECES = 16
"""Up to so many, composing them all again is as quick."""
_MOST_NEW_PIECES = 200


class Repeated:
    """One question, which is asked again as pieces are recorded. `unit` is its run without stages."""

    def __init__(self, meter: Meter, unit: Run) -> None:
        self.meter, self.unit = meter, unit
        self._tally: Tally | None = None
        self._next_try = _FEW_PIECES
        self._seen = 0, 0
        """How many pieces there were at the last answer, and the count of the last of them."""
        self._answer = 0.0

    def epsilon(self, pieces: Sequence[Stage], counts: Sequence[int], whole: Callable[[], Run]) -> float:
        """At least the epsilon of `whole`, which is each of `pieces` so many times."""
        known, last_count = self._seen
        if self._seen == (len(pieces), counts[-1]):
            return self._answer
        tally, self._tally = self._tally, None  # An interrupt leaves no tally that is half done.
        answer = None
        # A tally stands for the default method, which a delta of 0 does not use.
        is_default = self.meter.method.name == DEFAULT_METHOD
        if is_default and known > _FEW_PIECES and len(pieces) - known <= _MOST_NEW_PIECES:
            if tally:
                news = zip(
                    pieces[known - 1 :], [counts[known - 1] - last_count, *counts[known:]], strict=True
                )
                stages = tuple(piece.times(count) for piece, count in news if count)
                answer = tally.add(replace(self.unit, stages=stages))
            if answer is None and len(pieces) >= self._next_try:
                tally = Tally(self.meter.delta, self.meter.tolerance)
                if (answer := tally.add(whole())) is None:
                    self._next_try = 2 * len(pieces)
        if answer is None:
            tally = None
            answer = self.meter.method.epsilon(whole(), self.meter.delta, self.meter.tolerance).upper
        self._answer, self._seen, self._tally = float(answer), (len(pieces), counts[-1]), tally
        return self._answer
