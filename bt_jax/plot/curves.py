"""Breakthrough curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bt_jax.io.results import Curves
from bt_jax.plot.figures import panels

_MOST_LINES = 200
_MOST_NAMES = 10  # as many as there are colours


def plot_curve(times: ArrayLike, curve: ArrayLike, title: str = "") -> Figure:
    """One curve."""
    figure, axes = panels()
    axes.plot(times, curve)
    _label(axes, np.asarray(times))
    axes.set_title(title, fontsize="medium")
    return figure


def plot_sweep(sweep: Curves) -> Figure:
    """A sweep's curves, once for each parameter and coloured by it."""
    sweep, count = sweep.solved(), len(sweep.points)
    figure, row = panels(1, count, (5.2 * count, 4), sharey=True, squeeze=False)
    lines = [np.column_stack([sweep.times, curve]) for curve in sweep.curves[:_MOST_LINES]]
    for axes, (name, values) in zip(row[0], sweep.points.items(), strict=True):
        drawn = LineCollection(lines, array=values[:_MOST_LINES], linewidths=0.8)
        axes.add_collection(drawn)
        _label(axes, sweep.times)
        axes.autoscale()
        axes.label_outer()
        figure.colorbar(drawn, ax=axes, label=name)
    return figure


def plot_media(media: Mapping[str, Curves]) -> Figure:
    """Each medium's curve at one point: the most central of those that most media solved."""
    first = next(iter(media.values()))
    offsets = [abs(x - np.median(x)) / (np.ptp(x) or 1) for x in first.points.values()]
    failures = np.sum([curves.status != 0 for curves in media.values()], axis=0)
    row = np.lexsort((sum(offsets), failures))[0] if offsets else 0
    figure, axes = panels()
    for name, curves in media.items():
        if curves.status[row] == 0:
            axes.plot(curves.times, curves.curves[row], label=name, linewidth=1)
    _label(axes, first.times)
    point = [f"{name} = {values[row]:.4g}" for name, values in first.points.items()]
    axes.set_title(", ".join([f"{len(axes.lines)} media", *point]), fontsize="medium")
    if len(axes.lines) <= _MOST_NAMES:
        lines = list(axes.lines)  # given outright, names that start with _ are shown too
        axes.legend(lines, [line.get_label() for line in lines], fontsize="small")
    return figure


def _label(axes: Any, times: np.ndarray) -> None:
    axes.set(xlabel="time (s)", ylabel="outlet concentration / feed")
    axes.ticklabel_format(style="sci", scilimits=(-2, 4))
    axes.grid(alpha=0.3)
    if times.min() > 0 and np.median(times) < times.max() / 10:
        axes.set_xscale("log")
