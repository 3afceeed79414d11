"""Solves the stages of one time step on the voxels, each no more exactly than the step needs."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from bt_jax.numerics import Multigrid, Stencil, bicgstab, solve
from bt_jax.numerics.grid import stored
from bt_jax.numerics.krylov import norm
from bt_jax.solvers.stepping.rosenbrock import STAGES, StageSolver, combine

_MAX_CYCLES = 200  # beyond this, a shorter step is cheaper


class MultigridSolver(StageSolver):
    """Stages are nearly dependent, so each starts from the best mix of the earlier ones.

    Attributes:
        negligible: For each cell, a residual that may remain.
        tolerance: A residual relative to the right-hand side that may remain in any case.
        slope_tolerance: The relative residual of the solves for derivatives.
        refill: A field that `matrix` turns into a total of 1. The right amount of it is added
            to each stage, so that what remains of the residual holds no mass.
        directions: What each earlier solve added to its start.
        images: `matrix @ direction / negligible` for each; nearly orthonormal.
    """

    matrix: Stencil
    multigrid: Multigrid
    negligible: Array
    tolerance: Array
    slope_tolerance: Array
    refill: Array
    directions: Array
    images: Array
    solved: Array

    @classmethod
    def of(cls, matrix: Stencil, **settings: Any) -> Self:
        empty, none = jnp.zeros((STAGES, matrix.grid.size)), jnp.array(0)
        return cls(none, matrix, directions=empty, images=empty, solved=none, **settings)

    def solve(self, rhs: Array) -> Array:
        # Rounding keeps stiff residuals above 1e-11.
        tolerance = jnp.maximum(self.slope_tolerance, 1e-9)
        return solve(self.matrix, rhs, tolerance=tolerance, multigrid=self.multigrid)[0]

    def solve_stage(self, rhs: Array) -> tuple[Array, Self]:
        def apply(x: Array) -> Array:
            return (self.matrix @ x) / self.negligible

        rhs = rhs / self.negligible
        mix = self.images @ rhs
        rest = stored(rhs - combine(mix, self.images))
        allowed = jnp.maximum(len(rhs) ** 0.5, self.tolerance * norm(rhs))
        goal = jnp.minimum(allowed / norm(rest), 0.3)
        direction, report = bicgstab(
            apply, lambda r: self.multigrid(r * self.negligible), rest, goal, _MAX_CYCLES
        )
        image = apply(stored(direction))
        residual = stored(rest - image)
        weight = 1 / (norm(image) + 1e-100)
        wiser = dataclasses.replace(
            self,
            directions=self.directions.at[self.solved].set(weight * direction),
            images=self.images.at[self.solved].set(weight * image),
            solved=self.solved + 1,
            cycles=self.cycles + report.cycles,
        )
        missing = (residual @ self.negligible) * self.refill
        stage = stored(combine(mix, wiser.directions) + direction) + missing
        return stage * jnp.where(norm(residual) <= 2 * allowed, 1.0, jnp.nan), wiser
