"""A curve beside the same curve from finer voxels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bt_jax.plot.curves import plot_curve
from bt_jax.plot.labels import legend


def plot_refined(
    times: ArrayLike,
    curve: ArrayLike,
    refined: ArrayLike,
    factor: int,
    title: str = "",
    outputs: Sequence[str] = (),
) -> Figure:
    """As `plot_curve`, with each output dotted as it is on voxels `factor` times as fine."""
    figure = plot_curve(times, curve, title, outputs)
    columns = np.reshape(refined, (np.size(times), -1)).T
    for axes in figure.axes:
        for line in list(axes.lines):
            name = str(line.get_label()) if outputs else "as prepared"
            line.set_label(name)
            axes.plot(
                times,
                columns[outputs.index(name) if outputs else 0],
                ":",
                color=line.get_color(),
                marker="x" if np.size(times) == 1 else "",
                label=f"{name}, " * bool(outputs) + f"{factor} times as fine",
            )
        legend(axes)
    return figure
