"""Figures from plain numbers. matplotlib loads only when one is drawn.

A function that takes `plot` calls `api.plotting.plot_path` before any work, and `with_figure` after it.
"""

from dpcalc.figures.files import drawn, figure_path, render, save
from dpcalc.figures.lines import Chart, Line, draw

__all__ = ["Chart", "Line", "draw", "drawn", "figure_path", "render", "save"]
