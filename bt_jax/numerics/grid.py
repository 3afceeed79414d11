"""Which voxels are unknowns, who their neighbours are, and how they merge into coarser grids.

Only active voxels are stored, red squares of the 3D chessboard first. No cell has a neighbour of
its own colour, on any level, so Gauss-Seidel updates a whole colour at once. Each colour is padded
to half of its level's size class, with cells that have no neighbours.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bt_jax.numerics.padding import rounded_up, size_class
from bt_jax.runtime.fusion import take

COARSEST = 128
"""A level with at most this many cells is solved directly."""

# Coarse levels have room for most porous media, so the finest level's class alone decides all
# shapes. For the first level and for the others: how many times smaller than the one above it is,
# and the places for a cell's neighbours and for its red children.
_ROOM = ((6, 8, 4), (5, 12, 12))
_MORE_ROOM = 1.5  # the step by which a level grows for media that coarsen more slowly


class Coarsening(eqx.Module):
    """The step from one level to the next. Cells merge where they touch within a 2×2×2 block.

    Attributes:
        parent: The coarse cell of each fine cell.
        slot: Where each fine link lands in the flattened coarse links; past the end if nowhere.
        red_children: (count, coarse size), the red fine cells of each coarse cell, padded with
            the number of red cells.
        neighbours: (degree, coarse size), padded with the cell itself.
    """

    parent: Array
    slot: Array
    red_children: Array
    neighbours: Array


class Grid(eqx.Module):
    """The active voxels of an image, as the cells of a graph.

    Attributes:
        voxels: The flat index of each cell in the image; −1 for padding.
        neighbours: (6, size), the cell in directions −0, +0, −1, +1, −2, +2, or the cell itself.
        coarsenings: The multigrid hierarchy, from fine to coarse.
    """

    voxels: Array
    neighbours: Array
    coarsenings: tuple[Coarsening, ...]

    @classmethod
    def of(cls, mask: np.ndarray) -> Self:
        """The grid of the voxels where `mask` is true."""
        position = np.array(np.nonzero(mask), dtype=np.int32)
        cells, size = _red_first(position, size_class)
        framed = np.full(np.add(mask.shape, 2), -1, dtype=np.int32)
        centre = np.ravel_multi_index(tuple(position + 1), framed.shape)
        framed.flat[centre] = cells
        strides = np.array(framed.strides) // framed.itemsize
        beside = np.stack([framed.ravel()[centre + sign * s] for s in strides for sign in (-1, 1)])
        neighbours = np.tile(np.arange(size, dtype=np.int32), (6, 1))
        neighbours[:, cells] = np.where(beside < 0, cells, beside)
        voxels = np.full(size, -1)
        voxels[cells] = np.flatnonzero(mask)
        coarsenings = _coarsen(position, cells, neighbours)
        return jax.device_put(cls(voxels, neighbours, coarsenings))  # type: ignore[arg-type]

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

    def gather(self, image: np.ndarray) -> np.ndarray:
        """The cells' values in an image; 0 for padding."""
        voxels = np.asarray(self.voxels)
        return np.where(voxels < 0, np.zeros((), image.dtype), image.reshape(-1)[voxels])

    def scatter(self, vector: Any, shape: tuple[int, ...], fill: float = 0.0) -> Array:
        """(..., size) values laid out in an image, with `fill` in the other voxels."""
        leading = vector.shape[:-1]
        flat = jnp.full((*leading, math.prod(shape)), fill, dtype=vector.dtype)
        flat = flat.at[..., self.voxels].set(vector, mode="drop", wrap_negative_indices=False)
        return flat.reshape(leading + shape)


def _red_first(position: np.ndarray, room: Callable[[int], int]) -> tuple[np.ndarray, int]:
    """Each cell's number, and the level's size with the `room` that either colour gets."""
    black = (position.sum(axis=0) & 1).astype(bool)
    half = room(max(black.sum(), (~black).sum()))
    cells = np.where(black, half + black.cumsum(), (~black).cumsum()) - 1
    return cells.astype(np.int32), 2 * half


def _coarsen(
    position: np.ndarray, cells: np.ndarray, neighbours: np.ndarray, depth: int = 0
) -> tuple[Coarsening, ...]:
    """Merge connected cells only: pores on the two sides of a thin wall stay apart."""
    size = neighbours.shape[1]
    if size <= COARSEST or not position.any():
        return ()
    reds, (shrink, degree, brood) = size // 2, _ROOM[min(depth, 1)]
    block = position >> 1
    block_id = np.full(size, -1, dtype=np.int32)
    block_id[cells] = np.ravel_multi_index(tuple(block), tuple(block.max(axis=1) + 1))
    inside = block_id[neighbours] == block_id
    link, cell = np.nonzero(inside[:, :reds])
    joins = coo_array((np.ones(len(cell)), (cell, neighbours[link, cell])), shape=(size, size))
    clusters, label = connected_components(joins, directed=False)

    def room(count: int) -> int:
        steps = max(math.ceil(math.log(count * shrink / reds, _MORE_ROOM)), 0)
        return max(rounded_up(math.ceil(reds / shrink * _MORE_ROOM**steps), 8), COARSEST // 4)

    # Number the coarse cells in the image's order within each colour, to keep reads local.
    member = np.full(clusters, -1)
    member[label[cells]] = np.arange(len(cells))
    member = member[member >= 0]
    member = member[np.argsort(block_id[cells[member]], kind="stable")]
    coarse_cells, coarse_size = _red_first(block[:, member], room)
    number = np.zeros(clusters, dtype=np.int32)
    number[label[cells[member]]] = coarse_cells
    parent = number[label]

    source = np.broadcast_to(parent, inside.shape)[~inside].astype(np.int64)
    pairs, pair_of_link = np.unique(
        source * coarse_size + parent[neighbours[~inside]], return_inverse=True
    )
    source, target = np.divmod(pairs, coarse_size)
    coarse_neighbours, place = _table(source, target, np.arange(coarse_size), degree)
    slot = np.full(inside.shape, coarse_neighbours.size, dtype=np.int32)
    slot[~inside] = place[pair_of_link]

    children = cells[cells < reds]
    children = children[np.argsort(parent[children], kind="stable")]
    red_children, _ = _table(parent[children], children, np.full(coarse_size, reds), brood)
    step = Coarsening(parent, slot, red_children, coarse_neighbours)  # type: ignore[arg-type]
    return (step, *_coarsen(block[:, member], coarse_cells, coarse_neighbours, depth + 1))


def _table(
    column: np.ndarray, entry: np.ndarray, padding: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Stack entries under their sorted columns, in at least `rows`. Also each one's flat place."""
    counts = np.bincount(column, minlength=len(padding))
    row = np.arange(len(column)) - (counts.cumsum() - counts)[column]
    table = np.tile(padding.astype(np.int32), (max(rounded_up(counts.max(), 4), rows), 1))
    table[row, column] = entry
    return table, row * len(padding) + column
