"""Algebra on one small matrix for each node: arrays of shape (rows, columns, nodes).

The loops over rows are unrolled, so XLA fuses them, and one species costs what a number does.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bt_jax.runtime.fusion import stored


def product(left: Array, right: Array) -> Array:
    """`left @ right` at each node."""
    terms = [left[:, k, None] * right[k] for k in range(len(right))]
    total = sum(terms[1:], terms[0])
    return stored(total) if len(right) > 1 else total  # or each use would compute it again


def apply(blocks: Array, vectors: Array) -> Array:
    """`blocks @ vectors` at each node, for vectors of shape (columns, nodes)."""
    return product(blocks, vectors[:, None])[:, 0]


def diagonal(vectors: Array) -> Array:
    """The blocks with these diagonals."""
    return jnp.eye(len(vectors))[:, :, None] * vectors[:, None]


def transposed(blocks: Array) -> Array:
    """Each block's transpose."""
    return blocks if len(blocks) == 1 else blocks.swapaxes(0, 1)


def inverse(blocks: Array) -> Array:
    """Gauss-Jordan without pivots. A row of zeros, as padding has, stays zero."""
    for k in range(len(blocks)):
        at = (jnp.arange(len(blocks)) == k)[:, None]
        pivot = blocks[k, k]
        row = jnp.where(at, 1, blocks[k]) * jnp.where(pivot == 0, 0, 1 / pivot)
        blocks = jnp.where(at[:, None], row, jnp.where(at, 0, blocks) - blocks[:, k, None] * row)
        if len(blocks) > 1:  # or XLA would recompute each sweep within the next
            blocks = stored(blocks)
    return blocks


class Elimination(NamedTuple):
    """Removes from each node's equations the last unknowns, which no other node sees.

    Attributes:
        schur: The blocks of the unknowns that are kept.
        parts: The inverse of the others' own block, their pull on those kept, and the reverse.
    """

    schur: Array
    parts: tuple[Array, Array, Array] | None

    @classmethod
    def of(cls, blocks: Array, kept: int) -> "Elimination":
        if kept == len(blocks):
            return cls(blocks, None)
        own, pull, back = inverse(blocks[kept:, kept:]), blocks[:kept, kept:], blocks[kept:, :kept]
        return cls(blocks[:kept, :kept] - product(pull, product(own, back)), (own, pull, back))

    def load(self, rhs: Array) -> Array:
        """The right-hand side of the unknowns that are kept."""
        if self.parts is None:
            return rhs
        (own, pull, _), kept = self.parts, len(self.schur)
        return rhs[:kept] - apply(pull, apply(own, rhs[kept:]))

    def expanded(self, x: Array, rhs: Array) -> Array:
        """All unknowns, from those that were kept."""
        if self.parts is None:
            return x
        own, _, back = self.parts
        return jnp.concatenate([x, apply(own, rhs[len(x) :] - apply(back, x))])
