"""Which voxels are unknowns, who their neighbours are, and how they merge into coarser grids.

Only active voxels are stored, red squares of the 3D chessboard first. No cell has a neighbour of
its own colour, on any level, so Gauss-Seidel updates a whole colour at once.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

COARSEST = 100
"""A level with at most this many cells is solved directly."""


def take(values: Array, index: Array) -> Array:
    """`values[index]` for indices known to be valid, without the cost of guarding them."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def stored(x: Array) -> Array:
    """`x`, written to memory before it is gathered from.

    XLA otherwise recomputes it inside every gather, which makes a V-cycle seven times slower. On
    the CPU it fuses across a bare barrier, but not across this update in place.
    """
    return lax.dynamic_update_slice_in_dim(x, lax.optimization_barrier(x[:1]), 0, axis=0)


class Coarsening(eqx.Module):
    """The step from one level to the next. Cells merge where they touch within a 2×2×2 block.

    Attributes:
        parent: The coarse cell of each fine cell.
        slot: Where each fine link lands in the flattened coarse links; past the end if nowhere.
        red_children: (count, coarse size), the red fine cells of each coarse cell, padded with
            the number of red cells.
        neighbours: (degree, coarse size), padded with the cell itself.
        reds: The number of red coarse cells.
    """

    parent: Array
    slot: Array
    red_children: Array
    neighbours: Array
    reds: int = eqx.field(static=True)


class Grid(eqx.Module):
    """The active voxels of an image, as the cells of a graph.

    Attributes:
        voxels: The flat index of each cell in the image.
        neighbours: (6, size), the cell in directions −0, +0, −1, +1, −2, +2, or the cell itself.
        coarsenings: The multigrid hierarchy, from fine to coarse.
    """

    voxels: Array
    neighbours: Array
    coarsenings: tuple[Coarsening, ...]
    shape: tuple[int, ...] = eqx.field(static=True)
    reds: int = eqx.field(static=True)

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        """The grid of the voxels where `mask` is true."""
        position = np.array(np.nonzero(mask), dtype=np.int32)
        order, reds = _red_first(position)
        position = position[:, order]
        cells = np.arange(len(order), dtype=np.int32)
        padded = np.full(np.add(mask.shape, 2), -1, dtype=np.int32)
        centre = np.ravel_multi_index(tuple(position + 1), padded.shape)
        padded.flat[centre] = cells
        strides = np.array(padded.strides) // padded.itemsize
        beside = np.stack([padded.ravel()[centre + sign * s] for s in strides for sign in (-1, 1)])
        neighbours = np.where(beside < 0, cells, beside)
        voxels = np.ravel_multi_index(tuple(position), mask.shape)
        coarsenings = _coarsen(position, neighbours, reds)
        return jax.device_put(cls(voxels, neighbours, coarsenings, mask.shape, reds))  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return self.voxels.shape[0]

    @property
    def linked(self) -> Array:
        """(6, size), whether there is a cell in each direction."""
        return self.neighbours != jnp.arange(self.size, dtype=jnp.int32)

    def across(self, links: Array) -> Array:
        """For (6, size) values on links, the value on the link that points back; 0 where none."""
        back = jnp.stack([take(links[k ^ 1], self.neighbours[k]) for k in range(6)])
        return jnp.where(self.linked, back, 0)

    def gather(self, volume: Any) -> Any:
        """The cells' values in an array of the image's shape. NumPy stays NumPy."""
        voxels = np.asarray(self.voxels) if isinstance(volume, np.ndarray) else self.voxels
        return volume.reshape(-1)[voxels]

    def scatter(self, vector: Any, fill: float = 0.0) -> Array:
        """(..., size) values laid out in the image, with `fill` in the other voxels."""
        leading = vector.shape[:-1]
        flat = jnp.full((*leading, np.prod(self.shape)), fill, dtype=vector.dtype)
        return (
            flat.at[..., self.voxels].set(vector, unique_indices=True).reshape(leading + self.shape)
        )


def _red_first(position: np.ndarray) -> tuple[np.ndarray, int]:
    black = (position.sum(axis=0) & 1).astype(bool)
    return np.argsort(black, kind="stable"), int((~black).sum())


def _coarsen(position: np.ndarray, neighbours: np.ndarray, reds: int) -> tuple[Coarsening, ...]:
    """Merge connected cells only: pores on the two sides of a thin wall stay apart."""
    size = neighbours.shape[1]
    if size <= COARSEST or not position.any():
        return ()
    block = position >> 1
    block_id = np.ravel_multi_index(tuple(block), tuple(block.max(axis=1) + 1)).astype(np.int32)
    inside = block_id[neighbours] == block_id
    link, cell = np.nonzero(inside[:, :reds])
    joins = coo_array((np.ones(len(cell)), (cell, neighbours[link, cell])), shape=(size, size))
    coarse_size, label = connected_components(joins, directed=False)

    # Number the coarse cells in the image's order within each colour, to keep reads local.
    member = np.empty(coarse_size, dtype=np.int32)
    member[label] = np.arange(size)
    member = member[np.argsort(block_id[member], kind="stable")]
    order, coarse_reds = _red_first(block[:, member])
    member = member[order]
    parent = np.argsort(label[member]).astype(np.int32)[label]

    source = np.broadcast_to(parent, inside.shape)[~inside].astype(np.int64)
    pairs, pair_of_link = np.unique(
        source * coarse_size + parent[neighbours[~inside]], return_inverse=True
    )
    source, target = np.divmod(pairs, coarse_size)
    coarse_neighbours, place = _table(source, target, np.arange(coarse_size))
    slot = np.full(inside.shape, coarse_neighbours.size, dtype=np.int32)
    slot[~inside] = place[pair_of_link]

    children = np.argsort(parent[:reds], kind="stable")
    red_children, _ = _table(parent[children], children, np.full(coarse_size, reds))
    step = Coarsening(parent, slot, red_children, coarse_neighbours, coarse_reds)  # type: ignore[arg-type]
    return (step, *_coarsen(block[:, member], coarse_neighbours, coarse_reds))


def _table(
    column: np.ndarray, entry: np.ndarray, padding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Stack entries under their sorted columns. Also gives each entry's flat place."""
    counts = np.bincount(column, minlength=len(padding))
    row = np.arange(len(column)) - (counts.cumsum() - counts)[column]
    table = np.tile(padding.astype(np.int32), (max(counts.max(), 1), 1))
    table[row, column] = entry
    return table, row * len(padding) + column
