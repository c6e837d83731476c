"""The number of trials of a tuning, drawn from the law that is accounted."""

from typing import Unpack

from dpcalc.accounting import tuning
from dpcalc.errors import InputError
from dpcalc.options.commands import TrialsOptions
from dpcalc.options.option import read, shows_keywords
from dpcalc.results.run import TrialsResult
from dpcalc.runs.tuning import describe_tuning

_SEEDED = "Warning: whoever knows the `seed` knows the number, and the bound needs it to be secret."


@shows_keywords
def trials(**options: Unpack[TrialsOptions]) -> TrialsResult:
    """Draw how many trials to run, so that the epsilon for `tuning_trials` holds.

    >>> trials(tuning_trials=10).trials >= 1
    True
    """
    values = read(TrialsOptions, options)
    if (law := describe_tuning(values)) is None:
        raise InputError("Give `tuning_trials`: the mean number of trials.")
    return TrialsResult(
        trials=tuning.draw(law, values.get("seed")),
        **law.keys(),
        notes=(law.conditions(), _SEEDED) if "seed" in values else (law.conditions(),),
    )
