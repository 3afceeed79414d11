"""Potential flow through the pores: it removes divergence, and it measures tortuosity."""

import math
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bt_jax.core.errors import InputError
from bt_jax.flow.minres import Blocks, loop, minres, mix, multigrid
from bt_jax.flow.staggered import Staggered
from bt_jax.medium import Medium
from bt_jax.numerics import Multigrid


class Darcy(eqx.Module):
    """Flow at `mobility` times the fall in pressure across each face, with a cycle to solve it."""

    cells: Staggered
    mobility: Blocks
    cycle: Callable[[Array], Array]

    @classmethod
    def of(cls, cells: Staggered, mobility: Blocks, twin: Multigrid | None = None) -> Self:
        """For mobilities of like sizes."""
        return cls(cells, mobility, multigrid(jax.jit(Staggered.darcy)(cells, mobility), twin))

    def project(self, velocity: Blocks, tolerance: float, floor: float = 0.0) -> Blocks:
        """`velocity` plus the flow that cancels its divergence, as far as `minres` is told to."""
        pressure, _ = minres(
            lambda p: _inflow(self.cells, _uphill(self.cells, self.mobility, *p)),
            lambda gain: (self.cycle(*gain),),
            _inflow(self.cells, velocity),
            tolerance,
            floor=floor,
        )
        return mix((1.0, -1.0), velocity, _uphill(self.cells, self.mobility, *pressure))

    def conserve(self, velocity: Blocks, rounding: float = 1e-15) -> Blocks:
        """The nearest velocities whose divergence vanishes, to `rounding` of the whole flow."""
        floor = rounding and rounding * math.sqrt(_dissipation(self.mobility, velocity))
        # One solve cannot gain all the digits, so a second one polishes.
        return loop(
            lambda state: state[0] < 2,
            lambda state: (state[0] + 1, self.project(state[1], 1e-8, floor)),
            (0, velocity),
        )[1]


def tortuosity(medium: Medium, tolerance: float = 1e-6) -> float:
    """Total porosity × D / D_eff, with the concentration fixed on the two end faces.

    `tolerance` is that of the linear solve. The result errs by about its square.
    """
    check_tolerance(tolerance)
    cells = Staggered.of(medium)
    conductance, straight = _uniform_gradient(cells)
    flux = Darcy.of(cells, conductance).project(straight, tolerance)
    return float(medium.porosity * medium.phases.size / _dissipation(conductance, flux))


def check_tolerance(tolerance: float) -> None:
    """Refuse a tolerance that is not a relative error."""
    if not 0 < tolerance < 1:
        raise InputError(f"The flow's tolerance must lie between 0 and 1, not {tolerance}.")


@jax.jit
def _uniform_gradient(cells: Staggered) -> tuple[Blocks, Blocks]:
    """The conductance of each face, and its flux where the concentration falls by 1 a voxel."""
    conductance = tuple(jnp.where(volume > 0, 1 / volume, 0) for volume in cells.volumes)
    along = cells.is_open[0].astype(float)
    return conductance, (along, 0 * along, 0 * along)


@jax.jit
def _uphill(cells: Staggered, mobility: Blocks, pressure: Array) -> Blocks:
    return tuple(map(jnp.multiply, mobility, cells.gradient(pressure)))


@jax.jit
def _inflow(cells: Staggered, velocity: Blocks) -> Blocks:
    return (cells.inflow(velocity),)


@jax.jit
def _dissipation(mobility: Blocks, velocity: Blocks) -> Array:
    pairs = zip(mobility, velocity, strict=True)
    return jnp.asarray(sum(jnp.where(m > 0, v**2 / m, 0).sum() for m, v in pairs))
