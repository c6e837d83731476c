"""The range of each number. Inside these limits every question gets a true answer."""

from dataclasses import dataclass, replace
from fractions import Fraction

from dpcalc import rounding
from dpcalc.errors import InputError
from dpcalc.runs import parsing


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A range, which reads a user's value or refuses it.

    >>> STEPS.count("steps", "1e6")
    1000000
    """

    least: float
    most: float
    above: bool = False
    """Whether `least` itself is refused."""
    below: bool = False
    """Whether `most` itself is refused."""
    or_zero: bool = False
    advice: str = ""

    def number(self, name: str, value: object) -> float:
        """The value as a float."""
        return self._inside(name, parsing.number(name, value))

    def fraction(self, name: str, value: object) -> Fraction:
        """The value in exact arithmetic."""
        # Unlike a count, 2.500 epochs is likely meant as it is.
        if self.most >= 1000 and str(value).endswith(".000"):
            parsing.require_plain_thousands(name, value)
        return self.ratio(name, value).value

    def ratio(self, name: str, value: object) -> parsing.Ratio:
        """The value in exact arithmetic, with the denominator that was typed."""
        ratio = parsing.ratio(name, value)
        self._inside(name, float(ratio.value))
        return ratio

    def count(self, name: str, value: object) -> int:
        """The value as a whole number."""
        parsing.require_plain_thousands(name, value)
        number = self.number(name, value)
        if not number.is_integer():
            raise InputError(f"`{name}` must be a whole number, not {rounding.exact(number)}.")
        return int(number)

    def __contains__(self, number: float) -> bool:
        high_enough = number > self.least if self.above else number >= self.least
        low_enough = number < self.most if self.below else number <= self.most
        return (high_enough and low_enough) or (self.or_zero and number == 0)

    def __str__(self) -> str:
        least, most = (
            f"{end:g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
            for end in (self.least, self.most)
        )
        if self.above:
            return f"above {least} and {'below' if self.below else 'at most'} {most}"
        return f"{'0, or ' if self.or_zero else ''}from {least} to {'below ' if self.below else ''}{most}"

    def _inside(self, name: str, number: float) -> float:
        if number not in self:
            raise InputError(f"`{name}` must be {self}, not {rounding.exact(number)}. {self.advice}".strip())
        return number


Q = Limit(least=1e-9, most=1, advice="It is the batch size divided by the size of the data set.")
SIGMA = Limit(
    least=0.05,
    most=1e6,
    or_zero=True,
    advice="It is the noise's standard deviation divided by the clip norm.",
)
LEAST_GAUSSIAN_SIGMA = 1e-12
"""Without sampling there is a closed form, which holds far below the least sigma that a user may give."""
STEPS = Limit(least=1, most=1e9)
EPOCHS = Limit(least=0, most=1e9, above=True)
RECORDS = Limit(least=1, most=1e15)
CLIENTS = Limit(least=1, most=1e10)
GROUP_SIZE = Limit(least=1, most=1000)
STATED_DELTA = Limit(
    least=1e-30, most=1, below=True, or_zero=True, advice="It is a small probability, such as 1e-5."
)
DELTA = replace(
    STATED_DELTA, or_zero=False, advice=f"{STATED_DELTA.advice} Gaussian noise has no guarantee at 0."
)
GATE_DELTA = Limit(
    least=1e-30,
    most=0.01,
    or_zero=True,
    advice="A run may publish all its data with that probability. Use a small one, such as 1e-5.",
)
EPSILON = Limit(least=0, most=1e20)
MU = Limit(least=0, most=1e10, above=True)
ADVANTAGE = Limit(least=0, most=1, above=True, below=True, advice="Write ten percent as 0.1 or 10%.")
FPR = Limit(least=0, most=1, above=True, below=True, advice="Write one percent as 0.01 or 1%.")
FRACTION = replace(Q, advice="It is the share of the clients that train in a round, such as 0.1.")
COUNT_SIGMA = Limit(least=0.05, most=1e10, or_zero=True)
TOLERANCE = Limit(least=1e-8, most=0.5)

REPEAT = Limit(least=1, most=1e9)
TUNING_TRIALS = Limit(least=1, most=1e6, advice="It is the mean number of trials.")
TRIALS_SEED = Limit(least=0, most=1e15)
RELEASE_SIGMA = replace(SIGMA, advice="It is the noise's standard deviation divided by the L2 sensitivity.")
SCALE = Limit(
    least=1e-3, most=1e9, or_zero=True, advice="It is the noise's scale divided by the L1 sensitivity."
)
STATED_EPSILON = Limit(least=1e-9, most=1000, or_zero=True)
RHO = Limit(least=1e-12, most=1000, or_zero=True)

# Correlated noise.
CORRELATED_STEPS = Limit(least=1, most=1e6)
COEFFICIENT = Limit(least=-1e6, most=1e6)
LEAST_FIRST_COEFFICIENT = 1e-6
BUFFER_DECAY = Limit(least=0, most=1, advice="It is the share of a buffer that is kept at each step.")
OUTPUT_SCALE = Limit(least=0, most=1e6, advice="Give the BLT of C, and not that of its inverse.")
MOST_BUFFERS = 20
DESIGNED_BUFFERS = Limit(least=1, most=8, advice="More gain nothing.")

# The fields of dp-accounting's events.
EVENT_COUNT = Limit(least=0, most=1e9)
EVENT_Q = replace(Q, or_zero=True)
CHANCE = Limit(least=0, most=1)
SENSITIVITY = Limit(least=1e-6, most=1000, or_zero=True)
DECAY = Limit(least=1e-9, most=1000)
DEVIATION = Limit(least=1e-9, most=1e15, or_zero=True)
MOST_BRANCHES = 100
MOST_COMPONENTS = 1001
MOST_EVENTS = 1_000_000

MOST_LISTED_CLIENTS = 10_000
MOST_STAGES = 10_000
MOST_TOTAL_STEPS = 10**9
"""Over all stages and their repeats. A release counts as one step."""
