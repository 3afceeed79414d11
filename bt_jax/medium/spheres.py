"""Random packings of overlapping spheres."""

from collections.abc import Sequence

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.medium.phases import Phase
from bt_jax.medium.voxels import Medium


def sphere_packing(
    shape: Sequence[int],
    *,
    voxel_size: float,
    diameter: float,
    porosity: float,
    washcoat_share: float = 0.5,
    seed: int = 0,
    axis: int = 0,
) -> Medium:
    """Drop spheres at random until the porosity falls to `porosity`.

    Centres also fall just outside the box, so that its faces are as solid as its middle.

    Args:
        shape: The number of voxels along each of three axes.
        voxel_size: The edge of a voxel in metres.
        diameter: The spheres' diameter in voxels.
        porosity: The share of the volume to leave open; met to within one sphere.
        washcoat_share: The chance that a sphere is washcoat rather than inert. Where spheres
            overlap, the earlier one stays.
        seed: The same seed gives the same packing.
        axis: The direction of flow.
    """
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"shape must be three positive numbers of voxels, not {shape}.")
    if not 1 <= diameter <= max(shape):
        raise InputError(f"diameter is in voxels and must be from 1 to {max(shape)}: {diameter}.")
    if not (0 < porosity <= 1 and 0 <= washcoat_share <= 1):
        raise InputError("porosity must lie in (0, 1] and washcoat_share in [0, 1].")
    random = np.random.default_rng(seed)
    phases = np.full(shape, Phase.PORE, np.uint8)
    radius, extent = diameter / 2, np.array(shape)
    pores = phases.size
    while pores > porosity * phases.size:
        centre = random.uniform(-radius, extent + radius) - 0.5  # in voxel indices
        phase = Phase.WASHCOAT if random.random() < washcoat_share else Phase.INERT
        low = np.ceil(centre - radius).astype(int).clip(0, extent)
        high = np.floor(centre + radius + 1).astype(int).clip(0, extent)
        box = tuple(map(slice, low, high))
        distance = sum((x - c) ** 2 for x, c in zip(np.ogrid[box], centre, strict=True))
        filled = (distance <= radius**2) & (phases[box] == Phase.PORE.value)
        phases[box][filled] = phase
        pores -= int(filled.sum())
    return Medium(phases, voxel_size, axis, ("washcoat",) * (washcoat_share > 0))
