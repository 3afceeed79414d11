"""Figures of a fit and of its posterior."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from bt_jax.inverse import Fit, Posterior
from bt_jax.plot.figures import panels

_TITLE_WIDTH = 90  # characters of small type that fit over the axes


def plot_fit(fit: Fit, time_label: str = "Time (s)") -> Figure:
    """The measured and fitted curves, over their residuals."""
    figure, (top, bottom) = panels(2, size=(6.8, 5.4), sharex=True, height_ratios=(3, 1))
    measurements = fit.problem.measurements
    logarithmic = all(m.weighting == "log" for m in measurements)
    for index, (m, curve) in enumerate(zip(measurements, fit.curves, strict=True)):
        dots = {"marker": "o", "linestyle": "", "ms": 3, "alpha": 0.6, "color": f"C{index}"}
        order = np.argsort(m.times)
        top.plot(m.times, m.values, label=m.name, **dots)
        top.plot(m.times[order], curve[order], "k", lw=1, label=None if index else "fit")
        residuals = m.scaled(m.values) - m.scaled(curve) if logarithmic else m.values - curve
        bottom.plot(m.times, residuals, **dots)
    if logarithmic:
        top.set_yscale("symlog", linthresh=min(m.floor for m in measurements))
    lines = [f"{name}: {estimate}" for name, estimate in fit.parameters.items()]
    if fit.rejection:
        lines.insert(0, "No fit: the model does not describe the data")
    title = "\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in lines)
    top.set_title(title, loc="left", fontsize="small")
    top.set_ylabel("Concentration / feed")
    top.legend(frameon=False)
    bottom.axhline(0, color="k", lw=0.6)
    bottom.set(xlabel=time_label, ylabel="Log residual" if logarithmic else "Residual")
    return figure


def plot_corner(posterior: Posterior) -> Figure:
    """Each parameter's histogram with its 2.5, 50 and 97.5 % points, and each pair's density."""
    names = list(posterior.samples)
    draws = [posterior.samples[name].ravel() for name in names]
    side = 1.5 + 1.7 * len(names)
    figure, axes = panels(len(names), len(names), (side, side), sharex="col", squeeze=False)
    for (row, column), ax in np.ndenumerate(axes):
        if column > row:
            ax.set_visible(False)
        elif column < row:
            ax.hexbin(draws[column], draws[row], gridsize=25, mincnt=1, cmap="Blues", lw=0.2)
            ax.set_ylabel(names[row] if column == 0 else "")
            ax.tick_params(labelleft=column == 0)
        else:
            ax.hist(draws[row], bins=35)
            for x in posterior.quantiles(names[row]):
                ax.axvline(x, color="k", lw=0.7, ls="--")
            ax.set(yticks=[], title=names[row])
        ax.set_xlabel(names[column] if row == len(names) - 1 else "")
        ax.locator_params(axis="x", nbins=3)
    return figure
