"""Small dense algebra for use inside hot loops."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bt_jax.runtime.fusion import stored


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    """Gauss-Jordan without pivots: for positive definite and diagonally dominant matrices.

    LAPACK is ten times slower here, because its threads and XLA's fight for the same cores.
    """
    index = jnp.arange(len(matrix))

    def eliminate(k: Array, a: Array) -> Array:
        at = index == k
        row = stored(jnp.where(at, 1, a[k]) / a[k, k])
        column = stored(a[:, k])
        return jnp.where(at[:, None], row, jnp.where(at, 0, a) - column[:, None] * row)

    return lax.fori_loop(0, len(matrix), eliminate, matrix)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result


def inverse_by_blocks(matrix: Array, size: int) -> Array:
    """`inverse`, `size` rows at a time, so that most of the work is in matrix products."""
    if len(matrix) <= size:
        return inverse(matrix)
    first = inverse(matrix[:size, :size])
    right, below = first @ matrix[:size, size:], matrix[size:, :size] @ first
    rest = inverse_by_blocks(matrix[size:, size:] - matrix[size:, :size] @ right, size)
    corner = -right @ rest
    return jnp.block([[first - corner @ below, corner], [-rest @ below, rest]])
