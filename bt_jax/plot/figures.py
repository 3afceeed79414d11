"""What all figures share. They use no pyplot, so they need no screen and keep no global state."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from bt_jax.io.files import atomic


class _Figure(Figure):
    def draw(self, renderer: Any) -> None:
        """Draw every text as it is written, since users' names may hold $. Ticks are formulas."""
        scales = [axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)]
        ticks = {text for axis in scales for text in axis.findobj(Text) if text is not axis.label}
        for text in set(self.findobj(Text)) - ticks:
            text.set_parse_math(False)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """What Jupyter shows, which would be a line of text until pyplot has drawn something."""
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.2), **options: Any
) -> tuple[Figure, Any]:
    """A figure of `size` inches and its axes, as from `pyplot.subplots`."""
    figure = _Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save(figure: Figure, path: str | Path) -> None:
    """Write a figure in the format that the suffix names."""
    with atomic(path) as draft:
        figure.savefig(draft, dpi=130, format=draft.suffix[1:] or "png")
