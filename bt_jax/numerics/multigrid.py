"""Aggregation multigrid in float32: the preconditioner of every solve."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.numerics import dense
from bt_jax.numerics.grid import COARSEST, Coarsening
from bt_jax.numerics.stencil import Stencil
from bt_jax.runtime.fusion import stored, take

COARSE_DIFFUSION = 0.72
"""Summing diffusive links over a block overstates them twofold. This undoes as much of that as
keeps the cycle positive definite: over two levels it overcorrects by less than 2."""

_UNROLLED = 4096  # cells from which the time to run outweighs the time to compile


class _Links(eqx.Module):
    """The links of one colour's cells. `others` counts within the other colour."""

    others: Array
    weights: Array

    def pull(self, x: Array) -> Array:
        return _summed(lambda w, i: w * take(x, i), self.weights, self.others)


class _Level(eqx.Module):
    """One smoothed level, without its sink."""

    step: Coarsening
    coupling: Array
    red: _Links
    black: _Links

    @classmethod
    def of(cls, step: Coarsening, neighbours: Array, weights: Array, coupling: Array) -> "_Level":
        reds = neighbours.shape[1] // 2
        # Missing neighbours have no weight, so they may point at any cell of the other colour.
        red = _Links(jnp.maximum(neighbours[:, :reds] - reds, 0), weights[:, :reds])
        black = _Links(jnp.minimum(neighbours[:, reds:], reds - 1), weights[:, reds:])
        return cls(step, coupling, red, black)


class Multigrid(eqx.Module):
    """One cycle for an upwinded copy of a stencil. Symmetric where the stencil is.

    Rows with neither sink nor weights are left at zero.
    """

    levels: tuple[_Level, ...]
    transposed_levels: tuple[_Level, ...]  # compiled away where nothing asks for them
    coarsest: tuple[Array, Array]
    sink: Array
    inverses: tuple[Array, ...]  # of each level's diagonal, then of the coarsest matrix

    @classmethod
    def of(cls, stencil: Stencil) -> "Multigrid":
        grid, sink, weights = lax.stop_gradient((stencil.grid, stencil.sink, stencil.weights))
        weights = jnp.where(grid.linked, weights, 0).astype(jnp.float32)
        back = grid.across(weights)
        # Split each link into diffusion and upwind convection, with no negative part.
        diffusion = jnp.maximum(jnp.minimum(weights, back), 0)
        inflow, outflow = jnp.maximum(weights - back, 0), jnp.maximum(back - weights, 0)
        neighbours = grid.neighbours
        levels, transposed = [], []
        for step in grid.coarsenings:
            coupling = jnp.asarray(sum(diffusion + inflow))
            levels.append(_Level.of(step, neighbours, diffusion + inflow, coupling))
            transposed.append(_Level.of(step, neighbours, diffusion + outflow, coupling))
            neighbours = step.neighbours
            diffusion = COARSE_DIFFUSION * _merged(diffusion, step)
            inflow, outflow = _merged(inflow, step), _merged(outflow, step)
        coarsest = neighbours, (diffusion + inflow).astype(float)
        return cls(tuple(levels), tuple(transposed), coarsest, jnp.zeros(grid.size), ()).shifted(
            sink
        )

    def shifted(self, diagonal: Array) -> "Multigrid":
        """The cycle for `stencil.shifted(diagonal)`, at a fraction of the cost of a new one."""
        total = self.sink + lax.stop_gradient(diagonal)
        sink, inverses = total.astype(jnp.float32), []
        for level in self.levels:
            inverses.append(_reciprocal(jnp.maximum(sink, 0) + level.coupling))
            sink = jax.ops.segment_sum(sink, level.step.parent, level.step.neighbours.shape[1])
        inverses.append(_inverse(*self.coarsest, jnp.maximum(sink, 0)).astype(jnp.float32))
        return dataclasses.replace(self, sink=total, inverses=tuple(inverses))

    @property
    def T(self) -> "Multigrid":
        """The cycle for the transposed stencil. Shift first, then transpose."""
        inverses = (*self.inverses[:-1], self.inverses[-1].T)
        return dataclasses.replace(
            self, levels=self.transposed_levels, transposed_levels=self.levels, inverses=inverses
        )

    @jax.jit  # traced once, however many solves hold it
    def __call__(self, residual: Array) -> Array:
        return stored(self._cycle(0, residual.astype(jnp.float32)).astype(residual.dtype))

    def _coarse_solve(self, depth: int, rhs: Array) -> Array:
        """Two cycles on every other level, so that large images converge like small ones."""
        if depth % 2 or depth == len(self.levels):
            return self._cycle(depth, rhs)
        level, inverse = self.levels[depth], self.inverses[depth]
        reds = level.red.weights.shape[1]

        def cycle(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            x = stored(state[0] + self._cycle(depth, state[1]))
            # A cycle ends on the red cells, and leaves them no residual.
            black = rhs[reds:] + level.black.pull(x) - x[reds:] * _reciprocal(inverse[reds:])
            return x, stored(jnp.pad(black, (reds, 0)))

        return lax.fori_loop(0, 2, cycle, (jnp.zeros_like(rhs), rhs))[0]

    def _cycle(self, depth: int, rhs: Array) -> Array:
        inverse = self.inverses[depth]
        if depth == len(self.levels):
            return (
                inverse * rhs if inverse.ndim == 1 else jnp.dot(inverse, rhs, precision="highest")
            )
        level = self.levels[depth]
        reds = level.red.weights.shape[1]

        def relax_black(x_red: Array) -> Array:
            return stored((rhs[reds:] + level.black.pull(stored(x_red))) * inverse[reds:])

        # After relaxing red then black from zero, only red cells have a residual: black's pull.
        x_red = rhs[:reds] * inverse[:reds]
        residual = stored(level.red.pull(relax_black(x_red)))
        coarse_rhs = _summed(
            lambda i: jnp.where(i < reds, take(residual, jnp.minimum(i, reds - 1)), 0),
            level.step.red_children,
        )
        correction = self._coarse_solve(depth + 1, stored(coarse_rhs))
        x_black = relax_black(x_red + take(correction, level.step.parent[:reds]))
        x_red = stored((rhs[:reds] + level.red.pull(x_black)) * inverse[:reds])
        return stored(jnp.concatenate([x_red, x_black]))


def _summed(term: Callable[..., Array], *tables: Array) -> Array:
    """`term` summed over the tables' rows. Unrolled, that runs faster and compiles more slowly."""
    if tables[0].shape[1] < _UNROLLED:
        return term(*tables).sum(axis=0)
    return sum(term(*rows) for rows in zip(*tables, strict=True))  # type: ignore[return-value]


def _merged(links: Array, step: Coarsening) -> Array:
    summed = jax.ops.segment_sum(links.ravel(), step.slot.ravel(), step.neighbours.size)
    return summed.reshape(step.neighbours.shape)


def _reciprocal(diagonal: Array) -> Array:
    return jnp.where(diagonal > 0, 1 / diagonal, 0)


def _inverse(neighbours: Array, weights: Array, sink: Array) -> Array:
    """The inverse of the last level: a matrix, or a diagonal where only loose cells are left."""
    diagonal = (sink + weights.sum(axis=0)) * (1 + 1e-12)
    if len(sink) > COARSEST:
        return _reciprocal(diagonal)
    used = diagonal > 0
    matrix = (
        jnp.diag(jnp.where(used, diagonal, 1)).at[jnp.arange(len(sink)), neighbours].add(-weights)
    )
    return dense.inverse(matrix) * used * used[:, None]
