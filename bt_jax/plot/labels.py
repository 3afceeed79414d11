"""Titles and scales that the figures of curves share."""

import textwrap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.io.results import heading

_CHARACTERS_AN_INCH = 10  # of a title, with room for the axis beside it
_WIDE = 100  # positive values that span this ratio get a logarithmic scale


def set_title(axes: Any, text: str, inches: float) -> None:
    """A title, broken after commas so as to fit a panel of this width."""
    unbroken = ", ".join(part.replace(" ", "\0") for part in text.split(", "))
    lines = textwrap.fill(unbroken, int(_CHARACTERS_AN_INCH * inches), break_on_hyphens=False)
    axes.set_title(lines.replace("\0", " "), fontsize="medium")


def scale_of(values: ArrayLike) -> str:
    """Logarithmic for a parameter that spans decades, and otherwise linear."""
    return "log" if 0 < _WIDE * np.min(values) <= np.max(values) else "linear"


def concentration(*outputs: str) -> str:
    """The label of an axis that shows these outputs, or without any one solute."""
    if not outputs:
        return "outlet concentration / feed"
    return f"{outputs[0] if len(outputs) == 1 else 'concentration'} (mol/m³)"


def label(axes: Any, times: ArrayLike, abscissa: str, ylabel: str) -> None:
    """Label a panel of curves. Its abscissa is logarithmic if most `times` crowd near zero."""
    axes.set(xlabel=heading(abscissa), ylabel=ylabel)
    axes.ticklabel_format(axis="y", style="sci", scilimits=(-2, 4))
    axes.grid(alpha=0.3)
    if np.min(times) > 0 and np.median(np.asarray(times)) < np.max(times) / 10:
        axes.set_xscale("log")
    else:
        axes.ticklabel_format(axis="x", style="sci", scilimits=(-2, 4))


def marker(times: ArrayLike) -> str:
    """One value makes no line, so it needs a mark."""
    return "o" if np.size(times) == 1 else ""


def legend(axes: Any) -> None:
    """Name the lines. Given outright, names that start with _ are shown too."""
    lines = list(axes.lines)
    axes.legend(lines, [line.get_label() for line in lines], fontsize="small")
