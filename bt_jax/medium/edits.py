"""Ways to prepare a scan for a solve. Each gives new media.

The depth of a single slice stays 1, so that a 2D medium stays 2D.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from bt_jax.core.errors import InputError
from bt_jax.medium.phases import Phase
from bt_jax.medium.voxels import Medium

_LOT = 1e-4  # settles ties, by a seeded draw that favours no phase
_MOST_ROUNDS = 30  # each cuts the volumes' errors severalfold


def coarsen(medium: Medium, factor: int) -> Medium:
    """Merge blocks of `factor` voxels a side, so that each phase keeps its volume.

    A phase gets the blocks that hold most of it. Voxels past the last whole block go.
    """
    factors = _factors(medium, factor)
    counts = np.array(medium.shape) // factors
    if not counts.all():
        raise InputError(f"A medium of shape {medium.shape} is too small to coarsen by {factor}.")
    whole = medium.phases[tuple(map(slice, counts * factors))]
    blocks = whole.reshape(np.column_stack([counts, factors]).ravel())
    phases = range(len(medium.phase_names))
    shares = np.array([(blocks == p).mean((1, 3, 5), dtype=np.float32) for p in phases])
    # Of equal blocks a phase gets those where it stands out, so that thin features stay.
    around = ndimage.uniform_filter(shares, (1, 3, 3, 3)) / (2 * math.prod(factors))
    return replace(
        medium,
        phases=_allotted(shares - around, shares.sum((1, 2, 3), dtype=float)),
        voxel_size=medium.voxel_size * factor,
        subdivision=max(medium.subdivision / factor, 1),
    )


def resample(medium: Medium, factor: int) -> Medium:
    """The scan that voxels `factor` times finer might give: smooth walls, and the same volumes."""
    phases = _interpolated(medium, _factors(medium, factor), lambda mask: mask)
    return replace(medium, phases=phases, voxel_size=medium.voxel_size / factor)


def to_cubes(medium: Medium, edges: Sequence[float]) -> Medium:
    """Resample a scan whose voxels really have these `edges`, in m, to cubes of the shortest.

    The distance to each phase's wall is interpolated, and each phase keeps its share of the volume.
    """
    if len(edges) not in (3, 2 + (medium.shape[2] > 1)) or not all(0 < x < np.inf for x in edges):
        raise InputError(f"Give a positive edge in m for each axis, not {edges!r}.")
    factors = [*np.divide(edges, min(edges)), 1][:3]
    depth = partial(ndimage.distance_transform_edt, sampling=factors)
    phases = _interpolated(medium, factors, lambda mask: depth(mask) - depth(~mask))
    return replace(medium, phases=phases, voxel_size=min(edges))


def refine(medium: Medium, factor: int) -> Medium:
    """Split each voxel into `factor` a side: the same geometry on a finer grid."""
    phases = np.kron(medium.phases, np.ones(_factors(medium, factor), np.uint8))
    return replace(
        medium,
        phases=phases,
        voxel_size=medium.voxel_size / factor,
        subdivision=medium.subdivision * factor,
    )


def add_buffers(medium: Medium, inlet: int, outlet: int) -> Medium:
    """Add open slices before the inlet and after the outlet. They count toward the length."""
    if min(inlet, outlet) < 0:
        raise InputError(f"Buffers are numbers of voxels from 0 up, not {inlet} and {outlet}.")
    widths = [(inlet, outlet) if k == medium.axis else (0, 0) for k in range(3)]
    return replace(medium, phases=np.pad(medium.phases, widths, constant_values=Phase.PORE.value))


def coat(medium: Medium, loading: float, zone: Sequence[float] = (0, 1)) -> Medium:
    """Turn the pores nearest to the solid into washcoat, `loading` of the whole volume.

    Within a layer, corners fill first, as they do when a slurry dries. All of it goes into the
    `zone`, whose ends are shares of the length from the inlet: (0, 0.5) is the front half.
    """
    if len(zone) != 2 or not 0 <= zone[0] < zone[1] <= 1:
        raise InputError(
            f"A zone is two rising shares of the length from 0 to 1, such as [0, 0.5], not {zone}."
        )
    pores = medium.phases == Phase.PORE.value
    count = medium.shape[medium.axis]
    centres = (np.indices(medium.shape, sparse=True)[medium.axis] + 0.5) / count
    room = pores & (zone[0] <= centres) & (centres < zone[1])
    if pores.all() or not 0 <= loading < room.mean():
        limit = "porosity" if tuple(zone) == (0, 1) else "zone's pores as a share of the sample"
        raise InputError(
            f"A coat needs some solid, and a loading from 0 to below the {limit} "
            f"({room.mean():.3g}), not {loading:g}."
        )
    depth = ndimage.distance_transform_edt(pores)[room]
    openness = ndimage.gaussian_filter(pores.astype(np.float32), 1.0)[room]
    lot = np.random.default_rng(0).random(depth.size)
    first = np.lexsort((lot, openness, depth))[: round(loading * math.prod(medium.shape))]
    phases = medium.phases.copy()
    phases.flat[np.flatnonzero(room)[first]] = Phase.WASHCOAT
    return replace(medium, phases=phases)


def split(medium: Medium, blocks: Sequence[int]) -> dict[str, Medium]:
    """Equal blocks, this many along each axis, named by their crops."""
    shape = medium.shape[:2] if len(blocks) == 2 and medium.shape[2] == 1 else medium.shape
    return {
        f"crop {crop}": replace(medium, phases=medium.phases[tuple(slice(*ends) for ends in crop)])
        for crop in block_crops([slice(0, n) for n in shape], blocks)
    }


def block_crops(box: Sequence[slice], blocks: Sequence[int]) -> list[list[list[int]]]:
    """The [start, stop] of each equal block of `box`. Voxels past the last whole block go."""
    shape = [part.stop - part.start for part in box]
    if len(blocks) != len(box) or not all(1 <= k <= n for k, n in zip(blocks, shape, strict=True)):
        raise InputError(
            f"blocks = {list(blocks)} does not fit the shape {shape}. Give the number of blocks "
            "along each axis, from 1 to its number of voxels."
        )
    spans = [
        [[part.start + i * (n // k), part.start + (i + 1) * (n // k)] for i in range(k)]
        for part, n, k in zip(box, shape, blocks, strict=True)
    ]
    return [list(crop) for crop in itertools.product(*spans)]


def _interpolated(
    medium: Medium, factors: Sequence[float], score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The phases on a grid that is finer by `factors`, from a `score` of each one's mask."""
    scores = [score(medium.phases == p).astype(np.float32) for p in range(len(medium.phase_names))]
    settings = {"order": 1, "mode": "reflect", "grid_mode": True}
    finer = np.array([ndimage.zoom(coarse, factors, **settings) for coarse in scores])
    return _allotted(finer, finer[0].size * np.array(list(medium.fractions.values())))


def _allotted(scores: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """Each voxel's phase: that of its best score, with handicaps that give each its volume."""
    present = np.flatnonzero(volumes.round())
    counts = np.diff(volumes[present].cumsum().round(), prepend=0).astype(int)
    shape, scores = scores.shape[1:], scores[present].reshape(len(present), -1).astype(float)
    scores += _LOT * np.random.default_rng(0).random(scores.shape)
    for _ in range(_MOST_ROUNDS):
        if np.array_equal(np.bincount(scores.argmax(0), minlength=len(counts)), counts):
            break
        for k, count in enumerate(np.clip(counts, 1, scores.shape[1] - 1)):
            lead = scores[k] - np.delete(scores, k, axis=0).max(axis=0)
            ranks = [-count - 1, -count]
            scores[k] -= np.partition(lead, ranks)[ranks].mean()
    return present[scores.argmax(0)].reshape(shape)


def _factors(medium: Medium, factor: int) -> list[int]:
    if not isinstance(factor, int | np.integer) or factor < 1:
        raise InputError(f"The factor must be a whole number from 1 up, not {factor!r}.")
    return [factor if n > 1 or k == medium.axis else 1 for k, n in enumerate(medium.shape)]
