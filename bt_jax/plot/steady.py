"""Steady results over a grid of parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bt_jax.io.results import heading
from bt_jax.plot.figures import panels
from bt_jax.plot.labels import legend, scale_of

_LABELS = {
    "conversion": "conversion",
    "selectivity": "selectivity",
    "effectiveness": "effectiveness",
    "pressure_drop": "pressure drop (Pa)",
}
_MOST_NAMES = 10  # as many as there are colours


def plot_steady(
    points: Mapping[str, np.ndarray],
    results: Mapping[str, Any],
    saturated: Mapping[str, Any] | None,
) -> Figure:
    """A panel for each quantity, against the parameter with the most values.

    The other parameters get a line for each of their values, and a `saturated` start dashes.
    """
    along = max(points, key=lambda name: len(np.unique(points[name])), default="")
    x = points.get(along, np.zeros(1))
    others = [name for name in points if name != along and np.ptp(points[name])]
    groups = np.array(
        [", ".join(f"{n} = {points[n][k]:.4g}" for n in others) for k in range(len(x))]
    )
    shown = {key: _by_name(results[key]) for key in _LABELS if key in results}
    shown = {key: own for key, own in shown.items() if np.isfinite(list(own.values())).any()}
    figure, grid = panels(len(shown), 1, (6.4, 1.2 + 2.1 * len(shown)), sharex=True, squeeze=False)
    for axes, (key, named) in zip(grid.flat, shown.items(), strict=True):
        second = _by_name(saturated[key]) if saturated and key in saturated else {}
        lines = [(name, group) for name in named for group in dict.fromkeys(groups.tolist())]
        for k, (name, group) in enumerate(lines):
            rows = np.flatnonzero(groups == group)
            rows, style = rows[np.argsort(x[rows])], {"color": f"C{k}", "markersize": 3}
            label = ", ".join(filter(None, (name, group))) or "clean start"
            axes.plot(x[rows], named[name][rows], "o-", label=label, **style)
            if name in second:
                axes.plot(x[rows], second[name][rows], "--", label="saturated start", **style)
        axes.set(xlabel=heading(along), ylabel=_LABELS[key], xscale=scale_of(x))
        axes.grid(alpha=0.3)
        axes.label_outer()
        if (len(axes.lines) > 1 or "" not in named) and len(axes.lines) <= _MOST_NAMES:
            legend(axes)
    return figure


def _by_name(values: Any) -> dict[str, np.ndarray]:
    return values if isinstance(values, dict) else {"": values}
