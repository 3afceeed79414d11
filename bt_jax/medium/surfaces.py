"""The smooth surfaces between phases, of which the voxels' faces are a staircase."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bt_jax.medium.voxels import Medium

_SMOOTHING = 1.0  # voxels of the scan: enough to round steps off, too few to merge thin walls
_FLAT = 1e-3  # a smaller gradient, as between alternating plates, shows no normal
_LEAST_AREA = 0.1  # faces that lie nearly along the normal are few, and would be needlessly stiff


class Faces(NamedTuple):
    """The voxel faces between two phases.

    Attributes:
        voxels: (2, count), the flat index of the voxel of the first phase, and of the second.
        directions: From the first to the second: 0 to 5 for −0, +0, −1, +1, −2, +2.
        areas: The true surface's area for each face, in faces: the normal's part along it.
    """

    voxels: np.ndarray
    directions: np.ndarray
    areas: np.ndarray


def surfaces(medium: Medium, pairs: list[tuple[int, int]]) -> Iterator[Faces]:
    """The faces between each pair of phases, with the normals of the first of the two."""
    smoothed, of_phase = np.zeros(0), None
    for first, second in pairs:
        voxels, directions = _between(medium.phases, first, second)
        if len(directions) and of_phase != first:
            inside = (medium.phases == first).astype(np.float32)
            smoothed = ndimage.gaussian_filter(inside, _SMOOTHING * medium.subdivision)
            of_phase = first
        yield Faces(voxels, directions, _areas(smoothed, voxels, directions))


def surface_areas(medium: Medium) -> dict[str, float]:
    """The area in m² of each smooth surface that the medium has, under names like "pore/inert"."""
    names = medium.phase_names
    pairs = list(itertools.combinations(range(len(names)), 2))
    return {
        f"{names[a]}/{names[b]}": float(faces.areas.sum()) * medium.voxel_size**2
        for (a, b), faces in zip(pairs, surfaces(medium, pairs), strict=True)
        if len(faces.areas)
    }


def _between(phases: np.ndarray, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
    voxels, directions = [], []
    inside, outside = phases == first, phases == second
    for direction in range(6):
        axis, upward = divmod(direction, 2)
        step = 2 * upward - 1
        beside = np.roll(outside, -step, axis)
        np.moveaxis(beside, axis, 0)[-upward] = False  # the box has no neighbours
        found = np.flatnonzero(inside & beside)
        voxels.append([found, found + step * phases.strides[axis]])
        directions.append(np.full(len(found), direction))
    return np.concatenate(voxels, axis=1), np.concatenate(directions)


def _areas(smoothed: np.ndarray, voxels: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The gradient is taken on the face, where a plate one voxel thick has one too."""
    if not len(directions):
        return np.zeros(0)
    values, gradient = smoothed.ravel(), np.empty((3, len(directions)))
    for axis, index in enumerate(np.unravel_index(voxels, smoothed.shape)):
        stride = smoothed.strides[axis] // smoothed.itemsize
        above = values[voxels + stride * (index < smoothed.shape[axis] - 1)]
        gradient[axis] = (above - values[voxels - stride * (index > 0)]).sum(axis=0)
    across = abs(gradient[directions // 2, np.arange(len(directions))])
    steepness = np.linalg.norm(gradient, axis=0)
    shares = np.divide(across, steepness, out=np.ones_like(across), where=steepness > _FLAT)
    return np.maximum(shares, _LEAST_AREA)
