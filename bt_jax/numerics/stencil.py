"""The matrix-free operator behind flow, diffusion and transport."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from bt_jax.numerics.grid import Grid
from bt_jax.runtime.fusion import take


class Stencil(eqx.Module):
    """(A x)ᵢ = sinkᵢ xᵢ + Σₖ weightsₖᵢ (xᵢ − x of neighbour k).

    Written in differences, a weak sink is not lost in the rounding of strong couplings.

    Attributes:
        sink: (size,), the row sums.
        weights: (6, size). Those of missing neighbours have no effect.
    """

    grid: Grid
    sink: Array
    weights: Array

    @jax.jit
    def __matmul__(self, x: Array) -> Array:
        product = self.sink * x
        for k in range(6):
            product += self.weights[k] * (x - take(x, self.grid.neighbours[k]))
        return product

    @property
    def T(self) -> "Stencil":
        back = self.grid.across(self.weights)
        surplus = jnp.where(self.grid.linked, self.weights, 0) - back
        return Stencil(self.grid, self.sink + sum(surplus), back)

    def shifted(self, diagonal: Array) -> "Stencil":
        """A + diag(`diagonal`)."""
        return Stencil(self.grid, self.sink + diagonal, self.weights)
