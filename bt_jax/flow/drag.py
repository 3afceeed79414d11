"""Stokes flow with the drag of porous materials: its operator, and the solve for any force."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.flow.aggregation import Aggregation, Merger
from bt_jax.flow.darcy import Darcy
from bt_jax.flow.minres import Blocks, Scalar, multigrid
from bt_jax.flow.staggered import Staggered
from bt_jax.flow.stokes import Rows, balance, solve_balance, viscosity
from bt_jax.numerics import Grid, Multigrid, Stencil
from bt_jax.runtime.fusion import stored, take

_STIFF = 3
"""The drag from which a face is left out of the velocities' cycle, and solved by itself. It would
pin every coarse cell that it is merged into."""

_SHARPEST = 1e-4
"""The most by which the tolerance is cut behind a plug. Rounding allows no more."""

_ROUNDING = 1e-12
"""The residual, relative to a force, at which a solve ends whatever the force drives. That of a
derivative may drive nothing."""


class Settings(eqx.Module):
    """Those of `solve_flow`, and whether the sample is `plugged`: no pore joins its two ends."""

    walls: Array
    tolerance: Array
    max_iterations: Array
    plugged: Array


@jax.jit
def friction_rows(cells: Staggered, walls: Array, resistance: Array) -> Rows:
    """Viscosity and drag, for each cell's `resistance`: 1 / permeability, or 0 in a pore."""
    drags, reach = cells.shared(resistance), []
    for drag, volume in zip(drags, cells.volumes, strict=True):
        # Shear enters a material by √K only. With half a voxel, its wall would recede as K → 0.
        porous = drag > 0
        depth = jnp.sqrt(volume / jnp.where(porous, drag, 1) + ~porous)
        reach.append(stored(jnp.where(porous, depth * jnp.tanh(0.5 / depth), 0.5)))
    _, rows = viscosity(cells, walls, tuple(reach))
    return [(sink + drag, weights) for (sink, weights), drag in zip(rows, drags, strict=True)]


def friction(cells: Staggered, rows: Rows, velocity: Blocks) -> Blocks:
    """The force that resists the velocities."""
    return balance(cells, rows, (*velocity, jnp.zeros_like(velocity[0])))[:3]


class _Relaxation(eqx.Module):
    """A rough inverse of the `Rows`. The three cycles are stacked, so that one is compiled."""

    cycles: Multigrid  # their numbers
    tables: Multigrid  # and the indices that they share
    alone: Array  # 1 / diagonal on the faces that they leave out

    @classmethod
    def of(cls, grid: Grid, rows: Rows, drags: Blocks) -> Self:
        def cycle(row: tuple[Array, Array, Array]) -> tuple[Multigrid, Array]:
            sink, weights, stiff = row
            cut = stiff | take(stiff, grid.neighbours)
            rest = Stencil(grid, ~stiff * (sink + (cut * weights).sum(0)), ~cut * weights)
            return multigrid(rest), jnp.where(stiff, 1 / (sink + weights.sum(0)), 0)

        def numbers(row: tuple[Array, Array, Array]) -> tuple[Multigrid, Array]:
            return eqx.filter(cycle(row), eqx.is_inexact_array)

        stacked = *map(jnp.stack, zip(*rows, strict=True)), jnp.stack(drags) > _STIFF
        cycles, alone = lax.map(numbers, stacked)
        tables = eqx.filter(cycle((*rows[0], drags[0] > 0))[0], eqx.is_inexact_array, inverse=True)
        return cls(cycles, tables, alone)

    @jax.jit
    def __call__(self, force: Blocks) -> Blocks:
        forces = jnp.stack(force)
        cycled = lax.map(lambda x: eqx.combine(x[0], self.tables)(x[1]), (self.cycles, forces))
        return tuple(cycled + self.alone * forces)


class Solver(eqx.Module):
    """From any force to the divergence-free flow that it drives."""

    rows: Rows
    relax: _Relaxation
    darcy: Darcy
    tolerance: Array
    max_iterations: Array

    @staticmethod
    @jax.jit
    def of(
        cells: Staggered, mergers: tuple[Merger, ...], settings: Settings, resistance: Array
    ) -> "Solver":
        rows, drags = friction_rows(cells, settings.walls, resistance), cells.shared(resistance)
        relax = _Relaxation.of(cells.grid, rows, drags)
        # A fast pore drags the material beside it along, but that opens no way through it.
        driven, drag = jnp.stack(relax(cells.volumes)), jnp.stack(drags)
        mobility = jnp.where(drag * driven > 1, 1 / drag, driven)
        cycle = Aggregation.of(cells.darcy(tuple(mobility), float), mergers)
        # Behind a plug the pores dissipate next to nothing, so their errors need a lower bound.
        contrast = jnp.clip(1 / (drag.max() * mobility.max()), _SHARPEST**2, 1)
        tolerance = settings.tolerance * jnp.where(settings.plugged, jnp.sqrt(contrast), 1)
        darcy = Darcy(cells, tuple(mobility), cycle)
        return Solver(rows, relax, darcy, tolerance, settings.max_iterations)

    def solve(self, force: Blocks) -> tuple[Blocks, Array, Scalar]:
        """The velocities, the pressure and the iterations."""
        rhs, floor = _with_floor(self.darcy.mobility, force)
        x, iterations = solve_balance(
            self.rows, self.relax, self.darcy, rhs, self.tolerance, self.max_iterations, floor
        )
        # A material's flows may lie below the rounding of the pores', so no floor applies.
        return self.darcy.conserve(x[:3], rounding=0), x[3], iterations


@jax.jit
def _with_floor(mobility: Blocks, force: Blocks) -> tuple[Blocks, Array]:
    """The right-hand side, without the force on closed faces; and its `_ROUNDING`."""
    force = tuple(f * (m > 0) for f, m in zip(force, mobility, strict=True))
    power = sum(m @ f**2 for f, m in zip(force, mobility, strict=True))
    return (*force, jnp.zeros_like(force[0])), _ROUNDING * jnp.sqrt(power)
