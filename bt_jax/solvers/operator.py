"""Convection, diffusion and reaction in finite volumes, with length in L and time in L/u."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.errors import unknown
from bt_jax.numerics import Grid, Stencil
from bt_jax.numerics.grid import take

INLETS = ("flux", "fixed")
OUTLETS = ("flux", "area")


def in_series(one: Array, other: Array | float) -> Array:
    """The diffusivity of the face between two voxels: their harmonic mean."""
    return 2 * one * other / (one + other)


class Operator(eqx.Module):
    """capacity · c′ + transport @ c + reactivity · f(c) = source · feed(t), a row for each cell.

    Attributes:
        transport: Diffusion and central convection, with both ends.
        probe: The curve is `probe @ c`.
        drain: What crosses the ends is `source.sum() * feed − drain @ c`, inwards.
        inlet_flux: The signed flow in through each cell's inlet face.
        outlet_flux: The signed flow out through each cell's outlet face.
    """

    transport: Stencil
    capacity: Array
    reactivity: Array
    source: Array
    probe: Array
    inlet_flux: Array
    outlet_flux: Array

    @property
    def drain(self) -> Array:
        return self.outlet_flux + (self.source - self.inlet_flux)


class Domain(eqx.Module):
    """The cells that the solute can reach, the flow through their faces, and the two ends.

    Attributes:
        outflow: (6, size), the flow out through each face over the cell's volume.
        first, last: Whether a cell lies in the inlet's and in the outlet's slice.
    """

    grid: Grid
    outflow: Array
    first: Array
    last: Array
    axis: int = eqx.field(static=True)
    inlet: str = eqx.field(static=True)
    outlet: str = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        mask: np.ndarray,
        velocities: Sequence[np.ndarray],
        *,
        axis: int = 0,
        inlet: str = "flux",
        outlet: str = "flux",
    ) -> Self:
        """From the active voxels and divergence-free face velocities, which may be zero."""
        if inlet not in INLETS:
            raise unknown("inlet", inlet, INLETS)
        if outlet not in OUTLETS:
            raise unknown("outlet", outlet, OUTLETS)
        grid, length = Grid.of(mask), mask.shape[axis]
        outflow = np.empty((6, grid.size))
        for k, faces in enumerate(velocities):
            outflow[2 * k] = -length * grid.gather(np.delete(faces, -1, axis=k))
            outflow[2 * k + 1] = length * grid.gather(np.delete(faces, 0, axis=k))
        depth = np.unravel_index(np.asarray(grid.voxels), mask.shape)[axis]
        outflow, first, last = jax.device_put((outflow, depth == 0, depth == length - 1))
        return cls(grid, outflow, first, last, axis, inlet, outlet)

    def conductance(self, diffusivity: Array) -> Array:
        """(7, size): the harmonic mean on each of a cell's links, then the cell's own value."""
        beside = take(diffusivity, self.grid.neighbours)
        return jnp.vstack([in_series(diffusivity, beside), diffusivity])

    def operator(
        self, *, capacity: Array, conductance: Array, reactivity: Array, speed: float | Array = 1.0
    ) -> Operator:
        """The operator for θ, the `conductance` of d / Pe, and χ Da / Pe. Linear in all four."""
        per_area = self.grid.shape[self.axis] ** 2
        outflow = speed * self.outflow
        weights = jnp.where(self.grid.linked, per_area * conductance[:6] - outflow / 2, 0)
        inlet_flux = -outflow[2 * self.axis] * self.first
        source = inlet_flux
        if self.inlet == "fixed":  # the inlet face is half a voxel away
            source += 2 * per_area * conductance[6] * self.first
        exits = self.outflow[2 * self.axis + 1] * self.last
        probe = exits if self.outlet == "flux" else self.last.astype(float)
        # With no divergence a uniform field stays put, so each row sums to its source.
        transport = Stencil(self.grid, source, weights)
        return Operator(
            transport, capacity, reactivity, source, probe / probe.sum(), inlet_flux, speed * exits
        )
