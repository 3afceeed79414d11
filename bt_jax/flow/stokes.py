"""Steady Stokes flow on the staggered grid, in voxel units with unit viscosity."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bt_jax.core.errors import unknown
from bt_jax.flow.darcy import Darcy, check_tolerance
from bt_jax.flow.field import Flow, open_faces, scaled
from bt_jax.flow.minres import Blocks, dot, minres, mix, multigrid, v_cycle
from bt_jax.flow.staggered import Staggered
from bt_jax.medium import Medium
from bt_jax.numerics import Stencil
from bt_jax.runtime.fusion import take

SIDES = ("symmetric", "wall")


def solve_flow(
    medium: Medium, sides: str = "symmetric", tolerance: float = 1e-6, max_iterations: int = 2000
) -> Flow:
    """The creeping flow that a pressure drop between the two end faces drives.

    Args:
        medium: Only its pores that join the inlet to the outlet carry flow.
        sides: "symmetric" (free slip) or "wall" (no slip). A single slice has two sides.
        tolerance: About the relative error of the velocities. That of the permeability is about
            its square. The divergence vanishes to rounding at any tolerance.
        max_iterations: Where to give up, with a `SolveError`.
    """
    if sides not in SIDES:
        raise unknown("sides", sides, SIDES)
    check_tolerance(tolerance)
    if sides == "symmetric" and medium.flowing.all():
        plug = open_faces(medium.flowing, medium.axis)
        velocities = tuple(f * float(k == medium.axis) for k, f in enumerate(plug))
        return Flow(medium, velocities, np.inf, sides=sides)

    cells = Staggered.of(medium)
    velocity, permeability, iterations = _stokes(cells, sides == "wall", tolerance, max_iterations)
    velocities = scaled(cells.scatter(velocity, medium.axis), medium.axis)
    return Flow(medium, velocities, permeability * medium.voxel_size**2, iterations, sides)


def _stokes(
    cells: Staggered, walls: bool, tolerance: float, max_iterations: int
) -> tuple[Blocks, float, int]:
    """The velocities under a unit mean pressure gradient, the permeability and the iterations."""
    volumes, rows = _viscosity(cells, walls)
    first = multigrid(Stencil(cells.grid, *rows[0]))
    cycles = [first, *(multigrid(Stencil(cells.grid, *row), first) for row in rows[1:])]
    # The pressure's Schur complement is near the identity within a pore. Across many it follows
    # Darcy's law, with the velocity that a unit force drives as the mobility.
    darcy = Darcy(cells, tuple(map(v_cycle, cycles, volumes)), first)

    def precondition(residual: Blocks) -> Blocks:
        *velocity, pressure = map(v_cycle, (*cycles, darcy.cycle), residual)
        return *velocity, *mix((0.5, 1.0), residual[3:], (pressure,))

    def apply(x: Blocks) -> Blocks:
        return _balance(cells, rows, x)

    zero = jnp.zeros_like(volumes[0])
    force = (volumes[0], zero, zero, zero)
    x, iterations = minres(apply, precondition, force, tolerance, max_iterations)
    x = (*darcy.conserve(x[:3]), zero)

    # Of all divergence-free fields Stokes flow dissipates least, so this errs in second order.
    layers, width, depth = cells.shape.tolist()
    box = (layers - 1) * width * depth
    return x[:3], dot(force, x) ** 2 / dot(x, apply(x)) / box, iterations


@jax.jit
def _balance(cells: Staggered, rows: list[tuple[Array, Array]], x: Blocks) -> Blocks:
    """The force on each face and the gain of each cell, for three velocities and a pressure."""
    parts = zip(rows, x[:3], cells.gradient(x[3]), strict=True)
    return *(Stencil(cells.grid, *row) @ v + rise for row, v, rise in parts), cells.inflow(x[:3])


@jax.jit
def _viscosity(cells: Staggered, walls: Array) -> tuple[Blocks, list[tuple[Array, Array]]]:
    """For each component: its control volumes; the sink and weights of minus its Laplacian."""
    grid, rows = cells.grid, []
    _, width, depth = cells.shape
    position = cells.layer, grid.voxels // depth % width, grid.voxels % depth
    bounded = True, (width > 1) | (depth == 1), depth > 1  # a single slice has no top or bottom
    for component, (is_open, volume) in enumerate(zip(cells.is_open, cells.volumes, strict=True)):
        sink, weights = jnp.zeros(grid.size), []
        for direction in range(6):
            axis, upward = divmod(direction, 2)
            last = cells.shape[axis] - 1 - (axis == 0 and component != 0)
            at_edge = position[axis] == upward * last
            free = at_edge & ((axis == 0) | ((axis != component) & ~(walls & bounded[axis])))
            joined = grid.linked[direction] & take(is_open, grid.neighbours[direction])
            # A closed face is a zero one voxel ahead, or a wall half a voxel to the side.
            area, no_slip = (is_open, 1) if axis == component else (volume, 2)
            sink += area * no_slip * ~(joined | free)
            weights.append((area * joined).astype(jnp.float32))
        rows.append((sink.astype(jnp.float32), jnp.stack(weights)))  # both exact in float32
    return cells.volumes, rows
