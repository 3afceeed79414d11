"""Figures of a fit and of its posterior."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bt_jax.core.units import unit_of
from bt_jax.inverse import Fit, Posterior
from bt_jax.inverse.problem import of
from bt_jax.plot.figures import panels

_TITLE_WIDTH = 90  # characters of small type that fit over the axes
_SIDE_BY_SIDE = 3  # species
_DECADES = 2  # a parameter that spans more is drawn in its logarithm


def plot_fit(fit: Fit, axis_label: str | None = None, *, conversion: bool = False) -> Figure:
    """The measured and fitted curves over their residuals, a pair of panels for each species.

    With `conversion`, the values are labelled as conversions and not as concentrations.
    """
    species, abscissa = list(fit.problem.species), fit.problem.measurements[0].abscissa
    if axis_label is None:
        unit = unit_of(abscissa)
        axis_label = "Time (s)" if abscissa == "time" else abscissa + f" ({unit})" * bool(unit)
    rows = -(-len(species) // _SIDE_BY_SIDE)
    columns = -(-len(species) // rows)
    size = 2.8 + 4 * columns, 1 + 4.4 * rows
    figure, axes = panels(2 * rows, columns, size, height_ratios=(3, 1) * rows, squeeze=False)
    pairs = list(zip(axes[::2].flat, axes[1::2].flat, strict=True))
    for name, (top, bottom) in zip(species, pairs, strict=False):
        _plot_species(fit, name, top, bottom)
        concentration = f"{name} (mol/m³)" if name else "Concentration / feed"
        top.set_ylabel(f"Conversion{of(name)}" if conversion else concentration)
        bottom.set_xlabel(axis_label)
    for spare in np.ravel(pairs[len(species) :]):
        spare.set_visible(False)
    lines = [f"{name}: {estimate}" for name, estimate in fit.parameters.items()]
    if fit.rejection:
        lines.insert(0, "No fit: the model does not describe the data")
    title = "\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in lines)
    figure.suptitle(title, x=0.02, ha="left", fontsize="small")
    return figure


def _plot_species(fit: Fit, name: str, top: Any, bottom: Any) -> None:
    """One species' readings in every experiment, each experiment in its own colour."""
    series = [s for s in fit.problem.series if s.species == name]
    logarithmic = all(s.measurement.weighting == "log" for s in series)
    top.sharex(bottom)
    top.tick_params(labelbottom=False)
    drawn = []
    for index, (m, rows) in enumerate(zip(fit.problem.measurements, fit.problem.rows, strict=True)):
        if (own := m.rows.get(name)) is None:
            continue
        dots = {"marker": "o", "linestyle": "", "ms": 3, "alpha": 0.6, "color": f"C{index}"}
        times, curve, order = m.times[own], fit.curve[rows], np.argsort(m.times[own])
        drawn += top.plot(times, m.values[own], label=m.name, **dots)
        line = top.plot(times[order], curve[own][order], "k", lw=1, label="fit")
        residuals = m.scaled(m.values) - m.scaled(curve) if logarithmic else m.values - curve
        bottom.plot(times, residuals[own], **dots)
    for ax in top, bottom:
        ax.ticklabel_format(style="sci", scilimits=(-3, 5))
    if logarithmic:
        top.set_yscale(
            "symlog", linthresh=min(s.measurement.linear_below[s.own].min() for s in series)
        )
    along = np.hstack([s.measurement.times[s.own] for s in series])
    if series[0].measurement.abscissa != "time" and 0 < 10**_DECADES * along.min() < along.max():
        bottom.set_xscale("log")
    drawn += line  # given outright, names that start with _ are shown too
    top.legend(drawn, [each.get_label() for each in drawn], frameon=False)
    bottom.axhline(0, color="k", lw=0.6)
    bottom.set_ylabel("Log residual" if logarithmic else "Residual")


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
