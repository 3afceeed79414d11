"""A sample's curve beside that of the column that stands for it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bt_jax.plot.curves import plot_curve
from bt_jax.plot.labels import legend, marker


def plot_upscaled(
    times: ArrayLike,
    sample: ArrayLike,
    column: ArrayLike,
    title: str = "",
    outputs: Sequence[str] = (),
) -> Figure:
    """As `plot_curve` for the sample, with the column's curves dotted in black."""
    figure = plot_curve(times, sample, title, outputs)
    # NaN parts the curves of one line, which has one entry in the legend.
    curves = np.pad(np.reshape(column, (np.size(times), -1)).T, [(0, 0), (0, 1)])
    instants = np.append(times, np.nan)
    for axes in figure.axes:
        shown = [outputs.index(str(line.get_label())) for line in axes.lines] if outputs else [0]
        if not outputs:
            axes.lines[0].set_label("sample")
        line = np.tile(instants, len(shown)), curves[shown].ravel()
        axes.plot(*line, "k:", marker=marker(times), label="column")
        legend(axes)
    return figure
