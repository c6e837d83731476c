"""What a budget can limit."""

from typing import Literal, get_args

Measure = Literal["epsilon", "mu", "advantage"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
