"""Breakthrough curves, and steady results along a parameter."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bt_jax.io.results import Curves, heading
from bt_jax.plot.figures import panels
from bt_jax.plot.labels import concentration, label, legend, marker, scale_of, set_title

_MOST_LINES = 200
_MOST_NAMES = 10  # as many as there are colours
_VISIBLE = 1 / 20  # of a panel's highest output: a lower one goes in the next panel
_WIDTH = 6.4  # inches


def plot_curve(
    times: ArrayLike,
    curve: ArrayLike,
    title: str = "",
    outputs: Sequence[str] = (),
    abscissa: str = "time",
) -> Figure:
    """One curve. Outputs of like size share a panel."""
    columns = np.reshape(curve, (np.size(times), -1)).T
    groups = _by_size(abs(columns).max(axis=1))
    figure, grid = panels(
        len(groups), 1, (_WIDTH, _height(len(groups))), sharex=True, squeeze=False
    )
    for axes, group in zip(grid.flat, groups, strict=True):
        names = [outputs[k] for k in group] if outputs else []
        for k, name in zip(group, names or [""], strict=True):
            style = {"color": f"C{k}", "linestyle": "-" if k < _MOST_NAMES else "--"}
            axes.plot(times, columns[k], label=name, marker=marker(times), **style)
        label(axes, times, abscissa, concentration(*names))
        axes.label_outer()
        if len(names) > 1:
            legend(axes)
    set_title(grid[0, 0], title, _WIDTH)
    return figure


def plot_sweep(sweep: Curves) -> Figure:
    """A sweep's curves: a row for each output, and a column coloured by each parameter.

    At a single time, each column shows the values against its parameter.
    """
    sweep = sweep.solved()
    varied = {name: x for name, x in sweep.points.items() if np.ptp(x)} or sweep.points
    shown = np.random.default_rng(0).permutation(len(sweep.curves))[:_MOST_LINES]
    curves, labels = np.atleast_3d(sweep.curves), _labels(sweep)
    size = 5.2 * len(varied), _height(len(labels))
    figure, grid = panels(len(labels), len(varied), size, sharex="col", sharey="row", squeeze=False)
    for column, (name, values) in zip(grid.T, varied.items(), strict=True):
        for k, (axes, ylabel) in enumerate(zip(column, labels, strict=True)):
            if len(sweep.times) == 1:
                axes.plot(values, curves[:, 0, k], "o", markersize=4)
                label(axes, values, name, ylabel)
                axes.set_xscale(scale_of(values))
            else:
                lines = [np.column_stack([sweep.times, curve]) for curve in curves[shown, :, k]]
                drawn = LineCollection(lines, array=values[shown], linewidths=0.8)
                drawn.set_norm(scale_of(values))
                axes.add_collection(drawn)
                label(axes, sweep.times, sweep.abscissa, ylabel)
                axes.autoscale()
            axes.label_outer()
        if len(sweep.times) == 1:
            set_title(column[0], f"{heading(sweep.abscissa)} = {sweep.times[0]:g}", _WIDTH)
        else:
            figure.colorbar(drawn, ax=column, label=heading(name), aspect=15 + 5 * len(labels))
    return figure


def plot_media(media: Mapping[str, Curves]) -> Figure:
    """Each medium's curve at one point: the most central of those that most media solved."""
    first = next(iter(media.values()))
    offsets = [abs(x - np.median(x)) / (np.ptp(x) or 1) for x in first.points.values()]
    failures = np.sum([curves.status != 0 for curves in media.values()], axis=0)
    row = np.lexsort((sum(offsets), failures))[0] if offsets else 0
    solved = {name: np.atleast_3d(c.curves)[row] for name, c in media.items() if not c.status[row]}
    labels, times = _labels(first), first.times
    figure, grid = panels(
        len(labels), 1, (_WIDTH, _height(len(labels))), sharex=True, squeeze=False
    )
    for k, (axes, ylabel) in enumerate(zip(grid.flat, labels, strict=True)):
        for name, curve in solved.items():
            axes.plot(times, curve[:, k], label=name, linewidth=1, marker=marker(times))
        label(axes, times, first.abscissa, ylabel)
        axes.label_outer()
    point = [f"{name} = {values[row]:.4g}" for name, values in first.points.items()]
    set_title(grid[0, 0], ", ".join([f"{len(solved)} media", *point]), _WIDTH)
    if len(solved) <= _MOST_NAMES:
        legend(grid[0, 0])
    return figure


def _by_size(peaks: np.ndarray) -> list[list[int]]:
    """The outputs in groups that can share an axis, the highest first. Zeros join that one."""
    groups: list[list[int]] = []
    for k in np.argsort(-peaks, kind="stable").tolist():
        if not groups or 0 < peaks[k] < _VISIBLE * peaks[groups[-1][0]]:
            groups.append([])
        groups[-1 if peaks[k] else 0].append(k)
    return [sorted(group) for group in groups]


def _labels(sweep: Curves) -> list[str]:
    return [concentration(name) for name in sweep.outputs] or [concentration()]


def _height(rows: int) -> float:
    return 2.4 + 1.8 * rows
