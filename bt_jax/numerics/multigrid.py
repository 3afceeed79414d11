"""Aggregation multigrid in float32: the preconditioner of every solve."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.numerics.grid import COARSEST, Coarsening, stored, take
from bt_jax.numerics.stencil import Stencil

COARSE_DIFFUSION = 0.6
"""Summing diffusive links over a block overstates them twofold; this undoes most of that."""


class _Colour(eqx.Module):
    """The rows of one colour. `others` counts within the other colour."""

    others: Array
    weights: Array
    inverse_diagonal: Array

    def pull(self, x: Array) -> Array:
        return sum((w * take(x, i) for w, i in zip(self.weights, self.others, strict=True)), 0.0)  # type: ignore[return-value]

    def relax(self, rhs: Array, x: Array) -> Array:
        return stored((rhs + self.pull(x)) * self.inverse_diagonal)


class _Hierarchy(eqx.Module):
    colours: tuple[tuple[_Colour, _Colour], ...]
    coarsest_inverse: Array


class Multigrid(eqx.Module):
    """One V-cycle for an upwinded copy of a stencil. Symmetric where the stencil is.

    Rows with neither sink nor weights are left at zero.
    """

    coarsenings: tuple[Coarsening, ...]
    forward: _Hierarchy
    transposed: _Hierarchy  # compiled away where nothing asks for it

    @classmethod
    def of(cls, stencil: Stencil) -> "Multigrid":
        grid, sink, weights = lax.stop_gradient((stencil.grid, stencil.sink, stencil.weights))
        weights = jnp.where(grid.linked, weights, 0).astype(jnp.float32)
        back = grid.across(weights)
        # Split each link into diffusion and upwind convection, with no negative part.
        diffusion = jnp.maximum(jnp.minimum(weights, back), 0)
        inflow, outflow = jnp.maximum(weights - back, 0), jnp.maximum(back - weights, 0)
        neighbours, reds, sink = grid.neighbours, grid.reds, sink.astype(jnp.float32)
        forward, transposed = [], []
        for step in grid.coarsenings:
            diagonal = jnp.maximum(sink, 0) + sum(diffusion + inflow)
            forward.append(_colours(neighbours, reds, diffusion + inflow, diagonal))
            transposed.append(_colours(neighbours, reds, diffusion + outflow, diagonal))
            neighbours, reds = step.neighbours, step.reds
            sink = jax.ops.segment_sum(sink, step.parent, neighbours.shape[1])
            diffusion = COARSE_DIFFUSION * _merged(diffusion, step)
            inflow, outflow = _merged(inflow, step), _merged(outflow, step)
        inverse = _inverse(neighbours, jnp.maximum(sink, 0), diffusion + inflow)
        return cls(
            grid.coarsenings,
            _Hierarchy(tuple(forward), inverse),
            _Hierarchy(tuple(transposed), inverse.T),
        )

    @property
    def T(self) -> "Multigrid":
        return Multigrid(self.coarsenings, self.transposed, self.forward)

    def __call__(self, residual: Array) -> Array:
        return stored(self._cycle(0, residual.astype(jnp.float32)).astype(residual.dtype))

    def _cycle(self, level: int, rhs: Array) -> Array:
        if level == len(self.coarsenings):
            inverse = self.forward.coarsest_inverse
            return (
                inverse * rhs if inverse.ndim == 1 else jnp.dot(inverse, rhs, precision="highest")
            )
        step, (red, black) = self.coarsenings[level], self.forward.colours[level]
        reds = len(red.inverse_diagonal)
        rhs_red, rhs_black = rhs[:reds], rhs[reds:]
        x_red = stored(rhs_red * red.inverse_diagonal)
        # After relaxing red then black from zero, only red cells have a residual: black's pull.
        residual = stored(red.pull(black.relax(rhs_black, x_red)))
        coarse_rhs = sum(
            jnp.where(i < reds, residual.at[i].get(mode="clip", wrap_negative_indices=False), 0)
            for i in step.red_children
        )
        correction = stored(self._cycle(level + 1, stored(coarse_rhs)))  # type: ignore[arg-type]
        x_black = black.relax(rhs_black, stored(x_red + take(correction, step.parent[:reds])))
        return stored(jnp.concatenate([red.relax(rhs_red, x_black), x_black]))


def _colours(
    neighbours: Array, reds: int, weights: Array, diagonal: Array
) -> tuple[_Colour, _Colour]:
    inverse = jnp.where(diagonal > 0, 1 / diagonal, 0)
    # Missing neighbours have no weight, so they may point at any cell of the other colour.
    return (
        _Colour(jnp.maximum(neighbours[:, :reds] - reds, 0), weights[:, :reds], inverse[:reds]),
        _Colour(jnp.minimum(neighbours[:, reds:], reds - 1), weights[:, reds:], inverse[reds:]),
    )


def _merged(links: Array, step: Coarsening) -> Array:
    summed = jax.ops.segment_sum(links.ravel(), step.slot.ravel(), step.neighbours.size)
    return summed.reshape(step.neighbours.shape)


def _inverse(neighbours: Array, sink: Array, weights: Array) -> Array:
    """The inverse of the last level: a matrix, or a diagonal where only loose cells are left."""
    size = len(sink)
    weights = weights.astype(float)
    diagonal = (sink + weights.sum(axis=0)) * (1 + 1e-12)
    used = diagonal > 0
    if size > COARSEST:
        return jnp.where(used, 1 / diagonal, 0).astype(jnp.float32)
    matrix = jnp.diag(jnp.where(used, diagonal, 1)).at[jnp.arange(size), neighbours].add(-weights)
    return (jnp.linalg.inv(matrix) * used * used[:, None]).astype(jnp.float32)
