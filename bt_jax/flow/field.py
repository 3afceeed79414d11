"""The velocity field that transport runs on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core.errors import InputError
from bt_jax.flow.darcy import Darcy
from bt_jax.flow.staggered import Staggered
from bt_jax.medium import Medium

_LEAK = 1e-5
"""The imbalance, relative to the fastest face, that rounding to 32 bits or to text can explain."""


@dataclass(frozen=True, eq=False)
class Flow:
    """Divergence-free velocities on the faces of a medium's voxels.

    Attributes:
        medium: What the fluid flows through.
        velocities: One array for each axis of the image, array k one longer along axis k, in units
            of the superficial velocity.
        permeability: In m². Infinite for plug flow, NaN for velocities computed elsewhere.
        iterations: The iterations that the Stokes solve took.
        sides: Those of the Stokes solve; None for velocities computed elsewhere.
    """

    medium: Medium
    velocities: tuple[np.ndarray, ...]
    permeability: float = np.nan
    iterations: int = 0
    sides: str | None = None

    @classmethod
    def from_velocities(cls, medium: Medium, velocities: Sequence[ArrayLike]) -> Self:
        """Check face velocities from another solver, in any unit; remove their rounding; scale."""
        faces = [np.asarray(component, dtype=float) for component in velocities]
        passable = open_faces(medium.flowing, medium.axis)
        found, expected = ([part.shape for part in parts] for parts in (faces, passable))
        if found != expected:
            raise InputError(
                f"The velocities have shapes {found}. Give one array for each axis, with a value "
                f"on each voxel face: {expected}."
            )
        if not all(np.isfinite(component).all() for component in faces):
            raise InputError("The velocities hold NaN or infinity. Set closed faces to zero.")
        leak = _LEAK * max(np.abs(component).max() for component in faces)
        for axis, (component, is_open) in enumerate(zip(faces, passable, strict=True)):
            if (crossing := np.argwhere((np.abs(component) > leak) & ~is_open)).size:
                raise InputError(
                    f"Velocity {axis} is not zero on {len(crossing)} closed faces, the first at "
                    f"{crossing[0].tolist()}. Fluid may move only in the pores that join the inlet "
                    "to the outlet, and may not cross the sides."
                )
        imbalance = np.abs(divergence(faces))
        if imbalance.max() > leak:
            worst = np.argwhere(imbalance == imbalance.max())[0].tolist()
            raise InputError(
                f"The velocities are not divergence-free: voxel {worst} gains or loses "
                f"{imbalance.max() * _LEAK / leak:.2g} of the fastest face's flow. Give the face "
                "fluxes of a conservative solver, or use `solve_flow`."
            )
        if faces[medium.axis].mean() <= _LEAK * leak:
            raise InputError(
                f"The velocities carry no net flow up axis {medium.axis}. Check the medium's axis "
                "and their sign: the inlet is at index 0."
            )
        cells = Staggered.of(medium)
        velocity = cells.gather(list(map(np.multiply, faces, passable)), medium.axis)
        velocity = Darcy(cells, cells.gather(passable, medium.axis)).conserve(velocity)
        return cls(medium, scaled(cells.scatter(velocity, medium.axis), medium.axis))


def scaled(velocities: Sequence[np.ndarray], flow_axis: int) -> tuple[np.ndarray, ...]:
    """Divergence-free velocities at a superficial velocity of 1."""
    superficial = velocities[flow_axis].mean()
    return tuple(component / superficial for component in velocities)


def open_faces(pores: np.ndarray, flow_axis: int) -> list[np.ndarray]:
    """For each axis, the faces that fluid can cross: between two pores, and at the two ends."""
    faces = []
    for axis in range(3):
        width = [(1, 1) if other == axis else (0, 0) for other in range(3)]
        padded = np.pad(pores, width, mode="edge" if axis == flow_axis else "constant")
        faces.append(np.delete(padded, 0, axis) & np.delete(padded, -1, axis))
    return faces


def divergence(velocities: Sequence[np.ndarray]) -> np.ndarray:
    """The net outflow of each voxel."""
    return np.sum([np.diff(part, axis=axis) for axis, part in enumerate(velocities)], axis=0)
