"""How good a surrogate is: its error over the box of parameters, and its worst curve."""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from bt_jax.plot.figures import panels
from bt_jax.surrogates import Surrogate


def plot_training(surrogate: Surrogate) -> Figure:
    """The held-out errors over each pair of parameters, then the worst curve and its residual."""
    held_out, names = surrogate.held_out, list(surrogate.ranges)
    errors = np.maximum(held_out.errors, 1e-16)
    views: list[tuple[str, ...]] = list(itertools.combinations(names, 2)) or [(names[0],)]
    rows = -(-(len(views) + 2) // 3)
    figure, grid = panels(rows, 3, (13.5, 3.8 * rows + 0.3), squeeze=False)
    *boxes, curve, residual = grid.flat[: len(views) + 2]
    for axes in grid.flat[len(views) + 2 :]:
        axes.remove()
    for axes, view in zip(boxes, views, strict=True):
        _draw_errors(axes, surrogate, view, errors)

    worst = errors.argmax()
    times, true, found = surrogate.times, held_out.true[worst], held_out.found[worst]
    where = ", ".join(f"{name} = {held_out.points[name][worst]:.3g}" for name in names)
    curve.plot(times, true, color="0.7", linewidth=4, label="held out")
    curve.plot(times, found, label="surrogate")
    curve.set(ylabel="outlet concentration / feed")
    curve.set_title(f"Worst curve: {where}", fontsize="medium", wrap=True)
    curve.legend()
    residual.plot(times, found - true)
    residual.set(ylabel="surrogate − held out")
    for axes in (curve, residual):
        axes.set(xlabel="time (s)")
        axes.ticklabel_format(style="sci", scilimits=(-2, 4))
        axes.grid(alpha=0.3)
    figure.suptitle(
        f"{surrogate.method} on {surrogate.training_curves} curves: e_l2 {surrogate.e_l2:.1e}, "
        f"e_max {surrogate.e_max:.1e} on {len(errors)} others"
    )
    return figure


def _draw_errors(
    axes: Any, surrogate: Surrogate, view: tuple[str, ...], errors: np.ndarray
) -> None:
    held_out = [surrogate.held_out.points[name] for name in view]
    label = "relative error of a held-out curve"
    axes.set(xlabel=view[0])
    if len(view) == 1:
        axes.semilogy(*held_out, errors, "o")
        axes.set(ylabel=label)
        return
    axes.plot(*(surrogate.training_points[name] for name in view), "+", color="0.6", markersize=4)
    dots = axes.scatter(*held_out, c=errors, norm=LogNorm(), s=55, zorder=3)
    axes.set(ylabel=view[1])
    axes.set_title("+ training curves", fontsize="medium", color="0.4")
    axes.figure.colorbar(dots, ax=axes, label=label)
