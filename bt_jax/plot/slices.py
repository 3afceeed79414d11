"""Slices through the medium and the fields in it. Where the flow is in view, it runs rightward."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bt_jax.flow import Flow
from bt_jax.medium import Medium, Phase
from bt_jax.plot.figures import panels

_COLOURS = {
    "pore": "#d6ebf7",
    "inert": "#6b7078",
    "washcoat": "#e8a33d",
    "pore without flow": "#8e2f9e",
}
_MATERIAL_COLOURS = ("#3f9b6d", "#c4513d", "#3b6fb6", "#8a6a3b")
_PANEL = 3.1  # inches


def plot_medium(stages: Sequence[tuple[str, Medium]]) -> Figure:
    """The middle slices of a medium, one row for each named stage of its preparation."""
    planes = _planes(stages[0][1])
    size = (max(_PANEL * len(planes), 6), _PANEL * len(stages) + 0.4)
    figure, grid = panels(len(stages), len(planes), size, squeeze=False)
    for row, (name, medium) in zip(grid, stages, strict=True):
        kinds = medium.phases.copy()
        if medium.connected_porosity:
            kinds[(kinds == Phase.PORE.value) & ~medium.flowing] = len(medium.phase_names)
        for axes, normal in zip(row, planes, strict=True):
            _show(axes, medium, kinds, normal, **_palette(medium))
        row[0].set_title(f"{name}: porosity {medium.porosity:.3f}", loc="left", fontsize="medium")
    handles = [
        Patch(facecolor=colour, label=name) for name, colour in _colours(stages[0][1]).items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_flow(flow: Flow) -> Figure:
    """The speed in the middle slices."""
    medium, planes = flow.medium, _planes(flow.medium)
    speed = np.where(flow.flowing, np.linalg.norm(centred_velocity(flow), axis=0), np.nan)
    top = np.nanpercentile(speed, 99.5)
    figure, grid = panels(1, len(planes), (_PANEL * len(planes) + 1, _PANEL), squeeze=False)
    for axes, normal in zip(grid[0], planes, strict=True):
        _show(axes, medium, medium.phases, normal, **_palette(medium))
        shown = _show(axes, medium, speed, normal, cmap="viridis", vmin=0, vmax=top)
    figure.colorbar(shown, ax=grid, label="speed / superficial velocity", extend="max")
    return figure


def plot_front(medium: Medium, times: Sequence[float], fields: np.ndarray) -> Figure:
    """The concentration in one slice along the flow, at each of `times`."""
    columns = min(3, len(times))
    rows = -(-len(times) // columns)
    normal = _planes(medium)[0]
    aspect = medium.shape[3 - normal - medium.axis] / medium.shape[medium.axis]
    size = (_PANEL * columns + 1, (_PANEL * min(max(aspect, 0.4), 1.2) + 0.3) * rows)
    figure, grid = panels(rows, columns, size, squeeze=False, sharex=True, sharey=True)
    top = max(1.0, np.nanmax(fields))
    for axes, time, field in zip(grid.flat, times, fields, strict=False):
        axes.set_facecolor(_COLOURS["inert"])
        shown = _show(axes, medium, field, normal, cmap="magma", vmin=0, vmax=top)
        axes.set_title(f"t = {time:.3g} s", fontsize="medium")
        axes.label_outer()
    for axes in grid.flat[len(times) :]:
        axes.remove()
    figure.colorbar(shown, ax=figure.axes, label="concentration / feed (grey: inert)")
    return figure


def centred_velocity(flow: Flow) -> np.ndarray:
    """The three components at the voxels' centres, in units of the superficial velocity."""
    return np.array(
        [(np.delete(v, 0, k) + np.delete(v, -1, k)) / 2 for k, v in enumerate(flow.velocities)]
    )


def _colours(medium: Medium) -> dict[str, Any]:
    """Of each phase, and then of the pores without flow."""
    more = itertools.cycle(_MATERIAL_COLOURS)
    names = *medium.phase_names, "pore without flow"
    return {name: _COLOURS.get(name) or next(more) for name in names}


def _palette(medium: Medium) -> dict[str, Any]:
    colours = list(_colours(medium).values())
    return {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(colours) - 1}


def _planes(medium: Medium) -> list[int]:
    """The normals of the slices to show, those along the flow first."""
    sides = sorted((k for k in range(3) if k != medium.axis), key=lambda k: medium.shape[k])
    return sides[:1] if medium.shape[sides[0]] == 1 else [*sides, medium.axis]


def _show(axes: Any, medium: Medium, volume: np.ndarray, normal: int, **style: Any) -> Any:
    across, up = sorted((k for k in range(3) if k != normal), key=lambda k: k != medium.axis)
    plane = volume.transpose(normal, up, across)[medium.shape[normal] // 2]
    unit, metres = next(
        (u, m)
        for u, m in (("m", 1), ("mm", 1e-3), ("µm", 1e-6), ("nm", 1e-9))
        if medium.length >= 2 * m or u == "nm"
    )
    width, height = (medium.shape[k] * medium.voxel_size / metres for k in (across, up))
    axes.set_xlabel(f"axis {across} ({unit})" + (", flow →" if across == medium.axis else ""))
    axes.set_ylabel(f"axis {up} ({unit})")
    return axes.imshow(
        plane, origin="lower", extent=(0, width, 0, height), interpolation="nearest", **style
    )
