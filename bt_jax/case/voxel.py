"""The voxel's edges, from what the case states and what the image's header does."""

from collections.abc import Sequence

import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.io.images import Image

_ROUNDING = 0.01  # edges that differ by less are equal: headers may have only three digits


def voxel_edges(stated: float | list[float] | None, image: Image, resample: bool) -> list[float]:
    """The edge in m along each axis. They are all equal, unless the case says to `resample`.

    A stated size wins over the header's. But one number does not say that unequal edges are equal.
    """
    ndim = len(image.shape)
    header, in_metres = image.spacing or (ndim * (np.nan,), False)
    deep = np.array(image.shape) > (max(image.shape) > 1)  # the depth of one slice means nothing
    said = f"The image's header gives a voxel of {_sizes(header)}" + " m" * in_metres
    if isinstance(stated, list):
        if len(stated) != ndim:
            raise InputError(f"voxel_size lists {len(stated)} edges for an image with {ndim} axes.")
        edges, said = np.array(stated), f"voxel_size is {_sizes(stated)} m"
    else:
        edges = np.array(header)
        if stated and _are_equal(edges[deep]):
            return ndim * [stated]
        if not np.isfinite(edges[deep]).all() or not (stated or in_metres):
            lack = "which lacks an edge" if in_metres else "without a unit"
            raise InputError(
                f"{f'{said}, {lack}' if image.spacing else 'The image states no voxel size'}. "
                'State it in [medium], such as voxel_size = "2 um", or as a list with the edge '
                "along each axis."
            )
        if stated and not in_metres:
            edges *= stated / edges[deep].min()
        elif stated and resample and not _are_equal([stated, edges[deep].min()]):
            raise InputError(
                f"{said}, but voxel_size is {stated:g} m. Remove it, or list all edges."
            )
    if _are_equal(edges[deep]):
        return ndim * [float(edges[deep][-1])]
    if not resample:
        raise InputError(
            f"{said}, and voxels must be cubes. If that is right, add resample = true to [medium]. "
            f"If not, list the true edge along each axis, such as voxel_size = "
            f"{ndim * [float(edges[deep].min())]}."
        )
    return np.where(deep, edges, edges[deep].min()).tolist()


def _are_equal(edges: Sequence[float] | np.ndarray) -> bool:
    known = [edge for edge in edges if np.isfinite(edge)]
    return not known or max(known) <= (1 + _ROUNDING) * min(known)


def _sizes(edges: Sequence[float]) -> str:
    return " × ".join(f"{edge:g}" if np.isfinite(edge) else "?" for edge in edges)
