"""A figure that a notebook shows even where pyplot was never imported."""

import io

from matplotlib.figure import Figure


class InlineFigure(Figure):
    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=100)
        return content.getvalue()
