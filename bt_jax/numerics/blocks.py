"""Algebra on one small matrix for each node: arrays of shape (rows, columns, nodes).

The loops over rows are unrolled, so XLA fuses them, and one species costs what a number does.
"""

import jax.numpy as jnp
from jax import Array


def product(left: Array, right: Array) -> Array:
    """`left @ right` at each node."""
    terms = [left[:, k, None] * right[k] for k in range(len(right))]
    return sum(terms[1:], terms[0])


def apply(blocks: Array, vectors: Array) -> Array:
    """`blocks @ vectors` at each node, for vectors of shape (columns, nodes)."""
    return product(blocks, vectors[:, None])[:, 0]


def diagonal(vectors: Array) -> Array:
    """The blocks with these diagonals."""
    return jnp.eye(len(vectors))[:, :, None] * vectors[:, None]


def inverse(blocks: Array) -> Array:
    """Gauss-Jordan without pivots. A row of zeros, as padding has, stays zero."""
    for k in range(len(blocks)):
        at = (jnp.arange(len(blocks)) == k)[:, None]
        pivot = blocks[k, k]
        row = jnp.where(at, 1, blocks[k]) * jnp.where(pivot == 0, 0, 1 / pivot)
        blocks = jnp.where(at[:, None], row, jnp.where(at, 0, blocks) - blocks[:, k, None] * row)
    return blocks
