"""Matrices as shades: a table of cells where the numbers can be read, and otherwise a picture."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LONGEST_NAME = 40
_LONGEST_FLAT_HEADING = 4
# From here up, white text has more contrast than black.
_DARK = 0.68


@dataclass(frozen=True, kw_only=True)
class ShadedCell:
    text: str
    colour: str
    dark: bool


@dataclass(frozen=True, kw_only=True)
class HeatTable:
    """A square table with the same names down and across."""

    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[ShadedCell]]]

    @property
    def upright(self) -> bool:
        return max(map(len, self.columns)) > _LONGEST_FLAT_HEADING


def heat_table(names: Sequence[str], texts: Sequence[Sequence[str]], shades: NDArray[Any]) -> HeatTable:
    """Shades run from -1 (orange) through 0 (white) to 1 (blue)."""
    blue, orange = (mpl.colormaps[name](np.abs(shades), bytes=True) for name in ("Blues", "Oranges"))
    colours = np.where(shades[..., None] < 0, orange, blue)[..., :3]
    names = [shortened(name) for name in names]
    cells = [
        [
            ShadedCell(text=text, colour="#" + bytes(colour).hex(), dark=abs(shade) >= _DARK)
            for text, colour, shade in zip(*line, strict=True)
        ]
        for line in zip(texts, colours.tolist(), shades.tolist(), strict=True)
    ]
    return HeatTable(columns=names, rows=list(zip(names, cells, strict=True)))


def picture(shades: NDArray[Any], colours: str) -> str:
    """A PNG with one pixel for each shade from 0 to 1, as a data URL."""
    content = io.BytesIO()
    Image.fromarray(mpl.colormaps[colours](shades, bytes=True)[..., :3]).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def shortened(name: str) -> str:
    """A long name without its middle, since names that share a start often differ at the end.

    >>> len(shortened("a" * 100))
    40
    """
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
